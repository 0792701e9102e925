//! The entry points of libibverbs and of mlx5's own library, and their two ways of reporting an error.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

use nix::errno::Errno;

use super::abi::{Context, Gid, Mr, PortAttr, Qp, QpAttr, QpInitAttr};
use crate::model::{Api, VendorError};
use crate::sys::dynamic::Dynamic;

pub type Result<T> = std::result::Result<T, VendorError>;

/// Declares a library's calls. The optional ones are missing from its older releases.
macro_rules! library {
    ($table:ident, $function:ident, $file:literal,
     { $($name:ident($($argument:ty),*) -> $result:ty;)* }
     optional { $($later:ident($($later_argument:ty),*) -> $later_result:ty;)* }) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
            $(pub $later: Option<unsafe extern "C" fn($($later_argument),*) -> $later_result>,)*
        }

        pub fn $function() -> Result<&'static $table> {
            static LOADED: OnceLock<Result<$table>> = OnceLock::new();
            let load = || {
                let library = Dynamic::open(Api::Verbs, $file.as_ref())?;
                // SAFETY: each field's type is the signature that the library's header gives the symbol.
                unsafe {
                    Ok($table {
                        $($name: library.symbol(stringify!($name))?,)*
                        $($later: library.symbol(stringify!($later)).ok(),)*
                    })
                }
            };
            LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
        }
    };
}

library! {
    Verbs, verbs, "libibverbs.so.1",
    {
        ibv_get_device_list(*mut c_int) -> *mut *mut c_void;
        ibv_free_device_list(*mut *mut c_void) -> ();
        ibv_get_device_name(*mut c_void) -> *const c_char;
        ibv_open_device(*mut c_void) -> *mut Context;
        ibv_close_device(*mut Context) -> c_int;
        ibv_query_port(*mut Context, u8, *mut PortAttr) -> c_int;
        ibv_query_gid(*mut Context, u8, c_int, *mut Gid) -> c_int;
        ibv_alloc_pd(*mut Context) -> *mut c_void;
        ibv_dealloc_pd(*mut c_void) -> c_int;
        ibv_reg_mr(*mut c_void, *mut c_void, usize, c_uint) -> *mut Mr;
        ibv_dereg_mr(*mut Mr) -> c_int;
        ibv_create_cq(*mut Context, c_int, *mut c_void, *mut c_void, c_int) -> *mut c_void;
        ibv_destroy_cq(*mut c_void) -> c_int;
        ibv_create_qp(*mut c_void, *mut QpInitAttr) -> *mut Qp;
        ibv_modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
        ibv_destroy_qp(*mut Qp) -> c_int;
        ibv_wc_status_str(c_uint) -> *const c_char;
    }
    optional {
        ibv_reg_mr_iova2(*mut c_void, *mut c_void, usize, u64, c_uint) -> *mut Mr;
        ibv_reg_dmabuf_mr(*mut c_void, u64, usize, u64, c_int, c_uint) -> *mut Mr;
    }
}

library! {
    Mlx5, mlx5, "libmlx5.so.1",
    {
        mlx5dv_is_supported(*mut c_void) -> bool;
        mlx5dv_get_data_direct_sysfs_path(*mut Context, *mut c_char, usize) -> c_int;
        mlx5dv_reg_dmabuf_mr(*mut c_void, u64, usize, u64, c_int, c_uint, c_int) -> *mut Mr;
    }
    optional {}
}

pub fn error(call: &str, errno: Errno) -> VendorError {
    let (code, message) = (Some(errno as i32), errno.desc().into());
    VendorError { api: Api::Verbs, call: call.into(), code, message, last_warning: None }
}

/// For a call that gives an object, or else null with `errno` set.
pub fn made<T>(call: &str, object: *mut T) -> Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| error(call, Errno::last()))
}

/// For a call that gives 0, or else an errno. Some give -1 and set `errno`.
pub fn done(call: &str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(error(call, Errno::last())),
        _ => Err(error(call, Errno::from_raw(code.abs()))),
    }
}
