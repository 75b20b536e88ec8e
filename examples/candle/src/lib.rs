//! A `candle_nn::Optimizer` that has every rule of optstep, for `f32` variables on the CPU.
//!
//! candle lends one tensor's memory at a time, so the step is taken in parts.

use std::cell::RefCell;
use std::collections::HashSet;

use candle_core::backprop::GradStore;
use candle_core::{CpuStorage, Error, InplaceOp2, Layout, Result, Storage, Var, bail};
use optstep::{Buffers, Builder, Grads, Tensor};

pub struct Config {
    pub rule: &'static str,
    pub rule_options: Vec<(&'static str, f64)>,
    pub handle_options: Vec<(&'static str, f64)>,
}

pub struct Optstep {
    vars: Vec<Var>,
    optimizer: optstep::Optimizer,
}

impl candle_nn::Optimizer for Optstep {
    type Config = Config;

    fn new(mut vars: Vec<Var>, config: Config) -> Result<Self> {
        // A tied variable is described once; candle has already summed its gradients.
        let mut seen = HashSet::new();
        vars.retain(|var| seen.insert(var.id()));
        let optimizer = describe(&vars, &config).map_err(Error::wrap)?;
        Ok(Self { vars, optimizer })
    }

    fn step(&mut self, grads: &GradStore) -> Result<()> {
        if let Err(error) = self.measure(grads) {
            self.optimizer.discard().map_err(Error::wrap)?;
            return Err(error);
        }
        for (tensor, var) in self.vars.iter().enumerate() {
            if let Some(grad) = grads.get(var) {
                let optimizer = RefCell::new(&mut self.optimizer);
                var.inplace_op2(&grad.contiguous()?, &Update { optimizer, tensor })?;
            }
        }
        self.optimizer.finish().map_err(Error::wrap)
    }

    fn learning_rate(&self) -> f64 {
        self.optimizer.get("lr").expect("every rule has lr")
    }

    fn set_learning_rate(&mut self, lr: f64) {
        self.optimizer.set("lr", lr).expect("cannot set the learning rate");
    }
}

impl Optstep {
    fn measure(&mut self, grads: &GradStore) -> Result<()> {
        for (tensor, var) in self.vars.iter().enumerate() {
            let Some(grad) = grads.get(var) else { continue };
            let grad = grad.contiguous()?;
            let (storage, layout) = grad.storage_and_layout();
            let Storage::Cpu(storage) = &*storage else { bail!("optstep runs on the CPU") };
            let grad = Grads::dense(&storage.as_slice::<f32>()?[range(layout)]);
            self.optimizer.measure(tensor, grad).map_err(Error::wrap)?;
        }
        Ok(())
    }
}

fn describe(vars: &[Var], config: &Config) -> optstep::Result<optstep::Optimizer> {
    let mut builder = Builder::new()?;
    builder.add_group("all", config.rule, &config.rule_options)?;
    for (index, var) in vars.iter().enumerate() {
        builder.add_tensor(Tensor::new::<f32>(&index.to_string(), var.dims()))?;
    }
    builder.build(&config.handle_options)
}

/// Where a contiguous tensor, as every variable is, lies in its storage.
fn range(layout: &Layout) -> std::ops::Range<usize> {
    layout.start_offset()..layout.start_offset() + layout.shape().elem_count()
}

struct Update<'a> {
    optimizer: RefCell<&'a mut optstep::Optimizer>,
    tensor: usize,
}

impl InplaceOp2 for Update<'_> {
    fn name(&self) -> &'static str {
        "optstep"
    }

    fn cpu_fwd(
        &self,
        params: &mut CpuStorage,
        params_layout: &Layout,
        grads: &CpuStorage,
        grads_layout: &Layout,
    ) -> Result<()> {
        let CpuStorage::F32(params) = params else { bail!("this example takes f32 variables") };
        let grads = &grads.as_slice::<f32>()?[range(grads_layout)];
        let buffers = Buffers::new(&mut params[range(params_layout)], grads);
        self.optimizer.borrow_mut().update(self.tensor, buffers).map_err(Error::wrap)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;
    use candle_nn::{AdamW, Optimizer};

    use super::*;

    #[test]
    fn follows_the_adamw_of_candle_past_a_refused_step() -> Result<()> {
        let var = || Var::new(&[[1.0_f32, 2.0, 3.0], [-4.0, 5.0, 6.0]], &Device::Cpu);
        let (ours, theirs, unused) = (var()?, var()?, var()?);
        let config =
            Config { rule: "adamw", rule_options: vec![("lr", 0.1)], handle_options: vec![] };
        let mut optstep = Optstep::from_slice(&[&ours, &unused, &ours], config)?;
        let mut adamw = AdamW::new_lr(vec![theirs.clone()], 0.1)?;
        for _ in 0..10 {
            assert!(optstep.backward_step(&ours.sqrt()?.sum_all()?).is_err());
            optstep.backward_step(&ours.t()?.matmul(&ours)?.sum_all()?)?;
            adamw.backward_step(&theirs.t()?.matmul(&theirs)?.sum_all()?)?;
        }
        assert!(ours.sub(&theirs)?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-5);
        assert_eq!(unused.to_vec2::<f32>()?, var()?.to_vec2::<f32>()?);
        Ok(())
    }
}
