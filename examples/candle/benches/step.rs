//! Times an AdamW step through the crate, beside the raw C call and candle's own AdamW.

use std::error::Error;
use std::ptr::null_mut;
use std::time::Instant;

use candle_core::{DType, Device, Var};
use candle_nn::{AdamW, Optimizer};
use optstep::sys;
use optstep_candle::{Config, Optstep};

const ROUNDS: usize = 21;

fn nanoseconds(calls: u32, mut step: impl FnMut()) -> f64 {
    // The last contender has displaced our data from the caches.
    let warm_up = Instant::now();
    while warm_up.elapsed().as_millis() < 15 {
        step();
    }
    let start = Instant::now();
    (0..calls).for_each(|_| step());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
}

fn row(n: usize, label: &str, options: &[(&'static str, f64)]) -> Result<(), Box<dyn Error>> {
    let var = Var::ones(n, DType::F32, &Device::Cpu)?;
    let store = var.sum_all()?.backward()?;
    let config = Config { rule: "adamw", rule_options: vec![], handle_options: options.into() };
    let mut adapter = Optstep::from_slice(&[&var], config)?;
    let mut candle = AdamW::new_lr(vec![var.clone()], 1e-3)?;

    // The raw call and the safe one share a handle and slices, so that only the call differs.
    let (mut params, grads) = (vec![1.0; n], vec![1.0; n]);
    let mut optimizer = optstep::Optimizer::new("adamw", n, options)?;
    let handle = optimizer.as_mut_ptr();

    let calls = 5_000_000 / (u32::try_from(n)? + 2000) + 10;
    let rounds: [_; ROUNDS] = std::array::from_fn(|_| {
        let c = nanoseconds(calls, || {
            // SAFETY: the handle is live, and both slices hold `n` floats.
            let status = unsafe {
                sys::opt_step(handle, params.as_mut_ptr(), grads.as_ptr(), n, null_mut())
            };
            assert_eq!(status, sys::OPT_OK);
        });
        let rust = nanoseconds(calls, || optimizer.step(&mut params, &grads).unwrap());
        let adapter = nanoseconds(calls, || adapter.step(&store).unwrap());
        let candle = nanoseconds(calls, || candle.step(&store).unwrap());
        [c, rust, rust - c, adapter, candle, candle / adapter]
    });
    let [c, rust, extra, adapter, candle, ratio] = std::array::from_fn(|column| {
        let mut values = rounds.map(|round| round[column]);
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    });
    println!(
        "| {n} | {label} | {c:.0} | {rust:.0} | {extra:+.0} | {adapter:.0} | {candle:.0} | {ratio:.1}x |"
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    println!(
        "| Elements | Options | C, ns | Rust, ns | Rust - C | in candle, ns | candle's AdamW, ns | candle's / ours |"
    );
    println!("|---:|---|---:|---:|---:|---:|---:|---:|");
    for n in [16, 1024, 1 << 20] {
        row(n, "defaults", &[])?;
        row(n, "1 thread, unchecked", &[("threads", 1.0), ("check_finite", 0.0)])?;
    }
    Ok(())
}
