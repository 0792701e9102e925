//! What one GPU needs for copies: memory at both ends, streams and peer access.

use crate::model::{Api, GpuIndex, PeerAccess, Phase};
use crate::sys::cuda::{Buffer, Context, Event, MismatchCounter, Result, Stream};
use crate::worker::channel::Channel;
use crate::worker::driver::OpenGpu;
use crate::worker::numa;
use crate::worker::protocol::GpuAddress;

pub const MIB: u64 = 1 << 20;
const DEVICE_BYTES: u64 = 1024 * MIB;
/// Enough for PCIe's full rate, and pinning is slow.
const PINNED_BYTES: u64 = 64 * MIB;
/// Over a coherent link the GPU caches host memory, so the buffer must be well past its L2.
const COHERENT_PINNED_BYTES: u64 = 240 * MIB;
/// Without an NVSwitch, a GPU can have no more.
const MAX_PEERS: usize = 8;

/// One stream with the events that time it and the counter of wrong words.
pub struct TimedStream {
    pub stream: Stream,
    pub start: Event,
    pub end: Event,
    pub mismatches: MismatchCounter,
}

pub struct Pinned {
    pinned: Buffer,
    numa_refused: bool,
}

impl Pinned {
    pub fn new(gpu: OpenGpu, address: &GpuAddress, channel: &Channel) -> Result<Self> {
        channel.announce("cuMemHostAlloc", Phase::Startup, &[gpu.index]);
        let bytes = if address.coherent { COHERENT_PINNED_BYTES } else { PINNED_BYTES };
        let (pinned, placed) = numa::on_node(address.numa_node.as_ref(), || Buffer::pinned(gpu.context, bytes));
        Ok(Self { pinned: pinned?, numa_refused: !placed })
    }
}

pub struct CopyBuffers {
    pub gpu: OpenGpu,
    pub device: Buffer,
    pub pinned: Buffer,
    pub numa_refused: bool,
    pub streams: Vec<TimedStream>,
    /// Oldest first.
    peers: Vec<(GpuIndex, Context)>,
}

impl CopyBuffers {
    pub fn new(gpu: OpenGpu, Pinned { pinned, numa_refused }: Pinned, channel: &Channel) -> Result<Self> {
        channel.announce("cuMemAlloc", Phase::Startup, &[gpu.index]);
        let fitting = (gpu.context.free_bytes()? / 2 / MIB * MIB).clamp(16 * MIB, DEVICE_BYTES);
        let device = Buffer::on_device(gpu.context, fitting)?;
        let mut buffers = Self { gpu, device, pinned, numa_refused, streams: Vec::new(), peers: Vec::new() };
        buffers.add_streams(1)?;
        Ok(buffers)
    }

    pub fn add_streams(&mut self, count: usize) -> Result<()> {
        let context = self.gpu.context;
        while self.streams.len() < count {
            self.streams.push(TimedStream {
                stream: Stream::new(context)?,
                start: Event::new(context)?,
                end: Event::new(context)?,
                mismatches: MismatchCounter::new(context)?,
            });
        }
        Ok(())
    }

    pub fn reaches(&self, peer: GpuIndex) -> bool {
        self.peers.iter().any(|&(index, _)| index == peer)
    }

    /// A refusal is a fact about the machine, not an error: the copy is then staged.
    pub fn enable_peer(&mut self, peer: OpenGpu, channel: &Channel) -> Result<bool> {
        if let Some(place) = self.peers.iter().position(|&(index, _)| index == peer.index) {
            self.peers[place..].rotate_left(1);
            return Ok(true);
        }
        channel.announce("cuCtxEnablePeerAccess", Phase::Startup, &[self.gpu.index, peer.index]);
        if self.peers.len() == MAX_PEERS {
            self.gpu.context.disable_access_to(self.peers.remove(0).1)?;
        }
        match self.gpu.context.enable_access_to(peer.context) {
            Ok(()) => self.peers.push((peer.index, peer.context)),
            Err(error) => {
                let reason = Some(error.to_string());
                let (from, to) = (self.gpu.index, peer.index);
                channel.fact(PeerAccess { from, to, according_to: Api::Cuda, allowed: false, reason });
            }
        }
        Ok(self.reaches(peer.index))
    }

    pub fn disable_peers(&mut self) -> Result<()> {
        self.peers.drain(..).try_for_each(|(_, peer)| self.gpu.context.disable_access_to(peer))
    }
}
