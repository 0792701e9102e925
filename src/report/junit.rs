//! One test case for each check, and one for the verdict. A fault is a failure; what could not be tested is an error.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::tables::provenance;
use crate::model::{Bundle, CheckStatus, Finding};
use crate::text::{name_parts, printable};

pub fn render(bundle: &Bundle) -> String {
    let name = format!("fabcheck {}{}", bundle.command, if bundle.simulated { " (simulated)" } else { "" });
    let mut suite = TestSuite::new(text(&name));
    suite.add_property(("host".to_owned(), text(&bundle.host)));
    suite.add_property(("run".to_owned(), text(&provenance(bundle).join(", "))));
    suite.set_time(Duration::try_from_secs_f64(bundle.duration_s()).unwrap_or_default());
    let class = |node: Option<&String>| text(&format!("fabcheck.{}", node.unwrap_or(&bundle.host)));
    let mut seen = HashMap::new();
    for check in &bundle.checks {
        // CI systems drop a case whose name repeats.
        let count = seen.entry((&check.node, &check.name)).and_modify(|count| *count += 1).or_insert(1);
        let name = if *count == 1 { check.name.clone() } else { format!("{} {count}", check.name) };
        suite.add_test_case(case(&name, class(check.node.as_ref()), check.status, &check.reason, text(&check.reason)));
    }
    let status = bundle.verdict.status.into();
    let findings = bundle.findings.iter().map(|finding| explain(bundle, finding));
    let body = std::iter::once(text(&bundle.verdict.summary)).chain(findings).join("\n\n");
    suite.add_test_case(case("verdict", class(None), status, &bundle.verdict.summary, body));
    let mut report = Report::new("fabcheck");
    report.add_test_suite(suite);
    report.to_string().expect("the report is written to memory")
}

fn case(name: &str, class: String, status: CheckStatus, message: &str, body: String) -> TestCase {
    let mut outcome = match status {
        CheckStatus::Pass | CheckStatus::Warn => TestCaseStatus::success(),
        CheckStatus::Skipped => TestCaseStatus::skipped(),
        CheckStatus::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        CheckStatus::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    outcome.set_message(text(message)).set_type(status.to_string()).set_description(&body);
    let mut case = TestCase::new(text(name), outcome);
    case.set_classname(class);
    if matches!(status, CheckStatus::Pass | CheckStatus::Warn) {
        case.set_system_out(format!("{status}: {body}"));
    }
    case
}

fn explain(bundle: &Bundle, finding: &Finding) -> String {
    let head = format!("{} {}: {}", finding.severity.to_string().to_uppercase(), finding.rule, finding.message);
    let on = (!finding.subjects.is_empty()).then(|| format!("on: {}", name_parts(bundle, &finding.subjects)));
    let places = finding.snippets.iter().map(|snippet| format!("{}: {}", snippet.place, snippet.label));
    let steps = finding.next_steps.iter().map(|step| format!("next: {step}"));
    let lines = [head].into_iter().chain(finding.details.iter().cloned()).chain(places).chain(on).chain(steps);
    lines.map(|line| text(&line)).join("\n  ")
}

/// XML has no way to write these two characters.
fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
