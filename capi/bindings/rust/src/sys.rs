//! The declarations of `opt.h`, which documents them. `tests/header.rs` holds the two equal.

#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{c_char, c_void};

pub const OPT_VERSION_MAJOR: u32 = 1;
pub const OPT_VERSION_MINOR: u32 = 1;
pub const OPT_VERSION_PATCH: u32 = 0;

pub const OPT_ALL_TENSORS: usize = usize::MAX;
pub const OPT_FOREVER: u64 = u64::MAX;

pub type opt_status = i32;
pub const OPT_OK: opt_status = 0;
pub const OPT_ERR_ARGUMENT: opt_status = 1;
pub const OPT_ERR_NAME: opt_status = 2;
pub const OPT_ERR_VALUE: opt_status = 3;
pub const OPT_ERR_NONFINITE: opt_status = 4;
pub const OPT_ERR_MEMORY: opt_status = 5;
pub const OPT_ERR_SEQUENCE: opt_status = 6;
pub const OPT_ERR_UNSUPPORTED: opt_status = 7;
pub const OPT_ERR_IO: opt_status = 8;
pub const OPT_ERR_CORRUPT: opt_status = 9;
pub const OPT_ERR_VERSION: opt_status = 10;
pub const OPT_ERR_MISMATCH: opt_status = 11;
pub const OPT_ERR_INTERNAL: opt_status = 12;

pub const OPT_OPTION_INTEGER: u32 = 1;
pub const OPT_OPTION_CREATION_ONLY: u32 = 2;
pub const OPT_OPTION_READ_ONLY: u32 = 4;
pub const OPT_OPTION_SCHEDULABLE: u32 = 8;

pub type opt_type = i32;
pub const OPT_F32: opt_type = 0;
pub const OPT_F64: opt_type = 1;
pub const OPT_BF16: opt_type = 2;
pub const OPT_F16: opt_type = 3;
pub const OPT_OPAQUE: opt_type = 4;

pub type opt_layout = i32;
pub const OPT_ROW_MAJOR: opt_layout = 0;
pub const OPT_COLUMN_MAJOR: opt_layout = 1;

pub const OPT_LOAD_STATE_ONLY: u32 = 1;
pub const OPT_LOAD_MATCHING: u32 = 2;
pub const OPT_LOAD_HANDLE_ONLY: u32 = 4;

pub const OPT_GRADS_FULL_SIZE: u32 = 1;
pub const OPT_STATE_LIKE_PARAMS: u32 = 1;

pub type opt_owner = i32;
pub const OPT_OF_TENSOR: opt_owner = 0;
pub const OPT_OF_GROUP: opt_owner = 1;

pub type opt_task = Option<unsafe extern "C" fn(data: *mut c_void, index: usize)>;
pub type opt_parallel_for = Option<
    unsafe extern "C" fn(context: *mut c_void, tasks: usize, task: opt_task, data: *mut c_void),
>;
pub type opt_callback = Option<
    unsafe extern "C" fn(
        opt: *mut opt_optimizer,
        context: *mut c_void,
        error: *mut opt_error,
    ) -> opt_status,
>;

#[repr(C)]
pub struct opt_optimizer {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct opt_builder {
    _opaque: [u8; 0],
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_error {
    pub message: [c_char; 256],
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_option {
    pub name: *const c_char,
    pub value: f64,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_rule_info {
    pub name: *const c_char,
    pub help: *const c_char,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_option_info {
    pub name: *const c_char,
    pub help: *const c_char,
    pub accepted: *const c_char,
    pub default_value: f64,
    pub min: f64,
    pub max: f64,
    pub flags: u32,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_tensor {
    pub name: *const c_char,
    pub group: *const c_char,
    pub shape: *const usize,
    pub rank: usize,
    pub param_type: opt_type,
    pub grad_type: opt_type,
    pub layout: opt_layout,
    pub max_sparse_rows: usize,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_state_buffer {
    pub data: *mut c_void,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_buffers {
    pub params: *mut c_void,
    pub param_count: usize,
    pub grads: *const c_void,
    pub grad_count: usize,
    pub param_type: opt_type,
    pub grad_type: opt_type,
    pub rows: *const i64,
    pub row_count: usize,
    pub state: *const opt_state_buffer,
    pub state_count: usize,
    pub group_state: *const opt_state_buffer,
    pub group_state_count: usize,
    pub flags: u64,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_state_info {
    pub name: *const c_char,
    pub r#type: opt_type,
    pub flags: u32,
    pub rank: usize,
    pub shape: [usize; 9],
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct opt_segment {
    pub curve: *const c_char,
    pub steps: u64,
    pub from: f64,
    pub to: f64,
    pub power: f64,
    pub factor: f64,
    pub period: u64,
    pub restarts: u64,
    pub growth: u64,
}

unsafe extern "C" {
    pub fn opt_version() -> *const c_char;
    pub fn opt_status_string(status: opt_status) -> *const c_char;
    pub fn opt_create(
        rule: *const c_char,
        n: usize,
        options: *const opt_option,
        option_count: usize,
        out: *mut *mut opt_optimizer,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_step(
        opt: *mut opt_optimizer,
        params: *mut f32,
        grads: *const f32,
        n: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_set(
        opt: *mut opt_optimizer,
        name: *const c_char,
        value: f64,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_get(
        opt: *const opt_optimizer,
        name: *const c_char,
        value: *mut f64,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_eval_params(
        opt: *const opt_optimizer,
        params: *const f32,
        out: *mut f32,
        n: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_save(
        opt: *const opt_optimizer,
        path: *const c_char,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_load(
        opt: *mut opt_optimizer,
        path: *const c_char,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_reset(opt: *mut opt_optimizer, error: *mut opt_error) -> opt_status;
    pub fn opt_isa(opt: *const opt_optimizer) -> *const c_char;
    pub fn opt_destroy(opt: *mut opt_optimizer);
    pub fn opt_rule_at(index: usize) -> *const opt_rule_info;
    pub fn opt_option_at(rule: *const c_char, index: usize) -> *const opt_option_info;
    pub fn opt_builder_create(out: *mut *mut opt_builder, error: *mut opt_error) -> opt_status;
    pub fn opt_builder_add_group(
        builder: *mut opt_builder,
        name: *const c_char,
        rule: *const c_char,
        options: *const opt_option,
        option_count: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_builder_add_tensor(
        builder: *mut opt_builder,
        tensor: *const opt_tensor,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_builder_build(
        builder: *const opt_builder,
        options: *const opt_option,
        option_count: usize,
        out: *mut *mut opt_optimizer,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_builder_destroy(builder: *mut opt_builder);
    pub fn opt_find_tensor(
        opt: *const opt_optimizer,
        name: *const c_char,
        tensor: *mut usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_group_set(
        opt: *mut opt_optimizer,
        group: *const c_char,
        name: *const c_char,
        value: f64,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_group_get(
        opt: *const opt_optimizer,
        group: *const c_char,
        name: *const c_char,
        value: *mut f64,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_step_tensors(
        opt: *mut opt_optimizer,
        buffers: *const opt_buffers,
        count: usize,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_measure(
        opt: *mut opt_optimizer,
        tensor: usize,
        buffers: *const opt_buffers,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_update(
        opt: *mut opt_optimizer,
        tensor: usize,
        buffers: *const opt_buffers,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_finish(opt: *mut opt_optimizer, error: *mut opt_error) -> opt_status;
    pub fn opt_accumulate(
        opt: *mut opt_optimizer,
        buffers: *const opt_buffers,
        count: usize,
        struct_size: usize,
        weight: f64,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_discard(opt: *mut opt_optimizer, error: *mut opt_error) -> opt_status;
    pub fn opt_eval_tensor(
        opt: *const opt_optimizer,
        tensor: usize,
        params: *const c_void,
        out: *mut c_void,
        r#type: opt_type,
        n: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_set_schedule(
        opt: *mut opt_optimizer,
        group: *const c_char,
        name: *const c_char,
        segments: *const opt_segment,
        count: usize,
        struct_size: usize,
        start: i64,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_get_scheduled(
        opt: *const opt_optimizer,
        group: *const c_char,
        name: *const c_char,
        value: *mut f64,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_set_step(opt: *mut opt_optimizer, step: u64, error: *mut opt_error) -> opt_status;
    pub fn opt_state_at(
        opt: *const opt_optimizer,
        tensor: usize,
        index: usize,
        name: *mut *const c_char,
        count: *mut usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_read_state(
        opt: *const opt_optimizer,
        tensor: usize,
        name: *const c_char,
        out: *mut c_void,
        r#type: opt_type,
        n: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_write_state(
        opt: *mut opt_optimizer,
        tensor: usize,
        name: *const c_char,
        values: *const c_void,
        r#type: opt_type,
        n: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_reset_tensor(
        opt: *mut opt_optimizer,
        tensor: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_sync_params(
        opt: *mut opt_optimizer,
        tensor: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_set_parallel_for(
        opt: *mut opt_optimizer,
        run: opt_parallel_for,
        context: *mut c_void,
        threads: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_builder_read_file(
        builder: *mut opt_builder,
        path: *const c_char,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_builder_read_memory(
        builder: *mut opt_builder,
        data: *const c_void,
        length: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_builder_tensor_at(
        builder: *const opt_builder,
        index: usize,
        tensor: *mut opt_tensor,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_state_layout(
        opt: *const opt_optimizer,
        tensor: usize,
        owner: opt_owner,
        index: usize,
        info: *mut opt_state_info,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_init_state(
        opt: *const opt_optimizer,
        tensor: usize,
        buffers: *const opt_buffers,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_with_state(
        opt: *mut opt_optimizer,
        tensor: usize,
        buffers: *const opt_buffers,
        count: usize,
        struct_size: usize,
        call: opt_callback,
        context: *mut c_void,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_add_group(
        opt: *mut opt_optimizer,
        name: *const c_char,
        rule: *const c_char,
        options: *const opt_option,
        option_count: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_add_tensors(
        opt: *mut opt_optimizer,
        tensors: *const opt_tensor,
        count: usize,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_remove_tensors(
        opt: *mut opt_optimizer,
        tensors: *const usize,
        count: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_remove_group(
        opt: *mut opt_optimizer,
        name: *const c_char,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_remap_rows(
        opt: *mut opt_optimizer,
        tensor: usize,
        sources: *const i64,
        row_count: usize,
        before: *const opt_buffers,
        after: *const opt_buffers,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_set_note(
        opt: *mut opt_optimizer,
        key: *const c_char,
        value: *const c_char,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_get_note(
        opt: *const opt_optimizer,
        key: *const c_char,
        out: *mut c_char,
        capacity: usize,
        length: *mut usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_save_file(
        opt: *const opt_optimizer,
        path: *const c_char,
        buffers: *const opt_buffers,
        count: usize,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_save_memory(
        opt: *const opt_optimizer,
        out: *mut c_void,
        capacity: usize,
        length: *mut usize,
        buffers: *const opt_buffers,
        count: usize,
        struct_size: usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_load_file(
        opt: *mut opt_optimizer,
        path: *const c_char,
        flags: u32,
        buffers: *const opt_buffers,
        count: usize,
        struct_size: usize,
        loaded: *mut usize,
        error: *mut opt_error,
    ) -> opt_status;
    pub fn opt_load_memory(
        opt: *mut opt_optimizer,
        data: *const c_void,
        length: usize,
        flags: u32,
        buffers: *const opt_buffers,
        count: usize,
        struct_size: usize,
        loaded: *mut usize,
        error: *mut opt_error,
    ) -> opt_status;
}
