#![doc = include_str!("../README.md")]

mod buffers;
mod builder;
mod checkpoint;
mod error;
mod external;
mod listing;
mod model;
mod optimizer;
#[cfg(feature = "rayon")]
mod pool;
mod schedule;
mod state;
mod strings;
pub mod sys;

pub use buffers::{Buffers, Element, ElementType, Grads, Params};
pub use builder::{Builder, Layout, Tensor};
pub use checkpoint::LoadOptions;
pub use error::{Error, ErrorKind, Result};
pub use external::{Owner, StateBuffer, StateInfo, WithState};
pub use listing::{OptionInfo, RuleInfo, handle_options, rule_options, rules, version};
pub use model::FRESH_ROW;
pub use optimizer::{ALL_TENSORS, Optimizer};
pub use schedule::{FOREVER, Segment};
