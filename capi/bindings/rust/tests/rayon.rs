//! The one test here has a process to itself, in which nothing else starts rayon's global pool.
#![cfg(feature = "rayon")]

use optstep::{Optimizer, Result};

#[test]
fn steps_run_on_the_pool_with_the_same_bits() -> Result<()> {
    const LEN: usize = 1 << 20;
    let grads: Vec<_> = (0..LEN).map(|index| (index as f32).sin()).collect();
    let train = |optimizer: &mut Optimizer| {
        let mut params = vec![1.0; LEN];
        optimizer.reset()?;
        (0..3).try_for_each(|_| optimizer.step(&mut params, &grads))?;
        Result::Ok(params)
    };
    let mut optimizer = Optimizer::new("adamw", LEN, &[("clip_norm", 1.0)])?;
    let expected = train(&mut optimizer)?;

    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    pool.install(|| optimizer.use_rayon())?;
    assert!(pool.install(|| train(&mut optimizer))? == expected);
    assert!(train(&mut optimizer)? == expected);
    // Only that last run, outside any pool, can have started the global one.
    assert!(rayon::ThreadPoolBuilder::new().build_global().is_err());

    optimizer.use_openmp()?;
    assert!(train(&mut optimizer)? == expected);
    Ok(())
}
