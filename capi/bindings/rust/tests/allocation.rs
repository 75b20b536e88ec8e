//! Counts Rust's allocations. The library's own tests count the library's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use optstep::{Buffers, Grads, Optimizer, Result};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn no_form_of_the_step_allocates() -> Result<()> {
    let at_start = ALLOCATIONS.get();
    let mut optimizer = Optimizer::new("adamw", 16, &[("accumulate", 1.0)])?;
    let (mut params, grads) = ([1.0_f32; 16], [1.0_f32; 16]);
    let after_creation = ALLOCATIONS.get();
    assert!(after_creation > at_start, "the counter is not working");

    optimizer.step(&mut params, &grads)?;
    optimizer.measure(0, Grads::dense(&grads))?;
    optimizer.update(0, Buffers::new(&mut params, &grads))?;
    optimizer.finish()?;
    optimizer.accumulate(&[Grads::dense(&grads)], 1.0)?;
    optimizer.step_tensors(&mut [Buffers::params(&mut params)])?;
    assert_eq!(ALLOCATIONS.get(), after_creation);
    assert_eq!(optimizer.get("step")?, 3.0);
    Ok(())
}
