use std::ffi::CString;
use std::{fmt, ptr};

use crate::buffers::BUFFERS_SIZE;
use crate::error::call;
use crate::strings::{self, Options};
use crate::{Buffers, Element, Error, Grads, Result, sys};

/// In place of a tensor's number, where a method allows it: every tensor.
pub const ALL_TENSORS: usize = sys::OPT_ALL_TENSORS;

/// An optimizer and its state. The parameters and gradients stay yours.
///
/// A method that takes a list of buffers takes one entry per tensor or, if all tensors have the
/// same types, a single entry that holds them back to back.
///
/// It may move to another thread, but serves one at a time:
///
/// ```compile_fail,E0277
/// fn share(_: impl Sync) {}
/// share(optstep::Optimizer::new("sgd", 1, &[]));
/// ```
pub struct Optimizer {
    pub(crate) handle: *mut sys::opt_optimizer,
}

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |name| self.get(name).map(|value| value as u64).map_err(|_| fmt::Error);
        f.debug_struct("Optimizer")
            .field("step", &count("step")?)
            .field("state_bytes", &count("state_bytes")?)
            .field("isa", &self.isa())
            .finish_non_exhaustive()
    }
}

// SAFETY: a handle is tied to no thread, and this is its only owner.
unsafe impl Send for Optimizer {}

impl Drop for Optimizer {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { sys::opt_destroy(self.handle) }
    }
}

/// # Creation and options
impl Optimizer {
    /// An optimizer for `len` elements of `f32`, with options of the rule and of the handle.
    /// Switches are 0 or 1. Other types and whole models take a [`Builder`](crate::Builder).
    pub fn new(rule: &str, len: usize, options: &[(&str, f64)]) -> Result<Self> {
        let (name, list) = (CString::new(rule)?, Options::new(options)?);
        let mut handle = ptr::null_mut();
        call!(opt_create(name.as_ptr(), len, list.as_ptr(), options.len(), &mut handle))?;
        Ok(Self { handle })
    }

    /// Sets an option of the handle, or of every group that has it.
    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        let name = CString::new(name)?;
        call!(opt_set(self.handle, name.as_ptr(), value))
    }

    /// Reads an option, before any schedule. Fails where groups differ.
    pub fn get(&self, name: &str) -> Result<f64> {
        let (name, mut value) = (CString::new(name)?, 0.0);
        call!(opt_get(self.handle, name.as_ptr(), &mut value))?;
        Ok(value)
    }

    /// Sets an option of one group. `frozen` freezes and thaws it.
    pub fn group_set(&mut self, group: &str, name: &str, value: f64) -> Result<()> {
        let (group, name) = (CString::new(group)?, CString::new(name)?);
        call!(opt_group_set(self.handle, group.as_ptr(), name.as_ptr(), value))
    }

    /// Reads an option of one group, before any schedule.
    pub fn group_get(&self, group: &str, name: &str) -> Result<f64> {
        let (group, name, mut value) = (CString::new(group)?, CString::new(name)?, 0.0);
        call!(opt_group_get(self.handle, group.as_ptr(), name.as_ptr(), &mut value))?;
        Ok(value)
    }

    /// The number of the tensor with this name.
    pub fn find_tensor(&self, name: &str) -> Result<usize> {
        let (name, mut tensor) = (CString::new(name)?, 0);
        call!(opt_find_tensor(self.handle, name.as_ptr(), &mut tensor))?;
        Ok(tensor)
    }

    /// The instruction set in use, such as "avx2" or "neon".
    pub fn isa(&self) -> &'static str {
        // SAFETY: the handle is live, and the string static.
        unsafe { strings::from_static(sys::opt_isa(self.handle)) }
    }

    /// The handle, for calls to [`sys`]. It still belongs to `self`.
    pub fn as_mut_ptr(&mut self) -> *mut sys::opt_optimizer {
        self.handle
    }
}

/// # Stepping
impl Optimizer {
    /// Updates `params` in place. Several tensors of `f32` go back to back.
    #[inline]
    pub fn step(&mut self, params: &mut [f32], grads: &[f32]) -> Result<()> {
        let len = common_len(params, grads, "grads")?;
        call!(opt_step(self.handle, params.as_mut_ptr(), grads.as_ptr(), len))
    }

    /// Updates any model in place. A tensor with no gradient stands still.
    #[inline]
    pub fn step_tensors(&mut self, buffers: &mut [Buffers]) -> Result<()> {
        call!(opt_step_tensors(self.handle, buffers.as_ptr().cast(), buffers.len(), BUFFERS_SIZE))
    }

    /// Begins or continues a step in parts, which has the bits of a whole one: measure each
    /// gradient, [`update`](Self::update) each tensor, then [`finish`](Self::finish).
    ///
    /// ```
    /// # use optstep::{Buffers, Grads, Optimizer};
    /// let mut optimizer = Optimizer::new("sgd", 2, &[("lr", 1.0)])?;
    /// let (mut params, grads) = ([0.0_f32; 2], [3.0_f32, 4.0]);
    /// optimizer.measure(0, Grads::dense(&grads))?;
    /// assert_eq!(optimizer.get("grad_norm")?, 5.0);
    /// optimizer.update(0, Buffers::new(&mut params, &grads))?;
    /// optimizer.finish()?;
    /// assert_eq!(params, [-3.0, -4.0]);
    /// # optstep::Result::Ok(())
    /// ```
    pub fn measure(&mut self, tensor: usize, grads: Grads) -> Result<()> {
        call!(opt_measure(self.handle, tensor, &grads.0, BUFFERS_SIZE))
    }

    /// Updates one tensor, with the gradient that was measured.
    pub fn update(&mut self, tensor: usize, buffers: Buffers) -> Result<()> {
        call!(opt_update(self.handle, tensor, &buffers.0, BUFFERS_SIZE))
    }

    /// Ends a step in parts, and advances the step count.
    pub fn finish(&mut self) -> Result<()> {
        call!(opt_finish(self.handle))
    }

    /// Adds a micro-batch's gradient to a weighted mean. The next step takes the mean, and must
    /// be given [`Buffers::params`] alone. Needs the option `accumulate`.
    pub fn accumulate(&mut self, grads: &[Grads], weight: f64) -> Result<()> {
        call!(opt_accumulate(self.handle, grads.as_ptr().cast(), grads.len(), BUFFERS_SIZE, weight))
    }

    /// Drops the accumulated gradient, and what has been measured.
    pub fn discard(&mut self) -> Result<()> {
        call!(opt_discard(self.handle))
    }

    /// Writes to `out` the weights to evaluate or ship, of one tensor or of [`ALL_TENSORS`] back
    /// to back. They differ from `params` for `nag`, the Schedule-Free rules and averaging.
    pub fn eval_params<T: Element>(
        &self,
        tensor: usize,
        params: &[T],
        out: &mut [T],
    ) -> Result<()> {
        let len = common_len(params, out, "out")?;
        let (params, out) = (params.as_ptr().cast(), out.as_mut_ptr().cast());
        call!(opt_eval_tensor(self.handle, tensor, params, out, T::TYPE as _, len))
    }
}

/// The length of two slices for which the library takes a single count.
fn common_len<T>(params: &[T], other: &[T], name: &str) -> Result<usize> {
    let (len, other) = (params.len(), other.len());
    if len != other {
        return Err(Error::argument(format!("params has {len} elements, but {name} has {other}")));
    }
    Ok(len)
}
