//! CUDA graphs, captured from a stream.

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUstreamCaptureMode};

use super::Stream;
use super::api::{Result, call};

pub struct Graph {
    stream: Stream,
    graph: CUgraph,
    executable: CUgraphExec,
}

impl Graph {
    /// Records what `enqueue` gives the streams, in one graph for each, and runs none of it.
    pub fn capture(streams: &[Stream], enqueue: impl FnOnce() -> Result<()>) -> Result<Vec<Self>> {
        for stream in streams {
            stream.context.make_current()?;
            // NCCL's own threads may allocate during a capture, which the global mode forbids.
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
            // SAFETY: the handle is valid for the life of the process.
            unsafe { call!(cuStreamBeginCapture_v2(stream.handle, mode)) }?;
        }
        enqueue()?;
        let end = |&stream: &Stream| {
            let mut graph = std::ptr::null_mut();
            stream.context.make_current()?;
            // SAFETY: the pointer is to a live handle.
            unsafe { call!(cuStreamEndCapture(stream.handle, &mut graph)) }.map(|()| (stream, graph))
        };
        let instantiate = |(stream, graph): (Stream, CUgraph)| {
            let mut executable = std::ptr::null_mut();
            stream.context.make_current()?;
            // SAFETY: the pointer is to a live handle, and the graph was just captured.
            unsafe { call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)) }?;
            Ok(Self { stream, graph, executable })
        };
        streams.iter().map(end).collect::<Result<Vec<_>>>()?.into_iter().map(instantiate).collect()
    }

    /// On the stream from which it was captured. The buffers that it uses must still be allocated.
    pub fn launch(&self) -> Result<()> {
        self.stream.context.make_current()?;
        // SAFETY: both handles are live.
        unsafe { call!(cuGraphLaunch(self.executable, self.stream.handle)) }
    }

    /// NCCL cannot destroy a communicator while a graph holds its calls.
    pub fn destroy(self) -> Result<()> {
        self.stream.context.make_current()?;
        // SAFETY: both handles are live, and are consumed here.
        unsafe { call!(cuGraphExecDestroy(self.executable)).and_then(|()| call!(cuGraphDestroy(self.graph))) }
    }
}
