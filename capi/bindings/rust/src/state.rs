use std::ffi::CString;
use std::ptr;

use crate::error::call;
use crate::{Element, Optimizer, Result, strings};

/// # State
impl Optimizer {
    /// The name and element count of each piece of a tensor's state, "step" first.
    pub fn list_state(&self, tensor: usize) -> Result<Vec<(&'static str, usize)>> {
        let mut pieces = Vec::new();
        loop {
            let (mut name, mut count) = (ptr::null(), 0);
            call!(opt_state_at(self.handle, tensor, pieces.len(), &mut name, &mut count))?;
            if name.is_null() {
                return Ok(pieces);
            }
            // SAFETY: strings that the library hands out are static.
            pieces.push((unsafe { strings::from_static(name) }, count));
        }
    }

    /// Reads a piece of state as `f32` or `f64`, however it is stored. Use `f64` for counts.
    pub fn read_state<T: Element>(&self, tensor: usize, name: &str, out: &mut [T]) -> Result<()> {
        let (name, len, out) = (CString::new(name)?, out.len(), out.as_mut_ptr().cast());
        call!(opt_read_state(self.handle, tensor, name.as_ptr(), out, T::TYPE as _, len))
    }

    /// Writes a piece of state from `f32` or `f64`. Refuses values that no run could produce.
    pub fn write_state<T: Element>(
        &mut self,
        tensor: usize,
        name: &str,
        values: &[T],
    ) -> Result<()> {
        let (name, len, values) = (CString::new(name)?, values.len(), values.as_ptr().cast());
        call!(opt_write_state(self.handle, tensor, name.as_ptr(), values, T::TYPE as _, len))
    }

    /// Returns state, step counts and the loss scale to those of a new optimizer. Options,
    /// schedules and notes stay.
    pub fn reset(&mut self) -> Result<()> {
        call!(opt_reset(self.handle))
    }

    /// Returns one tensor's state and step count to those of a new optimizer.
    pub fn reset_tensor(&mut self, tensor: usize) -> Result<()> {
        call!(opt_reset_tensor(self.handle, tensor))
    }

    /// Call after editing the parameters of a tensor, or of [`ALL_TENSORS`](crate::ALL_TENSORS):
    /// the optimizer's copies of them start again. Moments and step counts stay.
    pub fn sync_params(&mut self, tensor: usize) -> Result<()> {
        call!(opt_sync_params(self.handle, tensor))
    }
}
