use std::ffi::{CStr, CString};
use std::path::Path;
use std::{mem, ptr, slice};

use crate::checkpoint::c_path;
use crate::error::call;
use crate::strings::{Nullable, Options};
use crate::{Element, ElementType, Error, Optimizer, Result, sys};

/// The order of a tensor's elements in memory.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[repr(i32)]
pub enum Layout {
    /// The last index varies fastest, as in candle and ndarray.
    #[default]
    RowMajor = sys::OPT_ROW_MAJOR,
    /// The first index varies fastest, as in nalgebra.
    ColumnMajor = sys::OPT_COLUMN_MAJOR,
}

/// The description of a tensor.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Tensor<'a> {
    /// Unique; checkpoints match by it.
    pub name: &'a str,
    /// A group already added, or `None` for the one added last.
    pub group: Option<&'a str>,
    /// Up to 8 extents.
    pub shape: &'a [usize],
    /// The type of the parameters.
    pub param_type: ElementType,
    /// The type of the gradient.
    pub grad_type: ElementType,
    /// The order of the elements.
    pub layout: Layout,
    /// The most row indices that a step may bring; 0 if the gradient is dense.
    pub max_sparse_rows: usize,
}

impl<'a> Tensor<'a> {
    /// A dense, row-major tensor in the group added last, with parameters and gradients of `T`.
    pub fn new<T: Element>(name: &'a str, shape: &'a [usize]) -> Self {
        Self { name, shape, param_type: T::TYPE, grad_type: T::TYPE, ..Self::default() }
    }

    /// # Safety
    /// The library filled `raw`, and what it points to lives for `'a`.
    unsafe fn from_raw(raw: &sys::opt_tensor) -> Result<Self> {
        let text = |pointer| {
            // SAFETY: the caller's promise.
            let text = unsafe { CStr::from_ptr(pointer) };
            text.to_str().map_err(|_| Error::argument(format!("{text:?} is not UTF-8")))
        };
        let is_row_major = raw.layout == sys::OPT_ROW_MAJOR;
        Ok(Self {
            name: text(raw.name)?,
            group: Some(text(raw.group)?),
            shape: match raw.rank {
                0 => &[],
                // SAFETY: the caller's promise.
                rank => unsafe { slice::from_raw_parts(raw.shape, rank) },
            },
            param_type: ElementType::from_raw(raw.param_type),
            grad_type: ElementType::from_raw(raw.grad_type),
            layout: if is_row_major { Layout::RowMajor } else { Layout::ColumnMajor },
            max_sparse_rows: raw.max_sparse_rows,
        })
    }
}

pub(crate) const TENSOR_SIZE: usize = size_of::<sys::opt_tensor>();

/// A description, with its names as C strings.
pub(crate) struct RawTensor<'a> {
    tensor: Tensor<'a>,
    name: CString,
    group: Nullable,
}

impl<'a> RawTensor<'a> {
    pub(crate) fn new(tensor: &Tensor<'a>) -> Result<Self> {
        let (name, group) = (CString::new(tensor.name)?, Nullable::new(tensor.group)?);
        Ok(Self { tensor: *tensor, name, group })
    }

    /// The result points into `self`.
    pub(crate) fn get(&self) -> sys::opt_tensor {
        sys::opt_tensor {
            name: self.name.as_ptr(),
            group: self.group.as_ptr(),
            shape: self.tensor.shape.as_ptr(),
            rank: self.tensor.shape.len(),
            param_type: self.tensor.param_type as _,
            grad_type: self.tensor.grad_type as _,
            layout: self.tensor.layout as _,
            max_sparse_rows: self.tensor.max_sparse_rows,
        }
    }
}

/// Describes a model as named tensors, in groups that each have a rule and options.
///
/// ```
/// use optstep::{Buffers, Builder, Tensor};
///
/// let mut optimizer = Builder::new()?
///     .add_group("decayed", "adamw", &[("weight_decay", 0.1)])?
///     .add_tensor(Tensor::new::<f64>("weight", &[2, 3]))?
///     .add_group("plain", "sgd", &[("lr", 0.5)])?
///     .add_tensor(Tensor::new::<f64>("bias", &[2]))?
///     .build(&[("clip_norm", 10.0)])?;
///
/// let (mut weight, mut bias) = ([1.0; 6], [1.0; 2]);
/// optimizer.step_tensors(&mut [
///     Buffers::new(&mut weight, &[1.0; 6]),
///     Buffers::new(&mut bias, &[1.0; 2]),
/// ])?;
/// assert_eq!(bias, [0.5; 2]);
/// # optstep::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Builder {
    raw: *mut sys::opt_builder,
}

// SAFETY: a builder is tied to no thread, and this is its only owner.
unsafe impl Send for Builder {}

impl Builder {
    /// An empty description.
    pub fn new() -> Result<Self> {
        let mut builder = ptr::null_mut();
        call!(opt_builder_create(&mut builder))?;
        Ok(Self { raw: builder })
    }

    /// Adds a group with a unique name.
    pub fn add_group(
        &mut self,
        name: &str,
        rule: &str,
        options: &[(&str, f64)],
    ) -> Result<&mut Self> {
        let (name, rule) = (CString::new(name)?, CString::new(rule)?);
        let (list, count) = (Options::new(options)?, options.len());
        call!(opt_builder_add_group(self.raw, name.as_ptr(), rule.as_ptr(), list.as_ptr(), count))?;
        Ok(self)
    }

    /// Adds a tensor. Tensors are numbered from 0 in the order added.
    pub fn add_tensor(&mut self, tensor: Tensor) -> Result<&mut Self> {
        let raw = RawTensor::new(&tensor)?;
        call!(opt_builder_add_tensor(self.raw, &raw.get(), TENSOR_SIZE))?;
        Ok(self)
    }

    /// Adds the groups and tensors that a checkpoint describes. Build, and then
    /// [`load`](Optimizer::load), to resume a model whose shapes the program does not know.
    pub fn read_file(&mut self, path: impl AsRef<Path>) -> Result<&mut Self> {
        let path = c_path(path.as_ref())?;
        call!(opt_builder_read_file(self.raw, path.as_ptr()))?;
        Ok(self)
    }

    /// [`read_file`](Self::read_file) from memory.
    pub fn read_bytes(&mut self, bytes: &[u8]) -> Result<&mut Self> {
        call!(opt_builder_read_memory(self.raw, bytes.as_ptr().cast(), bytes.len()))?;
        Ok(self)
    }

    /// The tensors so far, in their order.
    pub fn tensors(&self) -> Result<Vec<Tensor<'_>>> {
        let mut tensors = Vec::new();
        loop {
            // SAFETY: the fields are integers and pointers.
            let mut raw: sys::opt_tensor = unsafe { mem::zeroed() };
            call!(opt_builder_tensor_at(self.raw, tensors.len(), &mut raw, TENSOR_SIZE))?;
            if raw.name.is_null() {
                return Ok(tensors);
            }
            // SAFETY: the pointers are good until the builder changes, which the borrow prevents.
            tensors.push(unsafe { Tensor::from_raw(&raw) }?);
        }
    }

    /// Creates an optimizer with these [options of the handle](crate::handle_options).
    pub fn build(&self, options: &[(&str, f64)]) -> Result<Optimizer> {
        let (list, count) = (Options::new(options)?, options.len());
        let mut handle = ptr::null_mut();
        call!(opt_builder_build(self.raw, list.as_ptr(), count, &mut handle))?;
        Ok(Optimizer { handle })
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        // SAFETY: this is the builder's only owner.
        unsafe { sys::opt_builder_destroy(self.raw) }
    }
}
