use itertools::Itertools;

use crate::analysis::Assessed;
use crate::analysis::measurement::arithmetic::per_clock;
use crate::analysis::outlier::{GPUS, loss};
use crate::model::{Action, ArithmeticResult, Finding, GpuIndex, Part, RuleId, Severity, Unit};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::traffic::low_bandwidth::with_figure;
use crate::rules::{Rule, Scope};
use crate::text::gpu_list;

pub static RULE: Rule = Rule {
    id: RuleId::ComputeSlow,
    summary: "A GPU computes more slowly than its twins",
    explanation: "A job runs at the pace of its slowest GPU. One that is 10% behind its twins warns, and 30% fails. If it \
        does as much in each clock cycle as they do, then heat, power or a setting holds its clock down. If it does \
        less, the GPU has a defect.",
    next_steps: &[
        "Check that nothing else was using the GPU, then reset it and run `fabcheck gpu --soak 1m`.",
        RESEAT_CARD,
    ],
    action: Action::Repair,
    checks: &[],
};

/// A finding for each GPU lets its throttling absorb it. If many are slow, one finding names them all.
pub fn findings(scope: &Scope) -> Vec<Finding> {
    let slow = scope.assessed().iter().filter(|it| it.slow.is_some()).filter_map(|it| Some((it, it.arithmetic()?)));
    let worst_first =
        slow.sorted_by_key(|(it, _)| std::cmp::Reverse((!it.needs_retest, it.slow, it.conditions.at_full_power)));
    let slow = worst_first.unique_by(|(_, result)| result.gpu).collect_vec();
    let finding = |group: &[(&Assessed, &ArithmeticResult)]| {
        let ((it, result), gpus) = (group[0], group.iter().map(|(_, it)| it.gpu).sorted().collect_vec());
        let when = if it.conditions.at_full_power { " in the soak" } else { "" };
        let mut message = format!("{}{when} ran at {}", it.label, it.describe());
        message.extend((gpus.len() > 1).then(|| format!("; slow: {}", gpu_list(&gpus))));
        message.extend(it.needs_retest.then_some("; it was not measured again"));
        let severity = if it.needs_retest { Severity::Inconclusive } else { it.slow? };
        let finding = RULE.finding(severity, message).about(gpus.into_iter().map(Part::gpu));
        Some(with_cause(scope, with_figure(scope, finding, it), it, result))
    };
    slow.chunks(if slow.len() > 3 { slow.len() } else { 1 }).filter_map(finding).collect()
}

fn with_cause(scope: &Scope, mut finding: Finding, it: &Assessed, result: &ArithmeticResult) -> Finding {
    let model = |gpu: GpuIndex| scope.facts.gpu(gpu).map(|gpu| &gpu.name);
    let twins = scope
        .assessed()
        .iter()
        .filter(|other| other.test == it.test && other.conditions.at_full_power == it.conditions.at_full_power);
    let twins = twins.filter_map(|other| other.arithmetic()).filter(|other| model(other.gpu) == model(result.gpu));
    let (Some(usual), None) = (it.twins, it.at_start) else {
        finding.message += "; its rate per clock fell, which points at a defect and not at heat";
        return finding;
    };
    let Some((own, theirs)) = per_clock(result).zip(GPUS.usual(twins.clone().filter_map(per_clock))) else {
        return finding;
    };
    let lost_per_clock = loss(Unit::Tflops, own, theirs);
    if lost_per_clock > loss(Unit::Tflops, it.figure, usual) / 2.0 {
        let percent = 100.0 * lost_per_clock;
        finding.message +=
            &format!("; its rate per clock is {percent:.0}% lower too, which points at a defect and not at heat");
        return finding;
    }
    let [mhz, usual_mhz] = [it.figure / own, usual / theirs].map(|rate| rate * 1e6);
    finding.message +=
        &format!("; its rate per clock is normal, and its clock is about {mhz:.0} MHz against {usual_mhz:.0}");
    let limit = |gpu: GpuIndex| scope.facts.gpu(gpu)?.power_limit_w;
    match limit(result.gpu)
        .zip(GPUS.usual(twins.filter_map(|twin| limit(twin.gpu))))
        .filter(|(own, theirs)| own < theirs)
    {
        Some((own, theirs)) => finding
            .detail(format!("its power limit is {own:.0} W, and its twins' is {theirs:.0} W"))
            .action(Action::FixConfig)
            .only_step("Give it its twins' power limit with `nvidia-smi -pl`."),
        None => finding
            .first_step("Check its cooling, and look for locked clocks with `nvidia-smi -q -d CLOCK,TEMPERATURE`."),
    }
}
