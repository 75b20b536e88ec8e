//! Finds the minimum of the sum of (p - target)^2.

use optstep::Optimizer;

fn main() -> optstep::Result<()> {
    let target = [1.0, -2.0, 3.0];
    let mut params = [0.0; 3];
    let mut optimizer = Optimizer::new("adam", params.len(), &[("lr", 0.1)])?;
    for _ in 0..500 {
        let grads: [f32; 3] = std::array::from_fn(|i| 2.0 * (params[i] - target[i]));
        optimizer.step(&mut params, &grads)?;
    }
    println!("{params:.3?}");
    Ok(())
}
