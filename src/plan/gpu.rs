//! The GPU stage: memory and arithmetic on all GPUs at once, then a retest of the speeds if any was low.

use itertools::Itertools;

use super::{Retests, Round, Task, gives_up};
use crate::analysis::usable;
use crate::model::{Attempt, GpuIndex, GpuJob, Job, Node, Part, Purpose, Request, Stage};

fn attempts(node: &Node) -> impl Iterator<Item = &Attempt> {
    node.attempts.iter().filter(|attempt| matches!(attempt.job, Job::Gpu(_)) && attempt.job.soak().is_none())
}

pub fn next(request: &Request, node: &Node, usable: &[GpuIndex], retests: &Retests) -> Option<Round> {
    let job = job(request, node, usable)?;
    let has_finished =
        |purpose, gpu| attempts(node).any(|it| it.purpose == purpose && it.finished() && it.job.gpus().contains(gpu));
    let task = if let Some(&untested) = job.gpus.iter().find(|gpu| !has_finished(Purpose::Measure, gpu)) {
        let one_at_a_time = usable::first_crash_among_several(node, Stage::Gpu).is_some();
        Task::new(Purpose::Measure, Job::Gpu(if one_at_a_time { GpuJob { gpus: vec![untested], ..job } } else { job }))
    } else if !has_finished(Purpose::Retest, &job.gpus[0]) && retests.due().any(|it| it.test.stage() == Stage::Gpu) {
        // Twins are compared under the same conditions, so all of them run again.
        Task::new(Purpose::Retest, Job::Gpu(GpuJob { retest: true, products: false, ..job }))
    } else {
        return None;
    };
    Some(vec![task])
}

/// For the GPUs on which this stage has not broken. `None` if there are none, or if the stage has given up.
pub fn job(request: &Request, node: &Node, usable: &[GpuIndex]) -> Option<GpuJob> {
    let broken = usable::broken_in(node, Stage::Gpu);
    let is_sound = |&gpu: &GpuIndex| !broken.iter().any(|part| *part == Part::Driver || part.covers(&Part::gpu(gpu)));
    let gpus = usable.iter().copied().filter(is_sound).collect_vec();
    let spared = gpus.iter().copied().filter(|&gpu| node.shares_memory_of(gpu)).collect();
    let can_run = !gpus.is_empty() && !gives_up(attempts(node));
    can_run.then(|| GpuJob { gpus, spared, products: request.wants_products(), retest: false, soak: None })
}
