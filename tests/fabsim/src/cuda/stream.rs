//! Streams and events.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::*;
use crate::process::node;
use crate::sim::{Delay, Mark, Stamp, is_done, wait_for};

const NON_BLOCKING: c_uint = 1;
const DISABLE_TIMING: c_uint = 2;

#[derive(Clone)]
struct Event {
    gpu: usize,
    real: u64,
    is_timed: bool,
    mark: Option<Arc<Mark>>,
    /// The last interval that ended here, by its start, so that reading it again does not count as another.
    interval: Option<(Stamp, i64)>,
}

fn events() -> MutexGuard<'static, BTreeMap<usize, Event>> {
    static EVENTS: Mutex<BTreeMap<usize, Event>> = Mutex::new(BTreeMap::new());
    EVENTS.lock().expect("a panic ends the process")
}

pub(super) fn forget_events(gpu: usize) {
    events().retain(|_, event| event.gpu != gpu);
}

impl Call {
    fn any_event(&self, handle: Handle) -> Event {
        let event = events().get(&handle.index(Object::Event, self.name)).cloned();
        event.unwrap_or_else(|| reject(format_args!("{} with an event that was destroyed", self.name)))
    }

    fn event(&self, handle: Handle) -> Event {
        let event = self.any_event(handle);
        self.own("an event", Some(event.gpu));
        event
    }

    fn update_event(&self, handle: Handle, event: Event) {
        events().insert(handle.index(Object::Event, self.name), event);
    }
}

/// The caller must not hold the simulator's lock.
pub fn synchronize(stream: usize) -> Status {
    let mut sim = sim();
    graph::forbid_capture(&mut sim, stream)?;
    let (end, own) = (sim.end_of(stream), &sim.streams[stream]);
    let real = (!own.destroyed).then_some(own.real);
    drop(sim);
    // SAFETY: here and below, the handles are the real driver's own.
    real.map_or(Ok(()), |real| unsafe { forward(c"cuStreamSynchronize", &[real]) })?;
    wait_for(&end);
    Ok(())
}

fn create_stream(name: &'static str, out: Out<Handle>, flags: c_uint, priority: c_int) -> Status {
    let mut call = Call::begin(name)?;
    require(flags <= NON_BLOCKING, INVALID_VALUE)?;
    // SAFETY: as above.
    let real = unsafe { forward_for(c"cuStreamCreateWithPriority", &[flags.into(), priority as u64]) }?;
    put(out, Handle::new(Object::Stream, call.sim.add_stream(call.gpu, flags != NON_BLOCKING, real)))
}

pub extern "C" fn cuStreamCreate(out: Out<Handle>, flags: c_uint) -> Status {
    create_stream("cuStreamCreate", out, flags, 0)
}

/// A priority changes nothing, since kernels do not compete for the SMs.
pub extern "C" fn cuStreamCreateWithPriority(out: Out<Handle>, flags: c_uint, priority: c_int) -> Status {
    create_stream("cuStreamCreateWithPriority", out, flags, priority)
}

pub extern "C" fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) -> Status {
    Call::begin("cuCtxGetStreamPriorityRange")?;
    [(least, 0), (greatest, -5)]
        .into_iter()
        .filter(|(out, _)| out.is_some())
        .try_for_each(|(out, value)| put(out, value))
}

pub extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    let mut call = Call::begin("cuStreamDestroy")?;
    require(stream != Handle::NULL, INVALID_HANDLE)?;
    let stream = call.stream(stream);
    call.sim.streams[stream].destroyed = true;
    // SAFETY: as above.
    unsafe { forward(c"cuStreamDestroy_v2", &[call.real_stream(stream)]) }
}

pub extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    let stream = Call::begin("cuStreamSynchronize")?.capturable_stream(stream);
    synchronize(stream)
}

pub extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    let mut call = Call::begin("cuStreamQuery")?;
    let stream = call.capturable_stream(stream);
    graph::forbid_capture(&mut call.sim, stream)?;
    let (end, real) = (call.sim.end_of(stream), call.real_stream(stream));
    drop(call);
    // SAFETY: as above.
    unsafe { forward(c"cuStreamQuery", &[real]) }?;
    require(is_done(&end), NOT_READY)
}

pub extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status {
    let mut call = Call::begin("cuStreamWaitEvent")?;
    let (stream, event) = (call.stream(stream), call.any_event(event));
    require(flags == 0, INVALID_VALUE)?;
    call.sim.begin_call(stream);
    if let Some(mark) = event.mark {
        call.sim.wait_in_stream(stream, mark);
    }
    // SAFETY: as above.
    unsafe { forward(c"cuStreamWaitEvent", &[call.real_stream(stream), event.real, 0]) }
}

pub extern "C" fn cuEventCreate(out: Out<Handle>, flags: c_uint) -> Status {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let call = Call::begin("cuEventCreate")?;
    require(flags < 8, INVALID_VALUE)?;
    // SAFETY: as above.
    let real = unsafe { forward_for(c"cuEventCreate", &[flags.into()]) }?;
    let handle = Handle::new(Object::Event, MADE.fetch_add(1, SeqCst));
    call.update_event(
        handle,
        Event { gpu: call.gpu, real, is_timed: flags & DISABLE_TIMING == 0, mark: None, interval: None },
    );
    put(out, handle)
}

pub extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    let call = Call::begin("cuEventDestroy")?;
    let real = call.event(event).real;
    events().remove(&event.index(Object::Event, call.name));
    // SAFETY: as above.
    unsafe { forward(c"cuEventDestroy_v2", &[real]) }
}

pub extern "C" fn cuEventRecord(handle: Handle, stream: Handle) -> Status {
    let mut call = Call::begin("cuEventRecord")?;
    let (event, stream) = (call.event(handle), call.stream(stream));
    call.sim.begin_call(stream);
    let mark = Some(call.sim.mark(stream, true));
    call.update_event(handle, Event { mark, interval: None, ..event });
    // SAFETY: as above.
    unsafe { forward(c"cuEventRecord", &[event.real, call.real_stream(stream)]) }
}

pub extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    let event = Call::begin("cuEventSynchronize")?.event(event);
    // SAFETY: as above.
    unsafe { forward(c"cuEventSynchronize", &[event.real]) }?;
    event.mark.iter().for_each(wait_for);
    Ok(())
}

pub extern "C" fn cuEventQuery(event: Handle) -> Status {
    let event = Call::begin("cuEventQuery")?.event(event);
    // SAFETY: as above.
    unsafe { forward(c"cuEventQuery", &[event.real]) }?;
    require(event.mark.iter().all(is_done), NOT_READY)
}

pub extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    let call = Call::begin("cuEventElapsedTime")?;
    let (first, last) = (call.event(start), call.event(end));
    let (Some(from), Some(to), true) = (&first.mark, &last.mark, first.is_timed && last.is_timed) else {
        return Err(INVALID_HANDLE);
    };
    let [(from_time, from_delays), (to_time, to_delays)] = [from, to].map(|mark| {
        let reached = mark.reached.get().filter(|_| call.sim.host.covers(mark.stamp));
        reached.unwrap_or_else(|| reject("cuEventElapsedTime reads a result before its stream was synchronised"))
    });
    if is_forwarded() {
        // SAFETY: as above.
        let bits = unsafe { forward_for(c"cuEventElapsedTime", &[first.real, last.real]) }?;
        return put(milliseconds, f32::from_bits(bits as u32));
    }
    let delay = match last.interval {
        Some((known, delay)) if known == from.stamp => delay,
        _ if from.stamp.stream == to.stamp.stream => count_delays(from_delays, to_delays, call.gpu),
        _ => 0,
    };
    let elapsed = i128::from(*to_time) + i128::from(delay) - i128::from(*from_time);
    call.update_event(end, Event { interval: Some((from.stamp, delay)), ..last.clone() });
    put(milliseconds, (elapsed as f64 / 1e9) as f32)
}

fn count_delays(before: &[Delay], after: &[Delay], gpu: usize) -> i64 {
    let added = after
        .iter()
        .enumerate()
        .map(|(index, delay)| (delay, delay.time - before.get(index).map_or(0, |old| old.time)));
    added
        .filter(|(delay, time)| *time != 0 && node().count_interval(delay.fault, delay.in_collective.then_some(gpu)))
        .map(|(_, time)| time)
        .sum()
}

pub use cuEventElapsedTime as cuEventElapsedTime_v2;
