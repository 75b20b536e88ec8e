use std::ffi::{CStr, NulError};
use std::fmt;
use std::mem::MaybeUninit;

use crate::{strings, sys};

/// The result of a call. One that fails has changed nothing.
pub type Result<T> = std::result::Result<T, Error>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wrong length, type or index, or a string that holds a NUL.
    Argument,
    /// No such rule, option, group, tensor, state, curve or note.
    Name,
    /// A value out of range, or values that contradict each other.
    Value,
    /// The gradient was refused.
    NonFinite,
    /// An allocation failed.
    Memory,
    /// The call is not valid at this point.
    Sequence,
    /// Features that do not combine.
    Unsupported,
    /// A file could not be read or written.
    Io,
    /// A checkpoint is truncated, damaged or not one at all.
    Corrupt,
    /// A checkpoint is of a newer format.
    Version,
    /// A checkpoint describes another model.
    Mismatch,
    /// A fault in the library.
    Internal,
    /// A status of a library newer than this crate.
    Other,
}

/// A failed call, with the library's message that names the cause.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Error {
    status: sys::opt_status,
    message: String,
}

impl Error {
    pub(crate) fn argument(message: String) -> Self {
        let status = sys::OPT_ERR_ARGUMENT;
        Self { status, message }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        match self.status {
            sys::OPT_ERR_ARGUMENT => ErrorKind::Argument,
            sys::OPT_ERR_NAME => ErrorKind::Name,
            sys::OPT_ERR_VALUE => ErrorKind::Value,
            sys::OPT_ERR_NONFINITE => ErrorKind::NonFinite,
            sys::OPT_ERR_MEMORY => ErrorKind::Memory,
            sys::OPT_ERR_SEQUENCE => ErrorKind::Sequence,
            sys::OPT_ERR_UNSUPPORTED => ErrorKind::Unsupported,
            sys::OPT_ERR_IO => ErrorKind::Io,
            sys::OPT_ERR_CORRUPT => ErrorKind::Corrupt,
            sys::OPT_ERR_VERSION => ErrorKind::Version,
            sys::OPT_ERR_MISMATCH => ErrorKind::Mismatch,
            sys::OPT_ERR_INTERNAL => ErrorKind::Internal,
            _ => ErrorKind::Other,
        }
    }

    /// The cause.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: every status has a static string.
        let class = unsafe { strings::from_static(sys::opt_status_string(self.status)) };
        write!(f, "{class}: {}", self.message)
    }
}

impl std::error::Error for Error {}

impl From<NulError> for Error {
    fn from(error: NulError) -> Self {
        let text = error.into_vec();
        Self::argument(format!("{:?} holds a NUL byte", String::from_utf8_lossy(&text)))
    }
}

/// Gives `function` somewhere to write a message, and turns its status into a `Result`.
#[inline]
pub(crate) fn check(function: impl FnOnce(*mut sys::opt_error) -> sys::opt_status) -> Result<()> {
    let mut error = MaybeUninit::<sys::opt_error>::uninit();
    match function(error.as_mut_ptr()) {
        sys::OPT_OK => Ok(()),
        status => {
            // SAFETY: a call that fails writes its message, which is the only field, and ends it.
            let message = unsafe { CStr::from_ptr(error.as_ptr().cast()) };
            let message = message.to_string_lossy().into_owned();
            Err(Error { status, message })
        }
    }
}

/// Calls a function of `sys`, supplying its last argument, the `opt_error`.
///
/// Every use is sound for one reason: each pointer comes from a live handle, reference or slice,
/// mutable if the library writes through it, and each count and type from the same slice. The
/// library checks those against the tensor's description, and keeps none of them after the call.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: as above.
        $crate::error::check(|error| unsafe { $crate::sys::$function($($argument,)* error) })
    };
}
pub(crate) use call;
