//! State in the caller's memory.

use std::panic::{AssertUnwindSafe, catch_unwind};

use optstep::{
    Buffers, ElementType, ErrorKind, FRESH_ROW, LoadOptions, Optimizer, Owner, Params, Result,
    StateBuffer,
};

const EXTERNAL: (&str, f64) = ("external_state", 1.0);

fn allocate(optimizer: &Optimizer, owner: Owner) -> Result<Vec<Vec<u8>>> {
    Ok(optimizer.state_layout(0, owner)?.iter().map(|array| vec![0xff; array.bytes]).collect())
}

fn lend(arrays: &mut [Vec<u8>]) -> Vec<StateBuffer<'_>> {
    arrays.iter_mut().map(|array| StateBuffer::bytes(array)).collect()
}

#[test]
fn has_the_bits_and_checkpoints_of_an_owning_optimizer() -> Result<()> {
    for (rule, option) in [("adam", ("state_bits", 8.0)), ("prodigy", ("d0", 0.01))] {
        let mut owning = Optimizer::new(rule, 300, &[option])?;
        let mut external = Optimizer::new(rule, 300, &[option, EXTERNAL])?;
        let mut own = allocate(&external, Owner::Tensor)?;
        let mut shared = allocate(&external, Owner::Group)?;
        let (own, shared) = (lend(&mut own), lend(&mut shared));
        let state = Params::NONE.state(&own).group_state(&shared);
        external.init_state(0, state)?;

        let (mut expected, mut params, grads) = ([1.0_f32; 300], [1.0_f32; 300], [0.5_f32; 300]);
        for _ in 0..3 {
            owning.step(&mut expected, &grads)?;
            let buffers = Buffers::new(&mut params, &grads).state(&own).group_state(&shared);
            external.step_tensors(&mut [buffers])?;
            assert_eq!(params, expected);

            let (theirs, ours) = (owning.save_bytes(&[])?, external.save_bytes(&[state])?);
            owning.load_bytes(&ours, &mut [], LoadOptions::default())?;
            let buffers = Buffers::NONE.state(&own).group_state(&shared);
            external.load_bytes(&theirs, &mut [buffers], LoadOptions::default())?;
        }
        assert_eq!(external.step(&mut params, &grads).unwrap_err().kind(), ErrorKind::Unsupported);
    }
    Ok(())
}

#[test]
fn describes_each_array() -> Result<()> {
    let layout = |bits| {
        Optimizer::new("lion", 300, &[("state_bits", bits), EXTERNAL])?
            .state_layout(0, Owner::Tensor)
    };
    let [step, mean] = &layout(32.0)?[..] else { panic!("lion has a step and a mean") };
    assert_eq!((step.element_type, step.shape.len(), step.bytes), (Some(ElementType::F64), 0, 8));
    assert_eq!((&mean.shape[..], mean.bytes, mean.like_params), (&[300][..], 1200, true));
    assert_eq!(layout(8.0)?[1].element_type, None);
    Ok(())
}

#[test]
fn lent_state_is_read_and_written() -> Result<()> {
    let mut optimizer = Optimizer::new("lion", 2, &[EXTERNAL])?;
    let (mut step, mut mean) = ([5.0_f64], [0.0_f32; 2]);
    let arrays = [StateBuffer::new(&mut step), StateBuffer::new(&mut mean)];
    let state = [Params::NONE.state(&arrays)];
    let count = optimizer.with_state(0, &state, |optimizer| {
        optimizer.write_state(0, "exp_avg", &[1.0, 2.0])?;
        assert!(optimizer.save_bytes(&state).is_err());
        let mut count = [0.0];
        optimizer.read_state(0, "step", &mut count).map(|()| count)
    })?;
    let refused =
        optimizer.with_state(0, &state, |optimizer| optimizer.write_state(0, "x", &[1.0]));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Name);
    let panics = || optimizer.with_state(0, &state, |_| -> Result<()> { panic!("the caller's") });
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert!(optimizer.read_state(0, "step", &mut [0.0]).is_err(), "the loan has ended");
    assert_eq!((count, mean), ([5.0], [1.0, 2.0]));
    Ok(())
}

#[test]
fn rows_move_from_the_old_arrays_to_the_new() -> Result<()> {
    let mut optimizer = Optimizer::new("lion", 2, &[EXTERNAL])?;
    let (mut step, mut mean) = ([5.0_f64], [1.0_f32, 2.0]);
    let (mut new_step, mut new_mean) = ([0.0_f64], [9.0_f32; 3]);
    let old = [StateBuffer::new(&mut step), StateBuffer::new(&mut mean)];
    let new = [StateBuffer::new(&mut new_step), StateBuffer::new(&mut new_mean)];
    optimizer.remap_rows(0, &[1, FRESH_ROW, 0], &old, Params::new(&[0.0_f32; 3]).state(&new))?;
    assert_eq!((new_step, new_mean), ([5.0], [2.0, 0.0, 1.0]));
    Ok(())
}

#[test]
fn what_remains_in_the_handle_is_saved_alone() -> Result<()> {
    let mut saved = Optimizer::new("adam", 2, &[("lr", 0.25), EXTERNAL])?;
    saved.set_step(7)?;
    let mut resumed = Optimizer::new("adam", 5, &[EXTERNAL])?;
    resumed.load_handle(&saved.save_bytes(&[])?)?;
    assert_eq!((resumed.get("lr")?, resumed.get("step")?), (0.25, 7.0));
    Ok(())
}
