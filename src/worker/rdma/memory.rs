//! An adapter's registered buffer, on the host or on a GPU, and how it is filled and checked.

use std::rc::Rc;

use super::adapter::Adapter;
use super::pattern::Pattern;
use super::{Work, announce};
use crate::model::{Call, Corruption, Phase, RdmaJob, Registration, VendorError};
use crate::sys::cuda::{Buffer, MismatchCounter, Stream};
use crate::sys::verbs::{HostMemory, MemoryRegion, Result};
use crate::worker::channel::Channel;
use crate::worker::driver::OpenGpu;
use crate::worker::numa;
use crate::worker::protocol::Event;

/// What one sample moves. At 400 Gb/s it takes 170 us, of which starting and ending cost about 3%.
pub const AREA_BYTES: u64 = RdmaJob::SAMPLE_BYTES;
const BUFFER_BYTES: u64 = 3 * AREA_BYTES;

/// The three parts of a buffer. Data goes from one end's first to the other end's second, and back to the third.
#[derive(Clone, Copy)]
pub enum Area {
    Source,
    Written,
    ReadBack,
}

impl Area {
    pub fn offset(self) -> u64 {
        self as u64 * AREA_BYTES
    }
}

enum Place {
    Host(Rc<HostMemory>),
    Gpu { buffer: Rc<Buffer>, gpu: OpenGpu, stream: Stream, mismatches: MismatchCounter },
}

pub struct Memory {
    pub region: MemoryRegion,
    pub registration: Option<Registration>,
    pub numa_refused: bool,
    place: Place,
}

impl Memory {
    pub fn on_host(adapter: &Adapter, Work { job, channel }: Work) -> Result<Self> {
        announce(channel, "ibv_reg_mr", Phase::Startup, &adapter.options.port);
        let (pages, placed) =
            numa::on_node(adapter.options.numa_node.as_ref(), || HostMemory::new(BUFFER_BYTES as usize));
        let pages = Rc::new(pages?);
        let region = MemoryRegion::on_host(&adapter.device, &pages, job.options.relaxed_ordering)?;
        Ok(Self { region, registration: None, numa_refused: !placed, place: Place::Host(pages) })
    }

    /// Like NCCL, it tries dma-buf and then peermem.
    pub fn on_gpu(adapter: &Adapter, gpu: OpenGpu, Work { job, channel }: Work) -> Result<Self> {
        channel.announce("cuMemAlloc", Phase::Startup, &[gpu.index]);
        gpu.context.wait_for_cleared_memory()?;
        let buffer = Rc::new(Buffer::on_device(gpu.context, BUFFER_BYTES)?);
        let (stream, mismatches) = (Stream::new(gpu.context)?, MismatchCounter::new(gpu.context)?);
        let (name, nics) = ("the registration of GPU memory".into(), vec![adapter.options.port.name.clone()]);
        channel.send(&Event::Call(Call {
            name,
            phase: Phase::Startup,
            gpus: vec![gpu.index],
            nics,
            ..Call::default()
        }));
        let (device, relaxed, direct) = (&adapter.device, job.options.relaxed_ordering, adapter.data_direct.is_some());
        let by_dma_buf = || MemoryRegion::by_dma_buf(device, &buffer, buffer.export(direct)?, relaxed, direct);
        let (region, how) = match job.options.dma_buf.then(by_dma_buf) {
            Some(Ok(region)) => (region, if direct { Registration::DataDirect } else { Registration::DmaBuf }),
            refused => {
                let with_both = |error: VendorError| match refused.and_then(Result::err) {
                    Some(first) => VendorError { message: format!("{}; before that, {first}", error.message), ..error },
                    None => error,
                };
                (MemoryRegion::by_peermem(device, &buffer, relaxed).map_err(with_both)?, Registration::Peermem)
            }
        };
        let place = Place::Gpu { buffer, gpu, stream, mismatches };
        Ok(Self { region, registration: Some(how), numa_refused: false, place })
    }

    pub fn fill_source(&self, seed: u64, channel: &Channel) -> Result<()> {
        match &self.place {
            Place::Host(pages) => Pattern::new(seed).fill(pages, 0..AREA_BYTES as usize),
            Place::Gpu { buffer, gpu, stream, .. } => {
                channel.announce("cuStreamSynchronize after fc_fill", Phase::Traffic, &[gpu.index]);
                gpu.kernels.fill(*stream, buffer.all().part(0, AREA_BYTES), seed)?;
                stream.synchronize()?;
            }
        }
        Ok(())
    }

    pub fn check(&self, area: Area, seed: u64, channel: &Channel) -> Result<Option<Corruption>> {
        let start = area.offset();
        match &self.place {
            Place::Host(pages) => Ok(Pattern::new(seed).check(pages, start as usize..(start + AREA_BYTES) as usize)),
            Place::Gpu { buffer, gpu, stream, mismatches } => {
                channel.announce("cuStreamSynchronize after fc_check", Phase::Traffic, &[gpu.index]);
                mismatches.clear(*stream)?;
                gpu.kernels.check(*stream, buffer.all().part(start, AREA_BYTES), seed, mismatches)?;
                stream.synchronize()?;
                mismatches.read()
            }
        }
    }
}
