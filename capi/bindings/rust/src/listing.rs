//! What the loaded library offers, which may be more than this crate has heard of.

use std::ffi::{CString, c_char};
use std::ptr;

use crate::strings::from_static;
use crate::sys;

/// An update rule.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RuleInfo {
    /// The name to create it by.
    pub name: &'static str,
    /// One line about it.
    pub help: &'static str,
}

/// An option of a rule or of the handle.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OptionInfo {
    /// The name to set it by.
    pub name: &'static str,
    /// One line about it.
    pub help: &'static str,
    /// The exact range, in words.
    pub accepted: &'static str,
    /// The value unless it is set.
    pub default: f64,
    /// The least value accepted.
    pub min: f64,
    /// The greatest value accepted.
    pub max: f64,
    /// It takes whole numbers alone.
    pub integer: bool,
    /// It is fixed at creation.
    pub creation_only: bool,
    /// It cannot be set.
    pub read_only: bool,
    /// It can follow a schedule.
    pub schedulable: bool,
}

/// The version of the library, as "major.minor.patch".
pub fn version() -> &'static str {
    // SAFETY: the string is static.
    unsafe { from_static(sys::opt_version()) }
}

/// Every rule.
///
/// ```
/// assert!(optstep::rules().any(|rule| rule.name == "adamw"));
/// ```
pub fn rules() -> impl Iterator<Item = RuleInfo> {
    // SAFETY: an entry and its strings are static, and NULL follows the last.
    (0..).map_while(|index| unsafe {
        let rule = sys::opt_rule_at(index).as_ref()?;
        Some(RuleInfo { name: from_static(rule.name), help: from_static(rule.help) })
    })
}

/// The options of a group with this rule; none if there is no such rule.
pub fn rule_options(rule: &str) -> impl Iterator<Item = OptionInfo> + use<> {
    let rule = CString::new(rule).ok();
    // SAFETY: the closure owns the string.
    (0..).map_while(move |index| unsafe { option_at(rule.as_ref()?.as_ptr(), index) })
}

/// The options of the optimizer as a whole.
pub fn handle_options() -> impl Iterator<Item = OptionInfo> {
    // SAFETY: NULL stands for the handle.
    (0..).map_while(|index| unsafe { option_at(ptr::null(), index) })
}

/// # Safety
/// `rule` is a C string or NULL.
unsafe fn option_at(rule: *const c_char, index: usize) -> Option<OptionInfo> {
    // SAFETY: an entry and its strings are static, and NULL follows the last.
    unsafe {
        let option = sys::opt_option_at(rule, index).as_ref()?;
        Some(OptionInfo {
            name: from_static(option.name),
            help: from_static(option.help),
            accepted: from_static(option.accepted),
            default: option.default_value,
            min: option.min,
            max: option.max,
            integer: option.flags & sys::OPT_OPTION_INTEGER != 0,
            creation_only: option.flags & sys::OPT_OPTION_CREATION_ONLY != 0,
            read_only: option.flags & sys::OPT_OPTION_READ_ONLY != 0,
            schedulable: option.flags & sys::OPT_OPTION_SCHEDULABLE != 0,
        })
    }
}
