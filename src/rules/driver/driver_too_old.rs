use crate::model::{Action, Finding, Part, RuleId, Severity, VendorError};
use crate::rules::status::cuda_failure;
use crate::rules::{Check, CheckOutcome, Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::DriverTooOld,
    summary: "The driver is too old for the software",
    explanation: "NCCL or the application was built for a newer CUDA than the driver supports. fabcheck itself needs \
        driver 525 or later.",
    next_steps: &["Update the driver, or use a build for the older CUDA."],
    action: Action::FixConfig,
    checks: &[Check { name: "driver-version", run }],
};

const INSUFFICIENT_DRIVER: i32 = 35;
const CALL_REQUIRES_NEWER_DRIVER: i32 = 36;
const UNSUPPORTED_PTX_VERSION: i32 = 222;

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let too_old = |error: &VendorError| match error.code {
        Some(code) => [INSUFFICIENT_DRIVER, CALL_REQUIRES_NEWER_DRIVER, UNSUPPORTED_PTX_VERSION].contains(&code),
        // The library loaded, and lacks a function.
        None => error.call != VendorError::LOAD && error.call.starts_with("cu"),
    };
    findings.extend(cuda_failure(scope, too_old).map(|failure| {
        let version = scope.facts.driver.iter().find_map(|driver| driver.version.as_ref());
        let driver = version.map_or("the driver".into(), |version| format!("driver {version}"));
        failure.finding(&RULE, Severity::Fail, &format!("{driver} is too old")).about([Part::Driver])
    }));
    CheckOutcome::Unlisted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Api;
    use crate::rules::status::testing::{Machine, error};

    #[test]
    fn a_missing_function_counts_and_a_missing_library_does_not() {
        let missing = |call: &str| VendorError { call: call.into(), code: None, ..error(Api::Cuda, 0) };
        for (error, expected) in [
            (error(Api::Cuda, UNSUPPORTED_PTX_VERSION), &["fail driver"][..]),
            (missing("cuLaunchKernel"), &["fail driver"]),
            (missing(VendorError::LOAD), &[]),
            (error(Api::Nccl, INSUFFICIENT_DRIVER), &[]),
        ] {
            let mut machine = Machine::new(1);
            machine.fail(&[0], error);
            machine.assert(&RULE, expected);
        }
    }
}
