//! State in the caller's memory.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem;
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};

use crate::buffers::BUFFERS_SIZE;
use crate::error::call;
use crate::{Element, ElementType, Optimizer, Params, Result, strings, sys};

/// Whose state an array is.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(i32)]
pub enum Owner {
    /// The tensor's.
    Tensor = sys::OPT_OF_TENSOR,
    /// That of the tensor's group.
    Group = sys::OPT_OF_GROUP,
}

/// The description of one array of state.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct StateInfo {
    /// torch.optim's name for it, where there is one.
    pub name: &'static str,
    /// `None` for 8-bit state, which is bytes that only the library reads.
    pub element_type: Option<ElementType>,
    /// In the tensor's layout. A single number, such as "step", is one `f64` with no extents.
    pub shape: Vec<usize>,
    /// The size.
    pub bytes: usize,
    /// It has a value for each parameter, in the same order.
    pub like_params: bool,
}

/// One array of state, lent to the library. As with a `Cell`, a shared reference to it is enough
/// to write it.
#[derive(Debug)]
#[repr(transparent)]
pub struct StateBuffer<'a>(sys::opt_state_buffer, PhantomData<&'a mut ()>);

impl<'a> StateBuffer<'a> {
    /// An array of numbers.
    pub fn new<T: Element>(values: &'a mut [T]) -> Self {
        let bytes = size_of_val(values);
        Self(sys::opt_state_buffer { data: values.as_mut_ptr().cast(), bytes }, PhantomData)
    }

    /// An array as bytes, which must be aligned as its type is, and 8-bit state to 2.
    pub fn bytes(bytes: &'a mut [u8]) -> Self {
        let (data, bytes) = (bytes.as_mut_ptr().cast(), bytes.len());
        Self(sys::opt_state_buffer { data, bytes }, PhantomData)
    }
}

/// # State in your memory
///
/// With the option `external_state` an optimizer holds no state. You allocate the arrays of its
/// [layout](Self::state_layout), and pass them with the parameters in each call.
///
/// ```
/// # use optstep::{Buffers, Optimizer, Owner, Params, StateBuffer};
/// let mut optimizer = Optimizer::new("adam", 2, &[("external_state", 1.0)])?;
/// let layout = optimizer.state_layout(0, Owner::Tensor)?;
/// assert!(layout.iter().map(|array| array.name).eq(["step", "exp_avg", "exp_avg_sq"]));
///
/// let (mut step, mut mean, mut square) = ([0.0_f64], [0.0_f32; 2], [0.0_f32; 2]);
/// let state =
///     [StateBuffer::new(&mut step), StateBuffer::new(&mut mean), StateBuffer::new(&mut square)];
/// optimizer.init_state(0, Params::NONE.state(&state))?;
/// let (mut params, grads) = ([1.0_f32; 2], [1.0_f32; 2]);
/// optimizer.step_tensors(&mut [Buffers::new(&mut params, &grads).state(&state)])?;
/// assert_eq!((step, mean), ([1.0], [0.1; 2]));
/// # optstep::Result::Ok(())
/// ```
impl Optimizer {
    /// The arrays of a tensor's state, or of its group's, in the order in which calls take them.
    pub fn state_layout(&self, tensor: usize, owner: Owner) -> Result<Vec<StateInfo>> {
        let mut layout = Vec::new();
        loop {
            // SAFETY: the fields are integers and a pointer.
            let mut info: sys::opt_state_info = unsafe { mem::zeroed() };
            let (index, size) = (layout.len(), size_of_val(&info));
            call!(opt_state_layout(self.handle, tensor, owner as _, index, &mut info, size))?;
            if info.name.is_null() {
                return Ok(layout);
            }
            layout.push(StateInfo {
                // SAFETY: strings that the library hands out are static.
                name: unsafe { strings::from_static(info.name) },
                element_type: (info.r#type != sys::OPT_OPAQUE)
                    .then(|| ElementType::from_raw(info.r#type)),
                shape: info.shape[..info.rank].into(),
                bytes: info.bytes,
                like_params: info.flags & sys::OPT_STATE_LIKE_PARAMS != 0,
            });
        }
    }

    /// Gives the tensor's and the group's state in `arrays` their first values.
    pub fn init_state(&self, tensor: usize, arrays: Params) -> Result<()> {
        call!(opt_init_state(self.handle, tensor, &arrays.0, BUFFERS_SIZE))
    }

    /// Lends the optimizer the state of one tensor, or of [`ALL_TENSORS`](crate::ALL_TENSORS),
    /// for the methods that use state but take no buffers.
    pub fn with_state<T>(
        &mut self,
        tensor: usize,
        arrays: &[Params],
        work: impl FnOnce(&mut WithState) -> Result<T>,
    ) -> Result<T> {
        unsafe extern "C" fn run(
            _: *mut sys::opt_optimizer,
            context: *mut c_void,
            _: *mut sys::opt_error,
        ) -> sys::opt_status {
            // SAFETY: `context` is the reference below, which outlives the call.
            unsafe { (*context.cast::<&mut dyn FnMut()>())() };
            sys::OPT_OK
        }

        let handle = self.handle;
        let (mut work, mut outcome) = (Some(work), None);
        // A panic may not unwind through the library.
        let mut guarded: &mut dyn FnMut() = &mut || {
            outcome = work
                .take()
                .map(|work| panic::catch_unwind(AssertUnwindSafe(|| work(&mut WithState(self)))));
        };
        let (list, count, context) = (arrays.as_ptr().cast(), arrays.len(), &raw mut guarded);
        call!(opt_with_state(
            handle,
            tensor,
            list,
            count,
            BUFFERS_SIZE,
            Some(run),
            context.cast()
        ))?;
        outcome.expect("the library calls back").unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

/// An optimizer during [`Optimizer::with_state`]. It has the methods that only read, and these.
#[derive(Debug)]
pub struct WithState<'a>(&'a mut Optimizer);

impl Deref for WithState<'_> {
    type Target = Optimizer;

    fn deref(&self) -> &Optimizer {
        self.0
    }
}

impl WithState<'_> {
    /// See [`Optimizer::write_state`].
    pub fn write_state<T: Element>(
        &mut self,
        tensor: usize,
        name: &str,
        values: &[T],
    ) -> Result<()> {
        self.0.write_state(tensor, name, values)
    }

    /// See [`Optimizer::reset`].
    pub fn reset(&mut self) -> Result<()> {
        self.0.reset()
    }

    /// See [`Optimizer::reset_tensor`].
    pub fn reset_tensor(&mut self, tensor: usize) -> Result<()> {
        self.0.reset_tensor(tensor)
    }

    /// See [`Optimizer::sync_params`].
    pub fn sync_params(&mut self, tensor: usize) -> Result<()> {
        self.0.sync_params(tensor)
    }

    /// See [`Optimizer::finish`].
    pub fn finish(&mut self) -> Result<()> {
        self.0.finish()
    }
}
