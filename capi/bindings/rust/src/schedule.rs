use std::ffi::CString;

use crate::error::call;
use crate::strings::Nullable;
use crate::{Optimizer, Result, sys};

/// For the `steps` of a last segment whose curve needs no end, and for endless `restarts`.
pub const FOREVER: u64 = sys::OPT_FOREVER;

/// A stretch of a schedule, which multiplies an option's value. `opt_segment` in `opt.h` gives
/// each curve's formula. A field that the curve does not use must be 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment<'a> {
    /// "constant", "warmup", "linear", "cosine", "polynomial", "exponential", "step" or
    /// "inverse_sqrt".
    pub curve: &'a str,
    /// The length.
    pub steps: u64,
    /// The multiplier at the start.
    pub from: f64,
    /// The multiplier at the end, or its floor.
    pub to: f64,
    /// The power of "polynomial".
    pub power: f64,
    /// The decay of "exponential" and "step".
    pub factor: f64,
    /// The time scale of "step" and "inverse_sqrt".
    pub period: u64,
    /// How many more times the segment runs.
    pub restarts: u64,
    /// Each restart is this many times as long; 0 means 1.
    pub growth: u64,
}

impl<'a> Segment<'a> {
    /// A segment whose other fields are 0.
    pub fn new(curve: &'a str, steps: u64, from: f64, to: f64) -> Self {
        Self { curve, steps, from, to, ..Self::default() }
    }
}

/// # Schedules
impl Optimizer {
    /// Replaces the schedule of `lr`, `weight_decay`, `momentum` or `beta1` in one group, or with
    /// `None` in every group that has the option. It begins when `start` steps have been taken.
    /// No segments remove it.
    ///
    /// ```
    /// # use optstep::{Optimizer, Segment};
    /// let mut optimizer = Optimizer::new("adamw", 10, &[("lr", 0.5)])?;
    /// let warmup = Segment::new("warmup", 4, 0.0, 1.0);
    /// let decay = Segment::new("cosine", 96, 1.0, 0.1);
    /// optimizer.set_schedule(None, "lr", &[warmup, decay], 0)?;
    /// assert_eq!(optimizer.scheduled(None, "lr")?, 0.125);
    /// # optstep::Result::Ok(())
    /// ```
    pub fn set_schedule(
        &mut self,
        group: Option<&str>,
        name: &str,
        segments: &[Segment],
        start: i64,
    ) -> Result<()> {
        let (group, name) = (Nullable::new(group)?, CString::new(name)?);
        let curves: Vec<_> = segments
            .iter()
            .map(|segment| Ok(CString::new(segment.curve)?))
            .collect::<Result<_>>()?;
        let raw: Vec<_> = segments
            .iter()
            .zip(&curves)
            .map(|(segment, curve)| sys::opt_segment {
                curve: curve.as_ptr(),
                steps: segment.steps,
                from: segment.from,
                to: segment.to,
                power: segment.power,
                factor: segment.factor,
                period: segment.period,
                restarts: segment.restarts,
                growth: segment.growth,
            })
            .collect();
        let (group, name, size) = (group.as_ptr(), name.as_ptr(), size_of::<sys::opt_segment>());
        call!(opt_set_schedule(self.handle, group, name, raw.as_ptr(), raw.len(), size, start))
    }

    /// An option times its schedule: the value that the next step will use.
    pub fn scheduled(&self, group: Option<&str>, name: &str) -> Result<f64> {
        let (group, name, mut value) = (Nullable::new(group)?, CString::new(name)?, 0.0);
        call!(opt_get_scheduled(self.handle, group.as_ptr(), name.as_ptr(), &mut value))?;
        Ok(value)
    }

    /// Sets the handle's step count, and so repositions every schedule.
    pub fn set_step(&mut self, step: u64) -> Result<()> {
        call!(opt_set_step(self.handle, step))
    }
}
