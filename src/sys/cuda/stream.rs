//! Streams, events and copy-engine transfers.

use cudarc::driver::sys::{CUevent, CUstream, CUstream_flags};

use super::api::{Result, call};
use super::{Context, Region};

const NOT_READY: i32 = 600;

#[derive(Debug, Clone, Copy)]
pub struct Stream {
    pub(in crate::sys) context: Context,
    pub(in crate::sys) handle: CUstream,
}

#[derive(Debug, Clone, Copy)]
pub struct Event {
    context: Context,
    handle: CUevent,
}

impl Stream {
    pub fn new(context: Context) -> Result<Self> {
        context.make_current()?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the pointer is to a live handle. The stream is never destroyed.
        unsafe { call!(cuStreamCreate(&mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self { context, handle })
    }

    /// Its blocks go before those that other streams have waiting.
    pub fn urgent(context: Context) -> Result<Self> {
        context.make_current()?;
        let (mut handle, flags) = (std::ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a live handle. The stream is never destroyed.
        unsafe { call!(cuStreamCreateWithPriority(&mut handle, flags, -1)) }?;
        Ok(Self { context, handle })
    }

    /// Between the host and this stream's GPU, or within that GPU.
    pub fn copy(self, to: Region, from: Region) -> Result<()> {
        let to = to.part(0, from.bytes());
        self.context.make_current()?;
        // SAFETY: both regions hold this many bytes.
        unsafe { call!(cuMemcpyAsync(to.address, from.address, from.bytes() as usize, self.handle)) }
    }

    /// Between two GPUs. Without peer access the driver stages it through the host.
    pub fn copy_between_gpus(self, to: Region, from: Region) -> Result<()> {
        let to = to.part(0, from.bytes());
        self.context.make_current()?;
        // SAFETY: both regions hold this many bytes, in the contexts that they name.
        unsafe {
            call!(cuMemcpyPeerAsync(
                to.address,
                to.context.0,
                from.address,
                from.context.0,
                from.bytes() as usize,
                self.handle
            ))
        }
    }

    pub fn set(self, region: Region, byte: u8) -> Result<()> {
        self.context.make_current()?;
        // SAFETY: the region holds this many bytes.
        unsafe { call!(cuMemsetD8Async(region.address, byte, region.bytes() as usize, self.handle)) }
    }

    pub fn record(self, event: Event) -> Result<()> {
        self.context.make_current()?;
        // SAFETY: both handles are valid for the life of the process.
        unsafe { call!(cuEventRecord(event.handle, self.handle)) }
    }

    /// The event may belong to another GPU.
    pub fn wait_for(self, event: Event) -> Result<()> {
        self.context.make_current()?;
        // SAFETY: both handles are valid for the life of the process.
        unsafe { call!(cuStreamWaitEvent(self.handle, event.handle, 0)) }
    }

    pub fn synchronize(self) -> Result<()> {
        self.context.make_current()?;
        // SAFETY: the handle is valid for the life of the process.
        unsafe { call!(cuStreamSynchronize(self.handle)) }
    }

    pub fn is_idle(self) -> Result<bool> {
        self.context.make_current()?;
        // SAFETY: the handle is valid for the life of the process.
        is_ready(unsafe { call!(cuStreamQuery(self.handle)) })
    }
}

fn is_ready(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(error) if error.code == Some(NOT_READY) => Ok(false),
        other => other.map(|()| true),
    }
}

impl Event {
    pub fn new(context: Context) -> Result<Self> {
        context.make_current()?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the pointer is to a live handle. The event is never destroyed.
        unsafe { call!(cuEventCreate(&mut handle, 0)) }?;
        Ok(Self { context, handle })
    }

    pub fn is_reached(self) -> Result<bool> {
        self.context.make_current()?;
        // SAFETY: the handle is valid for the life of the process.
        is_ready(unsafe { call!(cuEventQuery(self.handle)) })
    }

    pub fn synchronize(self) -> Result<()> {
        self.context.make_current()?;
        // SAFETY: the handle is valid for the life of the process.
        unsafe { call!(cuEventSynchronize(self.handle)) }
    }

    pub fn seconds_since(self, start: Event) -> Result<f64> {
        self.context.make_current()?;
        let mut milliseconds = 0.0;
        // SAFETY: the pointer is to a live float, and the handles are valid for the life of the process.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, start.handle, self.handle)) }?;
        // Never zero, which would make a rate infinite. Events resolve about half a microsecond.
        Ok((f64::from(milliseconds) / 1e3).max(1e-7))
    }
}
