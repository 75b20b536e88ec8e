//! The slices behind candle's tensors.

use std::ops::Range;

use candle_core::{CpuStorage, DType, Layout, Result, Storage, Var, bail};
use optstep::ElementType;

pub fn element_type(name: &str, var: &Var) -> Result<ElementType> {
    on_cpu(&var.storage_and_layout().0)?;
    Ok(match var.dtype() {
        DType::F32 => ElementType::F32,
        DType::F64 => ElementType::F64,
        DType::BF16 => ElementType::BF16,
        DType::F16 => ElementType::F16,
        other => bail!("'{name}' holds {other:?}, which optstep cannot train"),
    })
}

pub fn on_cpu(storage: &Storage) -> Result<&CpuStorage> {
    let Storage::Cpu(storage) = storage else { bail!("optstep runs on the CPU") };
    Ok(storage)
}

/// Where a contiguous tensor, as every variable is, lies in its storage.
pub fn range(layout: &Layout) -> Range<usize> {
    layout.start_offset()..layout.start_offset() + layout.shape().elem_count()
}

/// Evaluates `$body` with `$values` as the vector of a `CpuStorage`, whatever its type of float.
macro_rules! with_values {
    ($storage:expr, $values:ident => $body:expr) => {
        match $storage {
            CpuStorage::F32($values) => $body,
            CpuStorage::F64($values) => $body,
            CpuStorage::BF16($values) => $body,
            CpuStorage::F16($values) => $body,
            _ => bail!("optstep takes f32, f64, bf16 or f16"),
        }
    };
}
pub(crate) use with_values;
