//! The memory that a rank sends from or receives in, which may be registered with NCCL.

use std::ffi::c_int;

use super::Communicator;
use super::api::Registration;
use crate::model::{Api, Buffers, VendorError};
use crate::sys::cuda::{Buffer, Region, Result};

/// `NCCL_WIN_COLL_SYMMETRIC`.
const SYMMETRIC_WINDOW: c_int = 1;

pub struct MessageBuffer {
    buffer: Buffer,
    kind: Buffers,
    /// On the heap, since NCCL writes a window's handle only when the group ends.
    registration: Box<Registration>,
}

impl MessageBuffer {
    /// Memory that is to be registered comes from NCCL, whose switches and windows accept no other.
    pub fn new(owner: &Communicator, bytes: u64, kind: Buffers) -> Result<Self> {
        let (api, context) = (&owner.nccl.api, owner.stream.context);
        let buffer = if kind == Buffers::Plain {
            Buffer::on_device(context, bytes)?
        } else {
            context.make_current()?;
            let mut address = 0;
            // SAFETY: the pointer is to a live integer. The memory stays allocated until `release` consumes the buffer.
            unsafe {
                api.check("ncclMemAlloc", present("ncclMemAlloc", api.ncclMemAlloc)?(&mut address, bytes as usize))?;
                Buffer::foreign(context, address, bytes)
            }
        };
        Ok(Self { buffer, kind, registration: Box::new(0) })
    }

    pub fn all(&self) -> Region<'_> {
        self.buffer.all()
    }

    /// Within a group, since the ranks register a window together. The buffer must outlive that group.
    pub fn register(&mut self, owner: &Communicator) -> Result<()> {
        let (api, all) = (&owner.nccl.api, self.buffer.all());
        let (comm, address, bytes, out) =
            (owner.handle, all.address, all.bytes() as usize, &raw mut *self.registration);
        owner.stream.context.make_current()?;
        // SAFETY: the range is the buffer's, and the pointer is to a live handle.
        unsafe {
            match self.kind {
                Buffers::Plain => Ok(()),
                Buffers::Registered => {
                    let name = "ncclCommRegister";
                    api.check(name, present(name, api.ncclCommRegister)?(comm, address, bytes, out))
                }
                Buffers::Symmetric => {
                    let name = "ncclCommWindowRegister";
                    let register = present(name, api.ncclCommWindowRegister)?;
                    api.check(name, register(comm, address, bytes, out, SYMMETRIC_WINDOW))
                }
            }
        }
    }

    /// No call that uses the buffer may still be running.
    pub fn release(self, owner: &Communicator) -> Result<()> {
        let api = &owner.nccl.api;
        let (name, deregister) = match self.kind {
            Buffers::Plain => return Ok(()),
            Buffers::Registered => ("ncclCommDeregister", api.ncclCommDeregister),
            Buffers::Symmetric => ("ncclCommWindowDeregister", api.ncclCommWindowDeregister),
        };
        owner.stream.context.make_current()?;
        // SAFETY: the handle and the memory came from the matching calls, and are consumed here.
        unsafe {
            api.check(name, present(name, deregister)?(owner.handle, *self.registration))?;
            api.check("ncclMemFree", present("ncclMemFree", api.ncclMemFree)?(self.buffer.all().address))
        }
    }
}

fn present<F>(name: &str, entry_point: Option<F>) -> Result<F> {
    let message = || "this release of NCCL does not have it".into();
    entry_point.ok_or_else(|| VendorError {
        api: Api::Nccl,
        call: name.into(),
        message: message(),
        ..VendorError::default()
    })
}
