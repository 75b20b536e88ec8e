//! Finds the minimum of Rosenbrock's function, with one step for each evaluation.

use optstep::Optimizer;

fn main() -> optstep::Result<()> {
    let mut point = [-1.2_f32, 1.0];
    let mut optimizer = Optimizer::new("lbfgs", point.len(), &[])?;
    while optimizer.get("converged")? == 0.0 {
        let [x, y] = point;
        let (a, b) = (1.0 - x, y - x * x);
        optimizer.set("loss", f64::from(a * a + 100.0 * b * b))?;
        optimizer.step(&mut point, &[-2.0 * a - 400.0 * x * b, 200.0 * b])?;
    }
    println!("{point:.3?}");
    Ok(())
}
