use crate::model::{Action, Driver, Finding, Job, Origin, Part, RuleId, Severity, Stage, VendorError};
use crate::rules::status::cuda_failure;
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::NoCudaDevice,
    summary: "CUDA sees no GPU",
    explanation: "With no GPU on the machine, or none granted to this process, nothing can be tested: that is \
        inconclusive. It fails if the PCI bus has GPUs and no driver is loaded, or if NVML lists GPUs and CUDA cannot \
        start on them.",
    next_steps: &["Check that `nvidia-smi` lists the GPUs, and that the container or job was granted some."],
    action: Action::FixConfig,
    checks: &[Check { name: "cuda-devices", run }],
};

const NOT_INITIALIZED: i32 = 3;
const STUB_LIBRARY: i32 = 34;
const NO_DEVICE: i32 = 100;
const INVALID_DEVICE: i32 = 101;
const UNKNOWN: i32 = 999;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(driver) = scope.facts.driver.last().filter(|_| scope.node.is_live()) else {
        return CheckOutcome::Unlisted;
    };
    findings.extend(match scope.facts.gpus[..] {
        [] => Some(none_listed(scope, driver).citing([scope.cite(&driver.origin)]))
            .filter(|finding| finding.severity == Severity::Fail || !does_without_gpus(scope)),
        _ => none_for_cuda(scope),
    });
    CheckOutcome::Unlisted
}

/// The RDMA stage alone tests the adapters of a machine that has no GPU. GPUs that are there must be tested with them.
fn does_without_gpus(scope: &Scope) -> bool {
    let has_ports = scope.request.wants_only(Stage::Rdma) || !scope.facts.rdma.is_empty();
    has_ports && !scope.request.needs_gpus() && !scope.facts.pci.iter().any(|device| device.is_gpu())
}

fn none_listed(scope: &Scope, driver: &Driver) -> Finding {
    let on_bus: Vec<_> = scope.facts.pci.iter().filter(|device| device.is_gpu()).collect();
    let count = plural(on_bus.len(), "NVIDIA GPU");
    let inconclusive = |message: String| RULE.finding(Severity::Inconclusive, message);
    let finding = if on_bus.is_empty() && scope.request.expect_gpus > Some(0) {
        RULE.finding(Severity::Fail, "this machine has no NVIDIA GPU")
            .action(Action::Repair)
            .only_step("If `lspci -d 10de:` lists no GPU, power cycle the node and check the GPUs' power and cables.")
    } else if on_bus.is_empty() {
        inconclusive("this machine has no NVIDIA GPU".into())
    } else if on_bus.iter().all(|device| device.driver.as_deref() == Some("vfio-pci")) {
        inconclusive(format!("the PCI bus has {count}, all kept for virtual machines (vfio-pci)"))
            .only_step("Run fabcheck inside the virtual machine.")
    } else if driver.version.is_none() {
        let message = format!("the PCI bus has {count}, but NVIDIA's kernel module is not loaded");
        let step = "Run `modprobe nvidia`. If it fails, check `dkms status` for this kernel, Secure Boot and nouveau.";
        RULE.finding(Severity::Fail, message).about([Part::Driver]).action(Action::Reset).only_step(step)
    } else if driver.nvml_error.as_ref().is_some_and(|error| error.call == VendorError::LOAD) {
        inconclusive(format!("the PCI bus has {count} and the driver is loaded, but libnvidia-ml.so.1 is missing"))
            .only_step("Start the container with GPUs and the `compute,utility` capabilities, or install the library.")
    } else {
        inconclusive(format!("the PCI bus has {count}, but this process may use none"))
    };
    driver.nvml_error.iter().fold(finding, |finding, error| finding.detail(error.to_string()))
}

fn none_for_cuda(scope: &Scope) -> Option<Finding> {
    let mut attempts = scope.node.attempts.iter();
    let listed = attempts.position(|attempt| attempt.job == Job::Enumerate && attempt.finished());
    if let Some(attempt) = listed {
        let finding = || with_no_device(scope, "CUDA lists no GPU").citing([scope.cite(&Origin::Attempt(attempt))]);
        return scope.facts.cuda_devices.is_empty().then(finding);
    }
    let failure = cuda_failure(scope, |_| true).filter(|failure| failure.attempt.job == Job::Enumerate)?;
    let without_library = || {
        failure
            .finding(&RULE, Severity::Inconclusive, "the driver's libcuda.so.1 cannot be loaded")
            .only_step("Give the container the `compute` capability, and keep CUDA's stubs off LD_LIBRARY_PATH.")
    };
    match failure.error.code {
        None if failure.error.call == VendorError::LOAD => Some(without_library()),
        Some(STUB_LIBRARY) => Some(without_library()),
        Some(NO_DEVICE | INVALID_DEVICE) => {
            Some(with_no_device(scope, &failure.error.to_string()).citing([failure.evidence]))
        }
        Some(NOT_INITIALIZED | UNKNOWN) => {
            Some(cannot_start(scope, &failure.error.to_string()).citing([failure.evidence]))
        }
        _ => None,
    }
}

fn with_no_device(scope: &Scope, seen: &str) -> Finding {
    if let Some(setting) = scope.facts.setting("CUDA_VISIBLE_DEVICES") {
        let message = format!("CUDA_VISIBLE_DEVICES={:?} leaves no GPU", setting.value);
        return RULE
            .finding(Severity::Inconclusive, message)
            .only_step("Unset it, or name GPUs that `nvidia-smi -L` lists.");
    }
    if scope.facts.gpus.iter().any(|gpu| gpu.mig == Some(true)) {
        return RULE
            .finding(Severity::Inconclusive, "the GPUs are in MIG mode, and this process has no instance")
            .only_step("Grant the job a MIG instance, or turn MIG off to test the fabric.");
    }
    cannot_start(scope, seen)
}

fn cannot_start(scope: &Scope, seen: &str) -> Finding {
    let message = format!("NVML lists {}, but CUDA cannot start: {seen}", plural(scope.facts.gpus.len(), "GPU"));
    // One lost GPU can stop CUDA for all. With no subject, this folds into that finding.
    let driver = scope.facts.gpus.iter().all(|gpu| gpu.error.is_none()).then_some(Part::Driver);
    let step = "Check that the nvidia_uvm module is loaded and that /dev/nvidia-uvm can be opened, then reboot.";
    RULE.finding(Severity::Fail, message).about(driver).action(Action::Reset).only_step(step)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Api;
    use crate::rules::status::testing::{Machine, error};

    #[test]
    fn gpus_on_the_bus_fail_only_if_no_driver_is_loaded() {
        Machine::new(0).assert(&RULE, &["inconclusive"]);
        let mut machine = Machine::new(2);
        machine.assert(&RULE, &[]);
        machine.node.facts.gpus.clear();
        machine.assert(&RULE, &["inconclusive"]);
        machine.node.facts.driver[0].version = None;
        machine.assert(&RULE, &["fail driver"]);
        machine.node.facts.pci.iter_mut().for_each(|device| device.driver = Some("vfio-pci".into()));
        machine.assert(&RULE, &["inconclusive"]);
    }

    #[test]
    fn cuda_finding_nothing_fails_unless_the_gpus_were_hidden() {
        let mut machine = Machine::new(2);
        machine.fail(&[], error(Api::Cuda, NO_DEVICE));
        machine.assert(&RULE, &["fail driver"]);
        machine.set("CUDA_VISIBLE_DEVICES", "");
        machine.assert(&RULE, &["inconclusive"]);
    }
}
