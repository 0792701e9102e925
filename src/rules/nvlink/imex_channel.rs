use crate::analysis::GpuModel;
use crate::model::{Action, Finding, Part, RuleId, Severity};
use crate::rules::status::latest;
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::ImexChannel,
    summary: "Multi-node NVLink has no IMEX channel",
    explanation: "Sharing memory across an NVLink domain needs the IMEX daemon and a channel that the job may open. A \
        missing channel only informs on one node whose collectives work. A channel does not prove that the daemon runs.",
    next_steps: &["Create a channel in /dev/nvidia-caps-imex-channels and grant it to the job."],
    action: Action::FixConfig,
    checks: &[Check { name: "imex", run }],
};

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let in_domain = !latest(scope, |state| state.fabric.as_ref()?.cluster_uuid.as_ref()).is_empty();
    let turned_off = scope.facts.setting("NCCL_MNNVL_ENABLE").is_some_and(|setting| setting.value == "0");
    let driver = scope.facts.driver.iter().find(|driver| driver.imex_channels == Some(0));
    if let Some(driver) =
        driver.filter(|_| in_domain && !turned_off && scope.gpus.iter().any(|gpu| GpuModel::of(gpu).on_c2c))
    {
        let refused =
            scope.node.attempts.iter().any(|it| it.job.collective().is_some() && it.outcome.error().is_some());
        let severity = if refused || scope.bundle.nodes.len() > 1 { Severity::Warn } else { Severity::Info };
        let message = "the GPUs are in a multi-node NVLink domain, but this process has no IMEX channel";
        findings.push(RULE.finding(severity, message).about([Part::Config]).citing([scope.cite(&driver.origin)]));
    }
    CheckOutcome::Unlisted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FabricState, Moment};
    use crate::rules::status::testing::Machine;

    #[test]
    fn a_channel_is_missed_only_in_a_multi_node_domain() {
        let mut machine = Machine::new(1);
        machine.rename_gpus("NVIDIA GB200");
        machine.node.facts.driver[0].imex_channels = Some(0);
        machine.assert(&RULE, &[]);
        machine.state(0, Moment::After).fabric =
            Some(FabricState { cluster_uuid: Some("1f".into()), ..FabricState::default() });
        machine.assert(&RULE, &["info config"]);
        machine.node.facts.driver[0].imex_channels = Some(1);
        machine.assert(&RULE, &[]);
    }
}
