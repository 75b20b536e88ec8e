//! Fits a small candle network to sin(x), with optstep updating its variables in place.

use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::{Optimizer, VarBuilder, VarMap, linear, loss, seq};
use optstep::Segment;
use optstep_candle::{Group, Optstep, named_vars};

fn main() -> Result<()> {
    let x = Tensor::arange_step(-3.0_f32, 3.0, 0.125, &Device::Cpu)?.unsqueeze(1)?;
    let y = x.sin()?;

    let vars = VarMap::new();
    let builder = VarBuilder::from_varmap(&vars, DType::F32, &Device::Cpu);
    let model = seq().add(linear(1, 16, builder.pp("hidden"))?).add_fn(Tensor::tanh).add(linear(
        16,
        1,
        builder.pp("output"),
    )?);

    let (weights, biases) = named_vars(&vars).into_iter().partition(|(_, var)| var.rank() == 2);
    let groups = [
        Group { name: "weights", rule: "adamw", options: &[("lr", 0.03)], vars: weights },
        Group { name: "biases", rule: "adam", options: &[("lr", 0.03)], vars: biases },
    ];
    let mut optimizer = Optstep::with_groups(&groups, &[("clip_norm", 1.0)])?;
    optimizer.set_schedule(None, "lr", &[Segment::new("cosine", 500, 1.0, 0.1)])?;

    let mut error = f32::NAN;
    for step in 0..=500 {
        let loss = loss::mse(&model.forward(&x)?, &y)?;
        optimizer.backward_step(&loss)?;
        error = loss.to_scalar()?;
        if step % 100 == 0 {
            println!("step {step:3}: mean squared error {error:.5}");
        }
    }
    // Predicting 0 would score 0.5.
    if error > 0.05 {
        bail!("the network did not learn");
    }
    Ok(())
}
