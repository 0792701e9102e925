//! libpmix, through which Open MPI's launcher tells its tasks about each other.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};

/// `pmix_proc_t`.
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// The start of a `pmix_value_t` that holds a string.
#[repr(C)]
struct Value {
    kind: u16,
    string: *const c_char,
}

const STRING: u16 = 3;

type Init = unsafe extern "C" fn(*mut Process, *const c_void, usize) -> c_int;
type Get = unsafe extern "C" fn(*const Process, *const c_char, *const c_void, usize, *mut *mut Value) -> c_int;
type Finalize = unsafe extern "C" fn(*const c_void, usize) -> c_int;

pub fn host_of_rank_zero() -> Result<String> {
    let (mut process, mut value) = (Process { namespace: [0; 256], rank: 0 }, null_mut::<Value>());
    // SAFETY: the types are those of pmix.h, the library is never unloaded, and a value is read only after a success.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new("libpmix.so.2")?));
        let (init, get) = (*library.get::<Init>("PMIx_Init")?, *library.get::<Get>("PMIx_Get")?);
        let finalize = *library.get::<Finalize>("PMIx_Finalize")?;
        let code = init(&mut process, null(), 0);
        ensure!(code == 0, "PMIx_Init returned {code}");
        let code = get(&Process { rank: 0, ..process }, c"pmix.hname".as_ptr(), null(), 0, &mut value);
        let text = value.as_ref().filter(|value| code == 0 && value.kind == STRING && !value.string.is_null());
        let host = text.map(|value| CStr::from_ptr(value.string).to_string_lossy().into_owned());
        // Without this, the launcher takes the task's end for a failure.
        finalize(null(), 0);
        host.ok_or_else(|| anyhow::anyhow!("PMIx_Get returned {code}"))
    }
}
