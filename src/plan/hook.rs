//! Where a run under `--hook` may end, once the rules have found a fault that drains the node.

use super::Round;
use crate::analysis::Incident;
use crate::model::{Attempt, Job, Node, Purpose, Request};

/// Whether the next round only looks for further faults. The others may still clear a part, or move the blame.
pub fn can_be_left_out(request: &Request, node: &Node, round: &Round) -> bool {
    let Some(task) = round.first().filter(|task| request.hook && task.job.stage().is_some()) else { return false };
    match task.purpose {
        Purpose::Canary | Purpose::Retest | Purpose::Setting | Purpose::Unknown => false,
        Purpose::Isolate => {
            let is_settled = |it: &Incident| !it.can_be_isolated() || it.has_its_culprit();
            Incident::all(request, node).iter().all(is_settled)
        }
        Purpose::Measure | Purpose::Sustain => !continues_a_stage(node, &task.job),
        Purpose::Path | Purpose::Vary => true,
    }
}

/// Copies and transfers place a fault by what the rest of their stage shows. A collective has reruns for that.
fn continues_a_stage(node: &Node, job: &Job) -> bool {
    let is_of_it = |attempt: &Attempt| attempt.purpose != Purpose::Canary && attempt.job.stage() == job.stage();
    job.collective().is_none() && job.soak().is_none() && node.attempts.iter().any(is_of_it)
}
