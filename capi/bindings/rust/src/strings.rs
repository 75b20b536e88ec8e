//! Strings on their way to and from C.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use crate::{Result, sys};

/// # Safety
/// `text` is terminated, and lives as long as the program.
pub(crate) unsafe fn from_static(text: *const c_char) -> &'static str {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().expect("the library's strings are UTF-8")
}

/// A C string, or NULL.
pub(crate) struct Nullable(Option<CString>);

impl Nullable {
    pub(crate) fn new(text: Option<&str>) -> Result<Self> {
        Ok(Self(text.map(CString::new).transpose()?))
    }

    pub(crate) fn as_ptr(&self) -> *const c_char {
        self.0.as_deref().map_or(ptr::null(), CStr::as_ptr)
    }
}

/// A list of `opt_option`, with the names that it points to.
pub(crate) struct Options {
    list: Vec<sys::opt_option>,
    _names: Vec<CString>,
}

impl Options {
    pub(crate) fn new(options: &[(&str, f64)]) -> Result<Self> {
        let names: Vec<_> =
            options.iter().map(|&(name, _)| Ok(CString::new(name)?)).collect::<Result<_>>()?;
        let list = names
            .iter()
            .zip(options)
            .map(|(name, &(_, value))| sys::opt_option { name: name.as_ptr(), value })
            .collect();
        Ok(Self { list, _names: names })
    }

    pub(crate) fn as_ptr(&self) -> *const sys::opt_option {
        self.list.as_ptr()
    }
}
