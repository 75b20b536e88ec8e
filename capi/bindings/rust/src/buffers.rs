//! Borrowed slices in the form of `opt_buffers`, so that a list of them goes to C as it is.

use std::marker::PhantomData;
use std::ptr;

use crate::{StateBuffer, sys};

/// The type of a tensor's parameters or gradients.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
#[repr(i32)]
pub enum ElementType {
    /// `f32`
    #[default]
    F32 = sys::OPT_F32,
    /// `f64`, which goes with `f64` alone.
    F64 = sys::OPT_F64,
    /// `half::bf16`, with the feature `half`.
    BF16 = sys::OPT_BF16,
    /// `half::f16`, with the feature `half`.
    F16 = sys::OPT_F16,
}

impl ElementType {
    pub(crate) fn from_raw(raw: sys::opt_type) -> Self {
        let known = [Self::F32, Self::F64, Self::BF16, Self::F16];
        known.into_iter().find(|&known| known as sys::opt_type == raw).expect("a type of opt.h")
    }
}

mod private {
    pub trait Sealed {}
}

/// A number that the library reads and writes. The trait is sealed, since a wrong `TYPE` would
/// let the library run past the end of a slice.
pub trait Element: Copy + private::Sealed {
    /// The library's name for this type.
    const TYPE: ElementType;
}

macro_rules! element {
    ($type:ty, $name:ident) => {
        impl private::Sealed for $type {}
        impl Element for $type {
            const TYPE: ElementType = ElementType::$name;
        }
    };
}
element!(f32, F32);
element!(f64, F64);
#[cfg(feature = "half")]
element!(half::bf16, BF16);
#[cfg(feature = "half")]
element!(half::f16, F16);

pub(crate) const BUFFERS_SIZE: usize = size_of::<sys::opt_buffers>();

/// One tensor's gradient.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Grads<'a>(pub(crate) sys::opt_buffers, PhantomData<&'a ()>);

impl<'a> Grads<'a> {
    /// No gradient.
    pub const NONE: Self = Self(
        sys::opt_buffers {
            params: ptr::null_mut(),
            param_count: 0,
            grads: ptr::null(),
            grad_count: 0,
            param_type: sys::OPT_F32,
            grad_type: sys::OPT_F32,
            rows: ptr::null(),
            row_count: 0,
            state: ptr::null(),
            state_count: 0,
            group_state: ptr::null(),
            group_state_count: 0,
            flags: 0,
        },
        PhantomData,
    );

    /// A gradient for every element.
    pub fn dense<G: Element>(values: &'a [G]) -> Self {
        let mut grads = Self::NONE;
        grads.0.grads = values.as_ptr().cast();
        grads.0.grad_count = values.len();
        grads.0.grad_type = G::TYPE as _;
        grads
    }

    /// A gradient for these rows alone, which `values` holds one after another. Duplicates are
    /// summed. The tensor needs [`max_sparse_rows`](crate::Tensor::max_sparse_rows).
    pub fn sparse<G: Element>(rows: &'a [i64], values: &'a [G]) -> Self {
        let mut grads = Self::dense(values);
        grads.0.rows = rows.as_ptr();
        grads.0.row_count = rows.len();
        grads
    }

    /// A gradient for these rows alone, read from `values`, which has the tensor's full size. A
    /// row that is listed twice counts once.
    pub fn selected<G: Element>(rows: &'a [i64], values: &'a [G]) -> Self {
        let mut grads = Self::sparse(rows, values);
        grads.0.flags = sys::OPT_GRADS_FULL_SIZE.into();
        grads
    }

    fn beside<P: Element>(self, params: *mut [P]) -> sys::opt_buffers {
        sys::opt_buffers {
            params: params.cast(),
            param_count: params.len(),
            param_type: P::TYPE as _,
            ..self.0
        }
    }
}

/// One tensor's parameters, to be read.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Params<'a>(pub(crate) sys::opt_buffers, PhantomData<&'a ()>);

impl<'a> Params<'a> {
    /// No parameters, for an entry that carries only state.
    pub const NONE: Self = Self(Grads::NONE.0, PhantomData);

    /// Borrows `params`, which the library only reads.
    pub fn new<P: Element>(params: &'a [P]) -> Self {
        Self(Grads::NONE.beside(ptr::from_ref(params).cast_mut()), PhantomData)
    }
}

/// One tensor's parameters, to be updated or loaded, and its gradient.
///
/// The borrow checker refuses tied weights as two tensors. Describe them once, and sum their
/// gradients:
///
/// ```compile_fail,E0499
/// # use optstep::Buffers;
/// let mut tied = [1.0_f32];
/// let buffers = [Buffers::new(&mut tied, &[1.0_f32]), Buffers::new(&mut tied, &[2.0_f32])];
/// ```
#[derive(Debug)]
#[repr(transparent)]
pub struct Buffers<'a>(pub(crate) sys::opt_buffers, PhantomData<&'a mut ()>);

impl<'a> Buffers<'a> {
    /// No parameters, for a tensor that stands still or an entry that carries only state.
    pub const NONE: Self = Self(Grads::NONE.0, PhantomData);

    /// Parameters with a dense gradient.
    pub fn new<P: Element, G: Element>(params: &'a mut [P], grads: &'a [G]) -> Self {
        Self::with_grads(params, Grads::dense(grads))
    }

    /// Parameters with a gradient of any kind.
    pub fn with_grads<P: Element>(params: &'a mut [P], grads: Grads<'a>) -> Self {
        Self(grads.beside(params), PhantomData)
    }

    /// Parameters alone: to stand still, to take the accumulated gradient, or to be loaded.
    pub fn params<P: Element>(params: &'a mut [P]) -> Self {
        Self::with_grads(params, Grads::NONE)
    }
}

/// The library tells an absent list by its NULL.
fn raw_list(arrays: &[StateBuffer]) -> (*const sys::opt_state_buffer, usize) {
    (if arrays.is_empty() { ptr::null() } else { arrays.as_ptr().cast() }, arrays.len())
}

macro_rules! carries_state {
    ($($entry:ident),*) => {$(
        impl<'a> $entry<'a> {
            /// Adds the tensor's state, for an optimizer with `external_state`.
            #[must_use]
            pub fn state(mut self, arrays: &'a [StateBuffer]) -> Self {
                (self.0.state, self.0.state_count) = raw_list(arrays);
                self
            }

            /// Adds the state of the tensor's group, which one of the group's entries must carry.
            #[must_use]
            pub fn group_state(mut self, arrays: &'a [StateBuffer]) -> Self {
                (self.0.group_state, self.0.group_state_count) = raw_list(arrays);
                self
            }
        }
    )*};
}
carries_state!(Grads, Params, Buffers);
