use std::ffi::CString;
use std::ptr;

use crate::error::call;
use crate::strings::{Nullable, Options};
use crate::{Element, ElementType, Optimizer, Result, sys};

/// The order of a tensor's elements in memory.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[repr(i32)]
pub enum Layout {
    /// The last index varies fastest, as in candle and ndarray.
    #[default]
    RowMajor = sys::OPT_ROW_MAJOR,
    /// The first index varies fastest, as in nalgebra.
    ColumnMajor = sys::OPT_COLUMN_MAJOR,
}

/// The description of a tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tensor<'a> {
    /// Unique; checkpoints match by it.
    pub name: &'a str,
    /// A group already added, or `None` for the one added last.
    pub group: Option<&'a str>,
    /// Up to 8 extents.
    pub shape: &'a [usize],
    /// The type of the parameters.
    pub param_type: ElementType,
    /// The type of the gradient.
    pub grad_type: ElementType,
    /// The order of the elements.
    pub layout: Layout,
    /// The most row indices that a step may bring; 0 if the gradient is dense.
    pub max_sparse_rows: usize,
}

impl<'a> Tensor<'a> {
    /// A dense, row-major tensor in the group added last, with parameters and gradients of `T`.
    pub fn new<T: Element>(name: &'a str, shape: &'a [usize]) -> Self {
        Self { name, shape, param_type: T::TYPE, grad_type: T::TYPE, ..Self::default() }
    }
}

/// Describes a model as named tensors, in groups that each have a rule and options.
///
/// ```
/// use optstep::{Buffers, Builder, Tensor};
///
/// let mut optimizer = Builder::new()?
///     .add_group("decayed", "adamw", &[("weight_decay", 0.1)])?
///     .add_tensor(Tensor::new::<f64>("weight", &[2, 3]))?
///     .add_group("plain", "sgd", &[("lr", 0.5)])?
///     .add_tensor(Tensor::new::<f64>("bias", &[2]))?
///     .build(&[("clip_norm", 10.0)])?;
///
/// let (mut weight, mut bias) = ([1.0; 6], [1.0; 2]);
/// optimizer.step_tensors(&mut [
///     Buffers::new(&mut weight, &[1.0; 6]),
///     Buffers::new(&mut bias, &[1.0; 2]),
/// ])?;
/// assert_eq!(bias, [0.5; 2]);
/// # optstep::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Builder(*mut sys::opt_builder);

// SAFETY: a builder is tied to no thread, and this is its only owner.
unsafe impl Send for Builder {}

impl Builder {
    /// An empty description.
    pub fn new() -> Result<Self> {
        let mut builder = ptr::null_mut();
        call!(opt_builder_create(&mut builder))?;
        Ok(Self(builder))
    }

    /// Adds a group with a unique name.
    pub fn add_group(
        &mut self,
        name: &str,
        rule: &str,
        options: &[(&str, f64)],
    ) -> Result<&mut Self> {
        let (name, rule) = (CString::new(name)?, CString::new(rule)?);
        let (list, count) = (Options::new(options)?, options.len());
        call!(opt_builder_add_group(self.0, name.as_ptr(), rule.as_ptr(), list.as_ptr(), count))?;
        Ok(self)
    }

    /// Adds a tensor. Tensors are numbered from 0 in the order added.
    pub fn add_tensor(&mut self, tensor: Tensor) -> Result<&mut Self> {
        let (name, group) = (CString::new(tensor.name)?, Nullable::new(tensor.group)?);
        let raw = sys::opt_tensor {
            name: name.as_ptr(),
            group: group.as_ptr(),
            shape: tensor.shape.as_ptr(),
            rank: tensor.shape.len(),
            param_type: tensor.param_type as _,
            grad_type: tensor.grad_type as _,
            layout: tensor.layout as _,
            max_sparse_rows: tensor.max_sparse_rows,
        };
        call!(opt_builder_add_tensor(self.0, &raw, size_of_val(&raw)))?;
        Ok(self)
    }

    /// Creates an optimizer with these [options of the handle](crate::handle_options).
    pub fn build(&self, options: &[(&str, f64)]) -> Result<Optimizer> {
        let (list, count) = (Options::new(options)?, options.len());
        let mut handle = ptr::null_mut();
        call!(opt_builder_build(self.0, list.as_ptr(), count, &mut handle))?;
        Ok(Optimizer(handle))
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        // SAFETY: this is the builder's only owner.
        unsafe { sys::opt_builder_destroy(self.0) }
    }
}
