//! NVML.

pub mod device;
pub mod fabric;
pub mod fields;
pub mod health;
pub mod position;
pub mod power;
pub mod system;

use std::ffi::{c_char, c_uint};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::ffi::{self, Code, Out, Status, code};
use crate::node::Node;
use crate::process::{Step, node};
use crate::spec::{Gpus, Kind, Stage};

const UNINITIALIZED: Code = code(1);
const INVALID_ARGUMENT: Code = code(2);
const NOT_SUPPORTED: Code = code(3);
const NOT_FOUND: Code = code(6);
const INSUFFICIENT_SIZE: Code = code(7);
const GPU_IS_LOST: Code = code(15);
const VERSION_MISMATCH: Code = code(18);
const WRONG_STRUCT_VERSION: Code = code(25);

/// `nvmlInit` calls that have not been shut down.
static USERS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Device(usize);

impl Device {
    const FIRST: usize = 0x4e56_0000;

    fn of(gpu: usize) -> Result<Self, Code> {
        let device = Self(Self::FIRST + gpu);
        device.open().map(|_| device)
    }

    /// The node, and the GPU's index in the whole machine.
    fn open(self) -> Result<(&'static Node, usize), Code> {
        let (node, gpu) = (initialized()?, self.0.wrapping_sub(Self::FIRST));
        require(gpu < node.gpus.len(), INVALID_ARGUMENT)?;
        Step::new(Stage::Nvml, Gpus::of([gpu])).take();
        require(!node.is_lost(gpu), GPU_IS_LOST)?;
        Ok((node, gpu))
    }

    fn node(self) -> Result<&'static Node, Code> {
        Ok(self.open()?.0)
    }
}

fn initialized() -> Result<&'static Node, Code> {
    require(USERS.load(SeqCst) > 0, UNINITIALIZED).map(|()| node())
}

fn require(condition: bool, otherwise: Code) -> Status {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn supported(condition: bool) -> Status {
    require(condition, NOT_SUPPORTED)
}

fn put<T>(out: Out<T>, value: T) -> Status {
    ffi::put(out, value, INVALID_ARGUMENT)
}

/// The version word that a caller puts first in a versioned struct.
const fn struct_version<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}

/// A caller's buffer for text.
#[repr(transparent)]
pub struct Text(*mut c_char);

impl Text {
    fn put(self, capacity: c_uint, text: &str) -> Status {
        require(!self.0.is_null(), INVALID_ARGUMENT)?;
        // SAFETY: only a C caller makes a `Text`, and it states the capacity.
        require(unsafe { ffi::write_text(self.0, capacity as usize, text) }, INSUFFICIENT_SIZE)
    }
}
