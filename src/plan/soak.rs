//! The soak at full power: one attempt that loads the GPUs, and every path that has worked by itself.

use super::{Round, Task, collectives, copies, gpu, rdma};
use crate::analysis::measurement;
use crate::model::{GpuIndex, GpuJob, Job, Node, Purpose, Request, Soak, Stage};

pub fn next(request: &Request, node: &Node, usable: &[GpuIndex]) -> Option<Round> {
    let duration_s = request.soak_s.filter(|_| request.soaks_at_full_power())?;
    // A result that is wrong already would end it at once.
    if node.attempts.iter().any(|attempt| attempt.job.soak().is_some())
        || request.stops_at_a_wrong_result() && measurement::of_node(node).iter().any(|it| it.wrong.is_some())
    {
        return None;
    }
    let job = gpu::job(request, node, usable)?;
    let copies = request.wants(Stage::P2p).then(|| copies::in_a_soak(node, &job.gpus, duration_s)).flatten();
    let rdma = request.wants(Stage::Rdma).then(|| rdma::in_a_soak(request, node)).flatten();
    let collectives = collectives::in_a_soak(node, &job.gpus).map(Box::new);
    let soak = Some(Soak { duration_s, pulse: request.pulse, copies, rdma, collectives });
    Some(vec![Task::new(Purpose::Sustain, Job::Gpu(GpuJob { soak, ..job }))])
}
