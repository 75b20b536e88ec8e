//! Each call reaches the library with its arguments in their places.

use std::path::Path;
use std::{env, fs, thread};

use optstep::{
    ALL_TENSORS, Buffers, Builder, Element, ErrorKind, FOREVER, Grads, Layout, LoadOptions,
    Optimizer, Params, Result, Segment, Tensor,
};

fn sgd(tensor: Tensor) -> Result<Optimizer> {
    Builder::new()?.add_group("all", "sgd", &[("lr", 0.5)])?.add_tensor(tensor)?.build(&[])
}

fn two_groups(options: &[(&str, f64)]) -> Result<Optimizer> {
    Builder::new()?
        .add_group("first", "sgd", &[("lr", 0.5)])?
        .add_group("second", "adam", &[("beta1", 0.5)])?
        .add_tensor(Tensor { group: Some("first"), ..Tensor::new::<f64>("a", &[2]) })?
        .add_tensor(Tensor::new::<f64>("b", &[1]))?
        .build(options)
}

fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

fn step_count(optimizer: &Optimizer, tensor: usize) -> Result<f64> {
    let mut count = [0.0];
    optimizer.read_state(tensor, "step", &mut count)?;
    Ok(count[0])
}

#[test]
#[ignore = "needs the output of tests/bindings/reference.c, which ./dev test-bindings supplies"]
fn gives_the_same_bits_as_c() -> Result<()> {
    let mut params = [0.0_f32; 1003];
    let options = [("lr", 0.01), ("beta2", 0.9999), ("clip_norm", 2.0)];
    let mut optimizer = Optimizer::new("adamw", params.len(), &options)?;
    for step in 1..=10 {
        let grad = |(i, p): (i32, f32)| p + (i * step % 17 - 8) as f32 / 7.0;
        let grads: Vec<_> = (0..).zip(params).map(grad).collect();
        optimizer.step(&mut params, &grads)?;
    }
    let reference = fs::read(env::var("OPTSTEP_REFERENCE").unwrap()).unwrap();
    assert_eq!(params.map(f32::to_ne_bytes).as_flattened(), reference);
    Ok(())
}

fn moves_all_of_a_2x3_array<P: Element + Into<f64>, G: Element>(one: P, grad: G) -> Result<()> {
    let mut optimizer = sgd(Tensor { grad_type: G::TYPE, ..Tensor::new::<P>("w", &[2, 3]) })?;
    let mut params = [[one; 3]; 2];
    optimizer.step_tensors(&mut [Buffers::new(params.as_flattened_mut(), &[grad; 6])])?;
    assert_eq!(params.map(|row| row.map(P::into)), [[0.5; 3]; 2]);
    Ok(())
}

#[test]
fn steps_f32_and_f64() -> Result<()> {
    moves_all_of_a_2x3_array(1.0_f32, 1.0_f32)?;
    moves_all_of_a_2x3_array(1.0_f64, 1.0_f64)
}

#[test]
#[cfg(feature = "half")]
fn steps_half_types() -> Result<()> {
    use half::{bf16, f16};
    moves_all_of_a_2x3_array(bf16::ONE, bf16::ONE)?;
    moves_all_of_a_2x3_array(f16::ONE, 1.0_f32)?;
    moves_all_of_a_2x3_array(1.0_f32, f16::ONE)
}

#[test]
fn sparse_rows_follow_the_layout() -> Result<()> {
    for (layout, shape) in [(Layout::RowMajor, [3, 2]), (Layout::ColumnMajor, [2, 3])] {
        let table = Tensor { layout, max_sparse_rows: 2, ..Tensor::new::<f32>("table", &shape) };
        let (mut optimizer, mut params) = (sgd(table)?, [0.0_f32; 6]);
        let grads = Grads::sparse(&[1, 1], &[1.0_f32, 2.0, 3.0, 4.0]);
        optimizer.step_tensors(&mut [Buffers::with_grads(&mut params, grads)])?;
        assert_eq!(params, [0.0, 0.0, -2.0, -3.0, 0.0, 0.0]);
    }
    Ok(())
}

#[test]
fn no_slice_is_overrun() -> Result<()> {
    use ErrorKind::Argument;
    let mut optimizer = Optimizer::new("adam", 4, &[("accumulate", 1.0)])?;
    let (mut fits, mut short, grads) = ([1.0_f32; 4], [1.0_f32; 3], [1.0_f32; 4]);
    assert_eq!(kind(optimizer.step(&mut short, &grads)), Argument);
    assert_eq!(kind(optimizer.step(&mut fits, &short)), Argument);
    assert_eq!(kind(optimizer.step(&mut fits, &[])), Argument);
    assert_eq!(kind(optimizer.step_tensors(&mut [])), Argument);
    assert_eq!(kind(optimizer.accumulate(&[Grads::dense(&short)], 1.0)), Argument);
    assert_eq!(kind(optimizer.measure(0, Grads::dense(&short))), Argument);
    assert_eq!(kind(optimizer.measure(ALL_TENSORS, Grads::dense(&grads))), Argument);
    assert_eq!(kind(optimizer.eval_params(0, &fits, &mut short)), Argument);
    assert_eq!(kind(optimizer.eval_params(0, &short, &mut fits)), Argument);
    assert_eq!(kind(optimizer.read_state(0, "exp_avg", &mut short)), Argument);
    assert_eq!(kind(optimizer.write_state(0, "exp_avg", &short)), Argument);
    optimizer.measure(0, Grads::dense(&grads))?;
    assert_eq!(kind(optimizer.update(0, Buffers::new(&mut short, &grads))), Argument);

    let mut wider = sgd(Tensor::new::<f64>("w", &[4]))?;
    assert_eq!(kind(wider.step(&mut fits, &grads)), Argument);
    assert_eq!((fits, short), ([1.0; 4], [1.0; 3]));
    assert!(sgd(Tensor::new::<f32>("w", &[1 << 32, 1 << 32])).is_err());
    Ok(())
}

#[test]
fn rows_are_checked_again_at_the_update() -> Result<()> {
    let table = Tensor { max_sparse_rows: 2, ..Tensor::new::<f32>("table", &[3, 1]) };
    let (mut optimizer, mut params) = (sgd(table)?, [0.0_f32; 3]);
    optimizer.measure(0, Grads::sparse(&[0, 1], &[1.0_f32; 2]))?;
    for grads in [Grads::sparse(&[0, 1, 2], &[1.0_f32; 3]), Grads::sparse(&[0, 3], &[1.0_f32; 2])] {
        assert!(optimizer.update(0, Buffers::with_grads(&mut params, grads)).is_err());
    }
    assert_eq!(params, [0.0; 3]);
    Ok(())
}

#[test]
fn errors_carry_their_kind_and_cause() -> Result<()> {
    let error = Optimizer::new("adamm", 1, &[]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Name);
    assert!(error.message().contains("adamm"), "{error}");
    assert!(error.to_string().ends_with(error.message()));
    assert_eq!(kind(Optimizer::new("adam", 1, &[("lr", -1.0)])), ErrorKind::Value);
    assert_eq!(kind(Optimizer::new("adam\0w", 1, &[])), ErrorKind::Argument);
    let mut optimizer = Optimizer::new("adam", 1, &[])?;
    assert_eq!(kind(optimizer.step(&mut [0.0], &[f32::NAN])), ErrorKind::NonFinite);
    Ok(())
}

#[test]
fn moves_to_another_thread() -> Result<()> {
    let mut optimizer = sgd(Tensor { name: "scalar", ..Tensor::default() })?;
    let mut params = [1.0];
    thread::scope(|scope| scope.spawn(|| optimizer.step(&mut params, &[1.0])).join()).unwrap()?;
    assert_eq!(params, [0.5]);
    Ok(())
}

#[test]
fn groups_have_their_own_options() -> Result<()> {
    let mut optimizer = two_groups(&[])?;
    assert_eq!(optimizer.find_tensor("b")?, 1);
    assert!(optimizer.get("lr").is_err());
    optimizer.set("lr", 0.25)?;
    optimizer.group_set("second", "lr", 2.0)?;
    assert_eq!(optimizer.group_get("first", "lr")?, 0.25);
    assert_eq!(optimizer.group_get("second", "lr")?, 2.0);

    let (mut a, mut b) = ([1.0; 2], [1.0]);
    optimizer.step_tensors(&mut [Buffers::new(&mut a, &[1.0; 2]), Buffers::params(&mut b)])?;
    assert_eq!((a, b), ([0.75; 2], [1.0]));
    assert_eq!((step_count(&optimizer, 0)?, step_count(&optimizer, 1)?), (1.0, 0.0));
    Ok(())
}

#[test]
fn accumulates_a_weighted_mean() -> Result<()> {
    let mut optimizer = two_groups(&[("accumulate", 1.0)])?;
    optimizer.accumulate(&[Grads::dense(&[100.0; 3])], 1.0)?;
    optimizer.discard()?;
    optimizer.accumulate(&[Grads::dense(&[4.0; 2]), Grads::NONE], 3.0)?;
    optimizer.accumulate(&[Grads::dense(&[8.0; 2]), Grads::NONE], 1.0)?;
    let mut params = [0.0; 3];
    optimizer.step_tensors(&mut [Buffers::params(&mut params)])?;
    assert_eq!(params, [-2.5, -2.5, 0.0]);
    Ok(())
}

#[test]
fn evaluates_the_average() -> Result<()> {
    let mut optimizer = Optimizer::new("sgd", 1, &[("lr", 1.0), ("ema_decay", 0.5)])?;
    let (mut params, mut average) = ([1.0], [0.0]);
    optimizer.step(&mut params, &[1.0])?;
    optimizer.eval_params(ALL_TENSORS, &params, &mut average)?;
    assert_eq!(average, [0.5]);
    optimizer.sync_params(ALL_TENSORS)?;
    optimizer.eval_params(0, &[7.0], &mut average)?;
    assert_eq!(average, [7.0]);
    Ok(())
}

#[test]
fn schedules_take_every_field() -> Result<()> {
    let mut optimizer = two_groups(&[])?;
    let segments = [
        Segment { power: 2.0, restarts: 1, growth: 2, ..Segment::new("polynomial", 2, 1.0, 0.0) },
        Segment { factor: 0.5, period: 3, ..Segment::new("step", FOREVER, 1.0, 0.125) },
    ];
    optimizer.set_schedule(Some("first"), "lr", &segments, 10)?;
    for (step, factor) in [(11, 0.25), (13, 0.5625), (19, 0.5), (99, 0.125)] {
        optimizer.set_step(step)?;
        assert_eq!(optimizer.scheduled(Some("first"), "lr")?, 0.5 * factor);
    }
    optimizer.set_schedule(None, "lr", &[], 0)?;
    assert_eq!(optimizer.scheduled(Some("first"), "lr")?, 0.5);
    Ok(())
}

#[test]
fn state_is_listed_written_and_reset() -> Result<()> {
    let mut optimizer = two_groups(&[])?;
    optimizer.write_state(1, "exp_avg", &[3.0_f32])?;
    optimizer.step_tensors(&mut [Buffers::new(&mut [0.0; 3], &[1.0; 3])])?;
    let pieces = optimizer.list_state(1)?;
    assert_eq!(pieces[0], ("step", 1));
    assert!(pieces.contains(&("exp_avg_sq", 1)));
    let mut moment = [0.0];
    optimizer.read_state(1, "exp_avg", &mut moment)?;
    assert_eq!(moment, [2.0]);

    optimizer.reset_tensor(1)?;
    assert_eq!((step_count(&optimizer, 0)?, step_count(&optimizer, 1)?), (1.0, 0.0));
    optimizer.reset()?;
    assert_eq!(step_count(&optimizer, 0)?, 0.0);
    Ok(())
}

#[test]
fn a_checkpoint_resumes_exactly() -> Result<()> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("résumé.safetensors");
    let (mut optimizer, mut params) = (two_groups(&[])?, [1.0; 3]);
    optimizer.step_tensors(&mut [Buffers::new(&mut params, &[1.0; 3])])?;
    optimizer.set_note("epoch", Some("第3"))?;
    optimizer.save(&path, &[Params::new(&params)])?;
    assert_eq!(optimizer.save_bytes(&[Params::new(&params)])?, fs::read(&path).unwrap());

    let (mut resumed, mut loaded) = (two_groups(&[])?, [0.0; 3]);
    let everything = LoadOptions::default();
    assert_eq!(resumed.load(&path, &mut [Buffers::params(&mut loaded)], everything)?, 2);
    optimizer.step_tensors(&mut [Buffers::new(&mut params, &[-3.0; 3])])?;
    resumed.step_tensors(&mut [Buffers::new(&mut loaded, &[-3.0; 3])])?;
    assert_eq!(loaded, params);
    assert_eq!(resumed.note("epoch")?.as_deref(), Some("第3"));
    resumed.set_note("epoch", None)?;
    assert_eq!(resumed.note("epoch")?, None);
    assert_eq!(
        kind(resumed.load(path.with_extension("absent"), &mut [], everything)),
        ErrorKind::Io
    );
    Ok(())
}

#[test]
fn a_load_can_take_a_part() -> Result<()> {
    let mut saved = two_groups(&[])?;
    saved.set("lr", 0.125)?;
    let bytes = saved.save_bytes(&[])?;
    let mut smaller = sgd(Tensor::new::<f64>("a", &[2]))?;
    let mut options = LoadOptions { state_only: true, matching: false };
    assert_eq!(kind(smaller.load_bytes(&bytes, &mut [], options)), ErrorKind::Mismatch);
    options.matching = true;
    assert_eq!(smaller.load_bytes(&bytes, &mut [], options)?, 1);
    assert_eq!(smaller.get("lr")?, 0.5);
    assert_eq!(kind(smaller.load_bytes(&bytes[..20], &mut [], options)), ErrorKind::Corrupt);
    Ok(())
}

#[test]
fn lists_options() -> Result<()> {
    let lr = optstep::rule_options("adam").find(|option| option.name == "lr").unwrap();
    assert_eq!((lr.default, lr.min), (1e-3, 0.0));
    assert!(lr.schedulable && !lr.integer && !lr.creation_only && !lr.read_only);
    assert!(optstep::handle_options().any(|option| option.name == "step" && option.read_only));
    assert_eq!(optstep::rule_options("none").count(), 0);
    let isa = Optimizer::new("sgd", 1, &[])?.isa();
    assert!(["portable", "sse2", "avx2", "avx512", "neon"].contains(&isa));
    Ok(())
}

#[test]
fn debug_shows_what_an_optimizer_is() -> Result<()> {
    let mut optimizer = two_groups(&[])?;
    optimizer.set_step(7)?;
    let (bytes, isa) = (optimizer.get("state_bytes")?, optimizer.isa());
    assert_eq!(
        format!("{optimizer:?}"),
        format!("Optimizer {{ step: 7, state_bytes: {bytes}, isa: {isa:?}, .. }}")
    );
    Ok(())
}

#[test]
fn selected_rows_are_read_from_a_whole_gradient() -> Result<()> {
    let table = Tensor { max_sparse_rows: 2, ..Tensor::new::<f32>("table", &[3, 1]) };
    let (mut optimizer, mut params) = (sgd(table)?, [0.0_f32; 3]);
    let grads = Grads::selected(&[2, 0], &[2.0, f32::NAN, 4.0]);
    optimizer.step_tensors(&mut [Buffers::with_grads(&mut params, grads)])?;
    assert_eq!(params, [-1.0, 0.0, -2.0]);
    let short = Grads::selected(&[2, 0], &[1.0_f32; 2]);
    assert!(optimizer.step_tensors(&mut [Buffers::with_grads(&mut params, short)]).is_err());
    Ok(())
}

#[test]
fn tensors_and_groups_come_and_go() -> Result<()> {
    let mut optimizer = two_groups(&[])?;
    optimizer.step_tensors(&mut [Buffers::new(&mut [0.0; 3], &[1.0; 3])])?;
    optimizer.add_group("third", "lion", &[("lr", 0.25)])?;
    optimizer.add_tensors(&[Tensor::new::<f64>("c", &[2]), Tensor::new::<f64>("d", &[])])?;
    assert!(optimizer.remove_group("first").is_err());
    optimizer.remove_tensors(&[0, 2])?;
    optimizer.remove_group("first")?;
    assert_eq!((optimizer.find_tensor("b")?, optimizer.find_tensor("d")?), (0, 1));
    assert_eq!((step_count(&optimizer, 0)?, step_count(&optimizer, 1)?), (1.0, 0.0));
    assert_eq!(optimizer.group_get("third", "lr")?, 0.25);
    assert_eq!(optimizer.group_get("first", "lr").unwrap_err().kind(), ErrorKind::Name);
    Ok(())
}

#[test]
fn a_checkpoint_describes_its_model() -> Result<()> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("described.safetensors");
    let table = Tensor {
        group: Some("all"),
        layout: Layout::ColumnMajor,
        max_sparse_rows: 2,
        ..Tensor::new::<f64>("table", &[2, 3])
    };
    sgd(table)?.save(&path, &[])?;
    let (mut from_file, mut from_bytes) = (Builder::new()?, Builder::new()?);
    from_file.read_file(&path)?;
    from_bytes.read_bytes(&fs::read(&path).unwrap())?;
    for builder in [from_file, from_bytes] {
        assert_eq!(builder.tensors()?, [table]);
        assert_eq!(builder.build(&[])?.load(&path, &mut [], LoadOptions::default())?, 1);
    }
    Ok(())
}
