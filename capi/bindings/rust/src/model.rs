use std::ffi::CString;

use crate::buffers::BUFFERS_SIZE;
use crate::builder::{RawTensor, TENSOR_SIZE};
use crate::error::call;
use crate::strings::Options;
use crate::{Optimizer, Params, Result, StateBuffer, Tensor, sys};

/// In the `sources` of [`Optimizer::remap_rows`]: a row with fresh state.
pub const FRESH_ROW: i64 = -1;

/// # Changing the model
///
/// All else keeps its state, counts, options, schedules and notes.
impl Optimizer {
    /// Adds a group with a unique name.
    pub fn add_group(&mut self, name: &str, rule: &str, options: &[(&str, f64)]) -> Result<()> {
        let (name, rule) = (CString::new(name)?, CString::new(rule)?);
        let (list, count) = (Options::new(options)?, options.len());
        call!(opt_add_group(self.handle, name.as_ptr(), rule.as_ptr(), list.as_ptr(), count))
    }

    /// Removes a group that is empty.
    pub fn remove_group(&mut self, name: &str) -> Result<()> {
        let name = CString::new(name)?;
        call!(opt_remove_group(self.handle, name.as_ptr()))
    }

    /// Adds tensors, which take the next numbers and start from step 0.
    pub fn add_tensors(&mut self, tensors: &[Tensor]) -> Result<()> {
        let owners: Vec<_> = tensors.iter().map(RawTensor::new).collect::<Result<_>>()?;
        let list: Vec<sys::opt_tensor> = owners.iter().map(RawTensor::get).collect();
        call!(opt_add_tensors(self.handle, list.as_ptr(), list.len(), TENSOR_SIZE))
    }

    /// Removes tensors. Those that remain are numbered again in their order.
    pub fn remove_tensors(&mut self, tensors: &[usize]) -> Result<()> {
        call!(opt_remove_tensors(self.handle, tensors.as_ptr(), tensors.len()))
    }

    /// Gives a tensor one row for each of `sources`, with the state of that old row or, for
    /// [`FRESH_ROW`], fresh state. Arrange the parameters first, and pass them as `after`.
    ///
    /// With `external_state`, `old_state` is read and the state of `after` is written. Otherwise
    /// it is empty.
    ///
    /// ```
    /// # use optstep::{FRESH_ROW, Optimizer, Params};
    /// let mut optimizer = Optimizer::new("adam", 2, &[("beta1", 0.5)])?;
    /// let mut params = [0.0; 2];
    /// optimizer.step(&mut params, &[2.0, 4.0])?;
    ///
    /// let grown = [params[1], params[1], 0.0];
    /// optimizer.remap_rows(0, &[1, 1, FRESH_ROW], &[], Params::new(&grown))?;
    /// let mut mean = [0.0_f32; 3];
    /// optimizer.read_state(0, "exp_avg", &mut mean)?;
    /// assert_eq!(mean, [2.0, 2.0, 0.0]);
    /// # optstep::Result::Ok(())
    /// ```
    pub fn remap_rows(
        &mut self,
        tensor: usize,
        sources: &[i64],
        old_state: &[StateBuffer],
        after: Params,
    ) -> Result<()> {
        let (rows, count, before) =
            (sources.as_ptr(), sources.len(), Params::NONE.state(old_state));
        call!(opt_remap_rows(self.handle, tensor, rows, count, &before.0, &after.0, BUFFERS_SIZE))
    }
}
