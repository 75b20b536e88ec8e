use std::ffi::CString;
use std::path::Path;
use std::ptr;

use crate::buffers::BUFFERS_SIZE;
use crate::error::call;
use crate::strings::Nullable;
use crate::{Buffers, ErrorKind, Optimizer, Params, Result, sys};

/// What a load takes. By default it takes everything, and any difference is an error.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    /// Take the tensors' state alone, and keep the options, schedules, step count and notes.
    pub state_only: bool,
    /// Take the tensors whose name, shape and rule match, and leave the rest as they are.
    pub matching: bool,
}

impl LoadOptions {
    fn flags(self) -> u32 {
        (u32::from(self.state_only) * sys::OPT_LOAD_STATE_ONLY)
            | (u32::from(self.matching) * sys::OPT_LOAD_MATCHING)
    }
}

pub(crate) fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

/// Calls `fill(out, capacity, length)` twice: to learn the length, and to get the bytes.
fn collect_bytes(fill: impl Fn(*mut u8, usize, &mut usize) -> Result<()>) -> Result<Vec<u8>> {
    let mut length = 0;
    fill(ptr::null_mut(), 0, &mut length)?;
    let mut bytes = vec![0; length];
    fill(bytes.as_mut_ptr(), bytes.len(), &mut length)?;
    Ok(bytes)
}

/// # Checkpoints
///
/// The parameters are saved and loaded too, unless their list is empty. With `external_state`
/// the list also carries the state.
impl Optimizer {
    /// Writes a safetensors file with all that a bit-exact resume needs. A kill or a full disk
    /// leaves the previous file whole.
    pub fn save(&self, path: impl AsRef<Path>, params: &[Params]) -> Result<()> {
        let (path, list, count) = (c_path(path.as_ref())?, params.as_ptr().cast(), params.len());
        call!(opt_save_file(self.handle, path.as_ptr(), list, count, BUFFERS_SIZE))
    }

    /// The bytes that [`save`](Self::save) would write.
    ///
    /// ```
    /// # use optstep::{Buffers, LoadOptions, Optimizer, Params};
    /// let mut optimizer = Optimizer::new("adam", 2, &[])?;
    /// optimizer.set_note("epoch", Some("3"))?;
    /// let bytes = optimizer.save_bytes(&[Params::new(&[1.0_f32, 2.0])])?;
    ///
    /// let (mut resumed, mut params) = (Optimizer::new("adam", 2, &[])?, [0.0_f32; 2]);
    /// resumed.load_bytes(&bytes, &mut [Buffers::params(&mut params)], LoadOptions::default())?;
    /// assert_eq!(params, [1.0, 2.0]);
    /// assert_eq!(resumed.note("epoch")?.as_deref(), Some("3"));
    /// # optstep::Result::Ok(())
    /// ```
    pub fn save_bytes(&self, params: &[Params]) -> Result<Vec<u8>> {
        let (list, count) = (params.as_ptr().cast(), params.len());
        collect_bytes(|out, capacity, length| {
            call!(opt_save_memory(
                self.handle,
                out.cast(),
                capacity,
                length,
                list,
                count,
                BUFFERS_SIZE
            ))
        })
    }

    /// Restores a checkpoint, which is verified before anything changes. Returns the number of
    /// tensors taken.
    pub fn load(
        &mut self,
        path: impl AsRef<Path>,
        params: &mut [Buffers],
        options: LoadOptions,
    ) -> Result<usize> {
        let (path, list, count) = (c_path(path.as_ref())?, params.as_ptr().cast(), params.len());
        let (flags, mut loaded) = (options.flags(), 0);
        call!(opt_load_file(
            self.handle,
            path.as_ptr(),
            flags,
            list,
            count,
            BUFFERS_SIZE,
            &mut loaded
        ))?;
        Ok(loaded)
    }

    /// [`load`](Self::load) from memory.
    pub fn load_bytes(
        &mut self,
        bytes: &[u8],
        params: &mut [Buffers],
        options: LoadOptions,
    ) -> Result<usize> {
        self.load_memory(bytes, params, options.flags())
    }

    /// Restores the options, schedules, step count and notes alone. With `external_state` these
    /// are all that the optimizer holds, and `save_bytes(&[])` saves them.
    pub fn load_handle(&mut self, bytes: &[u8]) -> Result<()> {
        self.load_memory(bytes, &mut [], sys::OPT_LOAD_HANDLE_ONLY).map(drop)
    }

    fn load_memory(&mut self, bytes: &[u8], params: &mut [Buffers], flags: u32) -> Result<usize> {
        let (data, list, count) = (bytes.as_ptr().cast(), params.as_ptr().cast(), params.len());
        let mut loaded = 0;
        call!(opt_load_memory(
            self.handle,
            data,
            bytes.len(),
            flags,
            list,
            count,
            BUFFERS_SIZE,
            &mut loaded
        ))?;
        Ok(loaded)
    }

    /// Keeps a string of yours (the epoch, a data position) with the optimizer and in its
    /// checkpoints. `None` removes it.
    pub fn set_note(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let (key, value) = (CString::new(key)?, Nullable::new(value)?);
        call!(opt_set_note(self.handle, key.as_ptr(), value.as_ptr()))
    }

    /// The note with this key, if there is one.
    pub fn note(&self, key: &str) -> Result<Option<String>> {
        let key = CString::new(key)?;
        let terminated = collect_bytes(|out, capacity, length| {
            call!(opt_get_note(self.handle, key.as_ptr(), out.cast(), capacity, length))
        });
        match terminated {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes[..bytes.len() - 1]).into())),
            Err(error) if error.kind() == ErrorKind::Name => Ok(None),
            Err(error) => Err(error),
        }
    }
}
