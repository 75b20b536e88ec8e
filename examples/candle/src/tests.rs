use candle_core::DType;
use candle_nn::{AdamW, Optimizer};

use super::*;

#[test]
fn follows_the_adamw_of_candle_past_a_refused_step() -> Result<()> {
    let var = || Var::new(&[[1.0_f32, 2.0, 3.0], [-4.0, 5.0, 6.0]], &Device::Cpu);
    let (ours, theirs, unused) = (var()?, var()?, var()?);
    let config = Config { rule: "adamw", rule_options: vec![("lr", 0.1)], handle_options: vec![] };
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

/// Two variables of ones, each in a group of its own, of which the second has twice the rate.
fn two_groups(rule: &str, dtype: DType) -> Result<(Optstep, [Var; 2])> {
    let vars = [Var::ones(3, dtype, &Device::Cpu)?, Var::ones(3, dtype, &Device::Cpu)?];
    let group = |name: &'static str, options, var: &Var| Group {
        name,
        rule,
        options,
        vars: vec![(name.into(), var.clone())],
    };
    let groups = [group("a", &[("lr", 0.125)], &vars[0]), group("b", &[("lr", 0.25)], &vars[1])];
    Ok((Optstep::with_groups(&groups, &[])?, vars))
}

fn step(optimizer: &mut Optstep, [a, b]: &[Var; 2]) -> Result<[f64; 2]> {
    optimizer.backward_step(&a.add(b)?.sum_all()?)?;
    let first = |var: &Var| var.get(0)?.to_dtype(DType::F64)?.to_scalar();
    Ok([first(a)?, first(b)?])
}

#[test]
fn groups_have_their_own_rates_and_schedules_in_every_type() -> Result<()> {
    for dtype in [DType::F32, DType::F64, DType::BF16, DType::F16] {
        let (mut optimizer, vars) = two_groups("sgd", dtype)?;
        assert_eq!(step(&mut optimizer, &vars)?, [0.875, 0.75]);
        optimizer.set_learning_rate(2.0 * optimizer.learning_rate());
        optimizer.set_schedule(Some("b"), "lr", &[Segment::new("warmup", 4, 0.0, 1.0)])?;
        assert_eq!(step(&mut optimizer, &vars)?, [0.625, 0.625]);
    }
    Ok(())
}

#[test]
fn a_checkpoint_resumes_exactly() -> Result<()> {
    let path = std::env::temp_dir().join(format!("optstep-candle-{}", std::process::id()));
    for dtype in [DType::F32, DType::BF16] {
        let (mut optimizer, vars) = two_groups("momentum", dtype)?;
        optimizer.set_schedule(None, "lr", &[Segment::new("cosine", 5, 1.0, 0.0)])?;
        step(&mut optimizer, &vars)?;
        optimizer.save(&path)?;
        let (mut resumed, loaded) = two_groups("momentum", dtype)?;
        resumed.load(&path)?;
        assert_eq!(step(&mut resumed, &loaded)?, step(&mut optimizer, &vars)?);
    }
    let config = Config { rule: "sgd", rule_options: vec![], handle_options: vec![] };
    let unnamed = Optstep::new(vec![Var::ones(1, DType::F32, &Device::Cpu)?], config)?;
    assert!(unnamed.save(&path).unwrap_err().to_string().contains("named variables"));
    Ok(std::fs::remove_file(path)?)
}
