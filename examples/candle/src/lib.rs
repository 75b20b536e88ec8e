//! A `candle_nn::Optimizer` that has optstep's rules, groups, schedules and checkpoints, for
//! variables of `f32`, `f64`, `bf16` or `f16` on the CPU.
//!
//! candle lends one tensor's memory at a time, so the step is taken in parts.

mod storage;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use candle_core::backprop::GradStore;
use candle_core::{CpuStorage, Device, Error, InplaceOp2, Layout, Result, Tensor, Var, bail};
use candle_nn::VarMap;
use optstep::{Buffers, Builder, Grads, LoadOptions, Params, Segment};

use storage::{element_type, on_cpu, range, with_values};

/// One rule for every variable, for `candle_nn::Optimizer::new`.
pub struct Config {
    pub rule: &'static str,
    pub rule_options: Vec<(&'static str, f64)>,
    pub handle_options: Vec<(&'static str, f64)>,
}

/// Variables that share a rule, options and schedules. Checkpoints match them by name.
pub struct Group<'a> {
    pub name: &'a str,
    pub rule: &'a str,
    pub options: &'a [(&'a str, f64)],
    pub vars: Vec<(String, Var)>,
}

/// The variables of a map, in the order of their names.
pub fn named_vars(map: &VarMap) -> Vec<(String, Var)> {
    let mut vars = Vec::from_iter(map.data().lock().expect("the map is poisoned").clone());
    vars.sort_by(|(a, _), (b, _)| a.cmp(b));
    vars
}

#[derive(Debug)]
pub struct Optstep {
    vars: Vec<Var>,
    /// Each group's name, and its first learning rate as a multiple of the first group's.
    lr_ratios: Vec<(String, f64)>,
    has_names: bool,
    optimizer: optstep::Optimizer,
}

impl candle_nn::Optimizer for Optstep {
    type Config = Config;

    fn new(vars: Vec<Var>, config: Config) -> Result<Self> {
        let vars = vars.into_iter().enumerate().map(|(index, var)| (index.to_string(), var));
        let options = &config.rule_options;
        let all = Group { name: "all", rule: config.rule, options, vars: vars.collect() };
        Ok(Self { has_names: false, ..Self::with_groups(&[all], &config.handle_options)? })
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

    /// That of the first group, before any schedule.
    fn learning_rate(&self) -> f64 {
        self.optimizer.group_get(&self.lr_ratios[0].0, "lr").expect("every rule has lr")
    }

    /// Sets that of the first group. The others keep the ratio to it that they began with.
    fn set_learning_rate(&mut self, lr: f64) {
        for (group, ratio) in &self.lr_ratios {
            self.optimizer
                .group_set(group, "lr", lr * ratio)
                .expect("cannot set the learning rate");
        }
    }
}

impl Optstep {
    /// An optimizer of these groups. A variable that is listed twice stays where it is first.
    pub fn with_groups(groups: &[Group], handle_options: &[(&str, f64)]) -> Result<Self> {
        let mut builder = Builder::new().map_err(Error::wrap)?;
        let (mut vars, mut seen) = (Vec::new(), HashSet::new());
        for group in groups {
            builder.add_group(group.name, group.rule, group.options).map_err(Error::wrap)?;
            // candle has already summed the gradients of a tied variable.
            for (name, var) in group.vars.iter().filter(|(_, var)| seen.insert(var.id())) {
                let (shape, param_type) = (var.dims(), element_type(name, var)?);
                let grad_type = param_type;
                let tensor =
                    optstep::Tensor { name, shape, param_type, grad_type, ..Default::default() };
                builder.add_tensor(tensor).map_err(Error::wrap)?;
                vars.push(var.clone());
            }
        }
        let optimizer = builder.build(handle_options).map_err(Error::wrap)?;
        let lr = |group: &Group| optimizer.group_get(group.name, "lr").expect("every rule has lr");
        let first = lr(&groups[0]);
        let ratio = |group| if first == 0.0 { 1.0 } else { lr(group) / first };
        let lr_ratios = groups.iter().map(|group| (group.name.into(), ratio(group))).collect();
        Ok(Self { vars, lr_ratios, has_names: true, optimizer })
    }

    /// Schedules an option of one group, or with `None` of all, from the present step on.
    pub fn set_schedule(
        &mut self,
        group: Option<&str>,
        option: &str,
        segments: &[Segment],
    ) -> Result<()> {
        let start = self.optimizer.get("step").map_err(Error::wrap)? as i64;
        self.optimizer.set_schedule(group, option, segments, start).map_err(Error::wrap)
    }

    /// For options, notes and state.
    pub fn inner(&mut self) -> &mut optstep::Optimizer {
        &mut self.optimizer
    }

    /// Writes the variables and all else that a bit-exact resume needs to one safetensors file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.check_names()?;
        let guards: Vec<_> = self.vars.iter().map(|var| var.storage_and_layout()).collect();
        let mut params = Vec::new();
        for (storage, layout) in &guards {
            params.push(
                with_values!(on_cpu(storage)?, values => Params::new(&values[range(layout)])),
            );
        }
        self.optimizer.save(path, &params).map_err(Error::wrap)
    }

    /// Restores what [`save`](Self::save) wrote, the variables included.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.check_names()?;
        // The library writes all tensors at once, so it is given copies.
        let mut copies = Vec::new();
        for var in &self.vars {
            copies.push(on_cpu(&var.zeros_like()?.storage_and_layout().0)?.clone());
        }
        let mut buffers = Vec::new();
        for copy in &mut copies {
            buffers.push(with_values!(copy, values => Buffers::params(values)));
        }
        self.optimizer.load(path, &mut buffers, LoadOptions::default()).map_err(Error::wrap)?;
        for (var, copy) in self.vars.iter().zip(copies) {
            var.set(
                &with_values!(copy, values => Tensor::from_vec(values, var.shape(), &Device::Cpu)?),
            )?;
        }
        Ok(())
    }

    fn check_names(&self) -> Result<()> {
        if !self.has_names {
            // `VarMap::all_vars` has another order in each run, so numbers would not do.
            bail!("a checkpoint needs named variables: make the optimizer with `with_groups`");
        }
        Ok(())
    }

    fn measure(&mut self, grads: &GradStore) -> Result<()> {
        for (tensor, var) in self.vars.iter().enumerate() {
            let Some(grad) = grads.get(var) else { continue };
            let grad = grad.contiguous()?;
            let (storage, layout) = grad.storage_and_layout();
            let grad =
                with_values!(on_cpu(&storage)?, values => Grads::dense(&values[range(layout)]));
            self.optimizer.measure(tensor, grad).map_err(Error::wrap)?;
        }
        Ok(())
    }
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
        let grads = with_values!(grads, values => Grads::dense(&values[range(grads_layout)]));
        let range = range(params_layout);
        let buffers =
            with_values!(params, values => Buffers::with_grads(&mut values[range], grads));
        self.optimizer.borrow_mut().update(self.tensor, buffers).map_err(Error::wrap)
    }
}

#[cfg(test)]
mod tests;
