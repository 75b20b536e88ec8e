//! Fits a small candle network to sin(x), with optstep updating its variables in place.

use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::{Optimizer, VarBuilder, VarMap, linear, loss, seq};
use optstep_candle::{Config, Optstep};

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

    let config = Config {
        rule: "adamw",
        rule_options: vec![("lr", 0.02)],
        handle_options: vec![("clip_norm", 1.0)],
    };
    let mut optimizer = Optstep::new(vars.all_vars(), config)?;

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
