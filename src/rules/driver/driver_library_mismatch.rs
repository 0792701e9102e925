use crate::model::{Action, Finding, Part, RuleId, Severity};
use crate::rules::status::cuda_failure;
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::DriverLibraryMismatch,
    summary: "The driver's libraries and kernel module differ in version",
    explanation: "NVML returns error 18, or CUDA 803 or 804. This follows an upgrade without a reboot, or comes from \
        driver libraries baked into a container, such as those of cuda-compat.",
    next_steps: &[
        "Reboot. If it persists, rebuild the module and initramfs, or remove driver libraries from the container.",
    ],
    action: Action::Reset,
    checks: &[Check { name: "driver-libraries", run }],
};

const NVML_MISMATCH: i32 = 18;
const CUDA_MISMATCH: i32 = 803;
const CUDA_COMPAT_NOT_SUPPORTED: i32 = 804;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let version = scope.facts.driver.iter().find_map(|driver| driver.version.as_ref());
    let module = version.map_or("the kernel module".into(), |version| format!("kernel module {version}"));
    let of_nvml = scope.facts.driver.iter().find_map(|driver| {
        let error = driver.nvml_error.as_ref().filter(|error| error.code == Some(NVML_MISMATCH))?;
        let finding = RULE.finding(Severity::Fail, format!("the driver's libraries do not match {module}"));
        Some(finding.detail(error.to_string()).citing([scope.cite(&driver.origin)]))
    });
    let of_cuda = || {
        let failure =
            cuda_failure(scope, |error| matches!(error.code, Some(CUDA_MISMATCH | CUDA_COMPAT_NOT_SUPPORTED)))?;
        // NVML matches the module, so the node is sound and the job has picked up another libcuda.
        let finding = failure.finding(&RULE, Severity::Fail, &format!("libcuda does not match {module}"));
        let step = "Look for a second libcuda.so.1 with `ldconfig -p` and on LD_LIBRARY_PATH.";
        Some(finding.action(Action::FixConfig).first_step(step))
    };
    findings.extend(of_nvml.or_else(of_cuda).map(|finding| finding.about([Part::Driver])));
    CheckOutcome::Unlisted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Api;
    use crate::rules::status::testing::{Machine, error};

    #[test]
    fn either_library_shows_it_and_both_give_one_finding() {
        let mut machine = Machine::new(1);
        machine.assert(&RULE, &[]);
        machine.fail(&[], error(Api::Cuda, CUDA_MISMATCH));
        machine.assert(&RULE, &["fail driver"]);
        machine.node.facts.driver[0].nvml_error = Some(error(Api::Nvml, NVML_MISMATCH));
        machine.assert(&RULE, &["fail driver"]);
        machine.node.attempts.clear();
        machine.assert(&RULE, &["fail driver"]);
    }
}
