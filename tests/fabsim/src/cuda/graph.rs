//! Graphs: the work that a stream captures, to be enqueued at each launch.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use super::*;

const ILLEGAL_STATE: Code = code(401);
const NOT_SUPPORTED: Code = code(801);
const CAPTURE_UNSUPPORTED: Code = code(900);
const CAPTURE_INVALIDATED: Code = code(901);
const THREAD_LOCAL: c_int = 1;

/// Enqueues one captured call in a stream.
type Work = Arc<dyn Fn(&mut Sim, usize) + Send + Sync>;

pub struct Capture {
    thread: ThreadId,
    /// `None` once an error has spoilt the capture.
    work: Option<Vec<Work>>,
}

#[derive(Clone)]
struct Graph {
    gpu: usize,
    work: Vec<Work>,
}

/// Executable ones too. The handle tells them apart.
fn graphs() -> MutexGuard<'static, BTreeMap<usize, Graph>> {
    static GRAPHS: Mutex<BTreeMap<usize, Graph>> = Mutex::new(BTreeMap::new());
    GRAPHS.lock().expect("a panic ends the process")
}

fn keep(object: Object, graph: Graph) -> Handle {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let index = MADE.fetch_add(1, SeqCst);
    graphs().insert(index, graph);
    Handle::new(object, index)
}

fn find(object: Object, handle: Handle, call: &str) -> Graph {
    let graph = graphs().get(&handle.index(object, call)).cloned();
    graph.unwrap_or_else(|| reject(format_args!("{call} with a graph that was destroyed")))
}

fn destroy(object: Object, handle: Handle, call: &str) -> Status {
    find(object, handle, call);
    graphs().remove(&handle.index(object, call));
    Ok(())
}

/// Adds to what the stream is capturing.
pub fn capture(sim: &mut Sim, stream: usize, work: impl Fn(&mut Sim, usize) + Send + Sync + 'static) -> Status {
    let captured = sim.streams[stream].capture.as_mut().and_then(|capture| capture.work.as_mut());
    captured.ok_or(CAPTURE_INVALIDATED)?.push(Arc::new(work));
    Ok(())
}

/// Waiting for a capturing stream, or asking about it, fails and spoils the capture.
pub(super) fn forbid_capture(sim: &mut Sim, stream: usize) -> Status {
    let Some(capture) = &mut sim.streams[stream].capture else { return Ok(()) };
    capture.work = None;
    Err(CAPTURE_UNSUPPORTED)
}

pub(super) fn reject_if_capturing(sim: &Sim, call: &str) {
    if sim.streams.iter().flat_map(|stream| &stream.capture).any(|capture| capture.thread == thread::current().id()) {
        reject(format_args!("{call} in a thread that is capturing"));
    }
}

pub extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: c_int) -> Status {
    let mut call = Call::begin("cuStreamBeginCapture")?;
    let stream = call.capturable_stream(stream);
    require(!is_forwarded(), NOT_SUPPORTED)?;
    require(stream != call.sim.contexts[call.gpu].default_stream, CAPTURE_UNSUPPORTED)?;
    require(call.sim.streams[stream].capture.is_none(), ILLEGAL_STATE)?;
    if mode != THREAD_LOCAL {
        reject("cuStreamBeginCapture: fabsim models only the thread-local mode");
    }
    call.sim.streams[stream].capture = Some(Capture { thread: thread::current().id(), work: Some(Vec::new()) });
    Ok(())
}

pub extern "C" fn cuStreamEndCapture(stream: Handle, out: Out<Handle>) -> Status {
    let mut call = Call::begin("cuStreamEndCapture")?;
    let stream = call.capturable_stream(stream);
    let capture = call.sim.streams[stream].capture.take().ok_or(ILLEGAL_STATE)?;
    if capture.thread != thread::current().id() {
        reject("cuStreamEndCapture in another thread than the one that began the capture");
    }
    match capture.work {
        Some(work) => put(out, keep(Object::Graph, Graph { gpu: call.gpu, work })),
        None => put(out, Handle::NULL).and(Err(CAPTURE_INVALIDATED)),
    }
}

pub extern "C" fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, flags: u64) -> Status {
    let call = Call::begin("cuGraphInstantiateWithFlags")?;
    let graph = find(Object::Graph, graph, call.name);
    call.own("a graph", Some(graph.gpu));
    require(flags < 16, INVALID_VALUE)?;
    put(out, keep(Object::GraphExec, graph))
}

pub extern "C" fn cuGraphLaunch(graph: Handle, stream: Handle) -> Status {
    let mut call = Call::begin("cuGraphLaunch")?;
    let (graph, stream, now) = (find(Object::GraphExec, graph, call.name), call.stream(stream), call.sim.now);
    call.own("a graph", Some(graph.gpu));
    for work in &graph.work {
        // The host pays for one call, however many the graph holds.
        call.sim.now = now;
        work(&mut call.sim, stream);
    }
    Ok(())
}

pub extern "C" fn cuGraphExecDestroy(graph: Handle) -> Status {
    destroy(Object::GraphExec, graph, "cuGraphExecDestroy")
}

pub extern "C" fn cuGraphDestroy(graph: Handle) -> Status {
    destroy(Object::Graph, graph, "cuGraphDestroy")
}
