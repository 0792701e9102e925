//! The `soak` check: whether the soak at full power ran, and what the sensors showed.

use itertools::Itertools;

use super::stage;
use crate::model::{Concurrency, Finding, Telemetry};
use crate::rules::{CheckOutcome, Scope};
use crate::text::{gpu_list, rate_range};

pub fn inspect(scope: &Scope, _: &mut Vec<Finding>) -> CheckOutcome {
    let Some(asked_s) = scope.request.soak_s.filter(|_| scope.request.soaks_at_full_power()) else {
        return CheckOutcome::Unlisted;
    };
    let mut wrong = scope.measurements().iter().filter(|it| it.wrong.is_some());
    let Some((attempt, soak)) = scope.node.attempts.iter().find_map(|it| Some((it, it.job.soak()?))) else {
        let why = if wrong.next().is_some() { "a result was wrong before it began" } else { "no GPU could be loaded" };
        return CheckOutcome::Skipped(why.into());
    };
    let ran = format!(
        "after {:.0} of {asked_s} s",
        (attempt.duration_s - attempt.startup_s).clamp(0.001, asked_s.max(0.001))
    );
    if scope.request.stops_at_a_wrong_result() && wrong.any(|it| it.conditions.at_full_power) {
        return CheckOutcome::Skipped(format!("a wrong result ended it {ran}"));
    } else if !attempt.finished() || attempt.duration_s < asked_s {
        return CheckOutcome::Skipped(format!("it ended {ran}"));
    }
    let traffic =
        [("copies", soak.copies.is_some()), ("RDMA", soak.rdma.is_some()), ("NCCL", soak.collectives.is_some())];
    let with = traffic.iter().filter(|(_, ran)| *ran).map(|(name, _)| name).join(" and ");
    let mut seen = format!("{asked_s} s {}", if soak.pulse { "of pulses" } else { "at full load" });
    seen.extend((!with.is_empty()).then(|| format!(" with {with}")));
    seen.extend(stage::untested(scope, attempt.job.gpus()).map(|gap| format!(", but {gap}")));
    let spared = scope.facts.memory.iter().filter(|it| it.concurrency == Concurrency::Sustained && it.spared.is_some());
    let spared = spared.map(|it| it.gpu).collect_vec();
    seen.extend((!spared.is_empty()).then(|| format!(", without the memory of {}", gpu_list(&spared))));
    let telemetry = || scope.facts.telemetry.iter().map(|it| &it.fact);
    let Some(watts) = rate_range(telemetry().filter_map(Telemetry::mean_power)) else {
        return CheckOutcome::Seen(format!("{seen}; the GPUs' power could not be read"));
    };
    seen += &format!("; {watts} W");
    let share =
        |it: &Telemetry| Some(it.mean_power()? / scope.facts.gpu(it.gpu)?.power_limit_w.filter(|&watts| watts > 0.0)?);
    let least = telemetry().filter_map(share).reduce(f64::min);
    seen.extend(least.map(|share| format!(", at least {:.0}% of the limit", (100.0 * share).floor())));
    let hottest = telemetry().filter_map(|it| it.whole()?.temperature_c).max();
    seen.extend(hottest.map(|celsius| format!("; at most {celsius} C")));
    CheckOutcome::Seen(seen)
}
