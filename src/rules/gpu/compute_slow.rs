use super::stage;
use crate::analysis::Assessed;
use crate::analysis::measurement::arithmetic::per_clock;
use crate::analysis::outlier::loss;
use crate::model::{Action, ArithmeticResult, Finding, GpuIndex, RuleId, Unit};
use crate::rules::repair_steps::RESEAT_CARD;
use crate::rules::{Rule, Scope};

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

pub fn findings(scope: &Scope) -> Vec<Finding> {
    let slow = stage::slow_gpus(scope, &RULE, "ran", scope.assessed().iter().filter(|it| it.arithmetic().is_some()));
    slow.into_iter().filter_map(|(finding, it)| Some(with_cause(scope, finding, it, it.arithmetic()?))).collect()
}

fn with_cause(scope: &Scope, mut finding: Finding, it: &Assessed, result: &ArithmeticResult) -> Finding {
    let (Some(usual), None) = (it.twins, it.at_start) else {
        finding.message += "; its rate per clock fell, which points at a defect and not at heat";
        return finding;
    };
    // The usual figure is that of one of the twins.
    let twin = scope
        .assessed()
        .iter()
        .filter(|other| other.test == it.test && other.figure == usual)
        .find_map(|it| it.arithmetic());
    let (Some(twin), Some(own), Some(theirs)) = (twin, per_clock(result), twin.and_then(per_clock)) else {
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
    match limit(result.gpu).zip(limit(twin.gpu)).filter(|(own, theirs)| own < theirs) {
        Some((own, theirs)) => finding
            .detail(format!("its power limit is {own:.0} W, and its twins' is {theirs:.0} W"))
            .action(Action::FixConfig)
            .only_step("Give it its twins' power limit with `nvidia-smi -pl`."),
        None => finding
            .first_step("Check its cooling, and look for locked clocks with `nvidia-smi -q -d CLOCK,TEMPERATURE`."),
    }
}
