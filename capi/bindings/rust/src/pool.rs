use std::ffi::c_void;
use std::ptr::null_mut;

use rayon::prelude::*;

use crate::error::call;
use crate::{Optimizer, Result, sys};

/// The most tasks into which the library cuts a pass.
const MAX_TASKS: usize = 1024;

/// The library's pass, which any thread may run a part of.
struct Pass(unsafe extern "C" fn(*mut c_void, usize), *mut c_void);

// SAFETY: opt.h lets the tasks of a pass run on any threads at once.
unsafe impl Sync for Pass {}

impl Pass {
    fn run(&self, index: usize) {
        // SAFETY: `parallel_for` gives each index once, and returns only after all have.
        unsafe { self.0(self.1, index) }
    }
}

unsafe extern "C" fn parallel_for(
    _: *mut c_void,
    tasks: usize,
    task: sys::opt_task,
    data: *mut c_void,
) {
    let pass = Pass(task.expect("the library passes a task"), data);
    (0..tasks).into_par_iter().with_max_len(1).for_each(|index| pass.run(index));
}

/// # Threads
///
/// These need the feature `rayon`.
impl Optimizer {
    /// Runs every later step on rayon in place of OpenMP, with the same bits: on the pool that
    /// the step is called in, or else the global one. A step is cut into as many tasks as the
    /// pool of this call has threads.
    pub fn use_rayon(&mut self) -> Result<()> {
        let threads = rayon::current_num_threads().min(MAX_TASKS);
        call!(opt_set_parallel_for(self.handle, Some(parallel_for), null_mut(), threads))
    }

    /// Undoes [`use_rayon`](Self::use_rayon).
    pub fn use_openmp(&mut self) -> Result<()> {
        call!(opt_set_parallel_for(self.handle, None, null_mut(), 1))
    }
}
