//! What the C interfaces have in common.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::num::NonZeroI32;

pub type Code = NonZeroI32;

/// Has the ABI of a C `int` that is 0 on success.
pub type Status = Result<(), Code>;

/// A pointer to a result, which may be null.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub const fn code(number: i32) -> Code {
    NonZeroI32::new(number).expect("0 is success")
}

pub fn put<T>(out: Out<T>, value: T, if_null: Code) -> Status {
    out.ok_or(if_null)?.write(value);
    Ok(())
}

/// `text` in a NUL-terminated array, cut to fit.
pub fn c_array<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    for (slot, byte) in array[..N - 1].iter_mut().zip(text.bytes()) {
        *slot = byte as c_char;
    }
    array
}

/// Writes as much of `text` as fits, and says whether all of it did.
pub unsafe fn write_text(buffer: *mut c_char, capacity: usize, text: &str) -> bool {
    if buffer.is_null() || capacity == 0 {
        return false;
    }
    let length = text.len().min(capacity - 1);
    // SAFETY: the caller's buffer holds `capacity` bytes.
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    length == text.len()
}

pub unsafe fn read_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's string is null or NUL-terminated.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
