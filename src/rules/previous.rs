//! Says which record `--record` compared the run with, and names those that it could not read.

use itertools::Itertools;

use super::run::input_unread::RULE;
use super::{CheckOutcome, Scope};
use crate::model::{Finding, NoComparison, Severity};
use crate::text::rough_duration;

pub fn inspect(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let records = scope.facts.previous.iter().filter(|previous| !previous.is_baseline).collect_vec();
    let compared = scope.periods.earlier().iter().find(|previous| !previous.is_baseline);
    let lacking = scope.gpus.iter().filter(|gpu| !scope.periods.has_a_record_of(gpu)).map(|gpu| gpu.id).collect_vec();
    for record in &records {
        if let Some(NoComparison::Unreadable { reason }) = &record.obstacle {
            // An older record shows the same rises and more, so with one nothing is missed.
            let severity = if compared.is_some() && lacking.is_empty() { Severity::Info } else { Severity::Warn };
            let finding = RULE.finding(severity, format!("a record was skipped: {reason}"));
            findings.push(finding.only_step("Check the folder's disk, and delete a file that is damaged."));
        }
    }
    match compared {
        Some(_) if !lacking.is_empty() => {
            CheckOutcome::Skipped(format!("none from this boot has judged GPU {}", lacking.iter().join(", ")))
        }
        Some(previous) => {
            let age = rough_duration(scope.bundle.time.duration_since(previous.time).as_secs_f64());
            CheckOutcome::Seen(format!("compared with the record of {age} ago"))
        }
        None if records.is_empty() => CheckOutcome::Unlisted,
        None => CheckOutcome::Skipped("there is none from this boot to compare with".into()),
    }
}
