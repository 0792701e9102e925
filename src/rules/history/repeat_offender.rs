use itertools::Itertools;

use super::{Owner, describe};
use crate::analysis::history::episodes::{REMEMBERED_DAYS, is_an_offence};
use crate::model::{Action, Episode, Finding, Part, RuleId, Severity};
use crate::rules::Rule;
use crate::rules::comparison::with_details;

pub static RULE: Rule = Rule {
    id: RuleId::RepeatOffender,
    summary: "A part keeps failing",
    explanation: "`history` follows each GPU and adapter by its serial number. A part warns if it had two hardware \
        faults within 90 days, with a reboot or a clean record between them. It fails after three failures, or after \
        failures in two hosts. A fault that lasts through many records counts once.",
    next_steps: &[
        "Send this report and the records that it names to the vendor, and have the part replaced.",
        "If the faults stay with the slot when the part is moved, have the board, the riser or the cable serviced.",
    ],
    action: Action::Repair,
    checks: &[],
};

const MANY_FAILURES: usize = 3;

pub fn inspect(owner: &Owner, recent: &[&Episode]) -> Option<Finding> {
    let offences = recent.iter().copied().filter(|episode| is_an_offence(episode)).collect_vec();
    let failures = offences.iter().filter(|episode| episode.fault.severity == Severity::Fail);
    let is_convicted = failures.clone().count() >= MANY_FAILURES || !failures.map(|it| &it.host).all_equal();
    let rules = offences.iter().map(|episode| &episode.fault.rule).unique().join(", ");
    let message = format!("{} had {} faults within {REMEMBERED_DAYS} days: {rules}", owner.name, offences.len());
    let finding = RULE.finding(if is_convicted { Severity::Fail } else { Severity::Warn }, message);
    let finding = finding.brief(format!("{} faults in {REMEMBERED_DAYS} days", offences.len()));
    let finding = match owner.part {
        Some(Part::Nic(_)) => {
            finding.first_step("Rule out the cable and the switch first, above all if other ports failed too.")
        }
        Some(_) => finding,
        None => finding
            .only_step("Send this report and the records that it names to the vendor, and have the node serviced."),
    };
    let finding = finding.about(owner.subjects(offences.get(1..)?.last()?));
    Some(with_details(finding, offences.iter().rev().map(|episode| describe(episode))))
}
