//! The findings of `history`.

pub mod repeat_offender;

use itertools::Itertools;

use super::comparison::{config_drift, regression, with_details};
use super::run::{input_unread, run_incomplete};
use super::{CheckOutcome, rule::worst};
use crate::analysis::compare::blame;
use crate::analysis::history::episodes::is_recent;
use crate::model::{
    Action, Bundle, CheckResult, Episode, Finding, History, HostHistory, Part, PartHistory, Severity, Status,
};
use crate::text::{minute, plural, shell_quoted, some_of};

/// A part, or a host as the owner of the faults that no part explains.
pub struct Owner<'a> {
    history: &'a History,
    host: &'a str,
    part: Option<&'a Part>,
    name: String,
}

impl Owner<'_> {
    /// A part is named by where it is now, which need not be where it failed.
    fn subjects(&self, episode: &Episode) -> Vec<Part> {
        let named = self.part.map_or(&episode.fault.subjects[..], std::slice::from_ref);
        let parts = named.iter().map(|part| self.history.name(self.host, part));
        parts.pad_using(usize::from(self.history.hosts.len() > 1), |_| Part::Node(self.host.into())).collect()
    }
}

pub fn inspect(history: &History, findings: &mut Vec<Finding>, checks: &mut Vec<CheckResult>) {
    let mut add = |name: &str, found: Vec<Finding>, seen: String| {
        checks.extend(CheckOutcome::Seen(seen).result(name, worst(&found)));
        findings.extend(found.into_iter().map(|finding| finding.citing(["/history".into()])));
    };
    let total = |of: fn(&HostHistory) -> usize| history.hosts.iter().map(of).sum::<usize>();
    let mut read =
        format!("{} of {}", plural(total(|it| it.seen.records), "record"), plural(history.hosts.len(), "host"));
    read.extend((!history.unreadable.is_empty()).then(|| format!("; {} unreadable", history.unreadable.len())));
    add("records", unreadable(history).into_iter().chain(untested(history)).collect(), read);

    let of_parts = history.parts.iter().flat_map(|part| faults_of_part(history, part));
    let of_hosts = history.hosts.iter().flat_map(|host| {
        let owner = Owner { history, host: &host.name, part: None, name: host.name.clone() };
        faults(&owner, &host.episodes, host.seen.last)
    });
    let faults = of_parts.chain(of_hosts).collect_vec();
    let declines = history.hosts.iter().filter_map(|host| decline(history, host, &faults)).collect_vec();
    let failed = total(|host| host.results.get(&Status::Fail).copied().unwrap_or(0));
    add("faults", faults, format!("{} failed", plural(failed, "record")));
    let speeds = match declines.len() {
        0 if total(|host| host.with_traffic) < 3 => "no decline, but too few runs with traffic to be sure".into(),
        0 => format!("no decline of more than {}%", history.tolerance_percent),
        hosts => format!("declined on {}", plural(hosts, "host")),
    };
    add("speeds", declines, speeds);
    add(config_drift::CHECK, Vec::from_iter(changes(history)), plural(total(|host| host.changes.len()), "change"));
}

fn faults_of_part(history: &History, part: &PartHistory) -> Vec<Finding> {
    let Some(place) = part.place() else { return Vec::new() };
    let name = format!("{} ({})", history.name(&place.host, &place.part), part.label());
    let owner = Owner { history, host: &place.host, part: Some(&place.part), name };
    let found = faults(&owner, &part.episodes, place.seen.last);
    // Its place is another part's by now, which must not become a suspect.
    let gone = |finding: Finding| {
        let message = format!("{}; the part has been replaced", finding.message);
        Finding { severity: Severity::Info, subjects: Vec::new(), message, action: Action::None, ..finding }
    };
    if part.replaced { found.into_iter().map(gone).collect() } else { found }
}

/// Faults that still stand keep their severity. A failure that is over warns, and a warning that is over informs.
fn faults(owner: &Owner, episodes: &[Episode], latest: jiff::Timestamp) -> Vec<Finding> {
    let recent = episodes.iter().filter(|episode| episode.open || is_recent(episode, latest)).collect_vec();
    let repeated = repeat_offender::inspect(owner, &recent);
    let finding = |episode: &Episode| {
        let (fault, seen) = (&episode.fault, episode.seen);
        let (severity, when) = match (episode.open, fault.severity) {
            (true, severity) => (severity, format!("since {}", minute(seen.first))),
            (false, Severity::Fail) => (Severity::Warn, format!("on {}, and not since", minute(seen.last))),
            (false, _) => (Severity::Info, format!("on {}, and not since", minute(seen.last))),
        };
        let step =
            format!("Take the steps in that record's own report: fabcheck report {}", shell_quoted(&episode.file));
        let general = run_incomplete::RULE.finding(severity, format!("{} {when}: {}", owner.name, fault.message));
        let finding = Finding { rule: fault.rule.clone(), ..general }.only_step(step).about(owner.subjects(episode));
        finding.brief(&fault.message).action(if episode.open { fault.action } else { Action::None })
    };
    let standing = recent.iter().copied().filter(|episode| episode.open).map(finding);
    let over = recent.iter().copied().filter(|episode| !episode.open && repeated.is_none());
    let worst_over = over.max_by_key(|episode| episode.fault.severity).map(finding);
    standing.chain(worst_over).chain(repeated).collect()
}

fn describe(episode: &Episode) -> String {
    let Episode { host, fault, file, seen, .. } = episode;
    format!("{} on {host}: {} {}: {} ({file})", minute(seen.first), fault.severity, fault.rule, fault.message)
}

/// A part whose fault still stands needs no second finding for being slow.
fn decline(history: &History, host: &HostHistory, faults: &[Finding]) -> Option<Finding> {
    let is_failing = |part: &Part| {
        let mut failures = faults.iter().filter(|finding| finding.severity == Severity::Fail);
        failures.any(|finding| finding.subjects.contains(&history.name(&host.name, part)))
    };
    let first = host.declines.first()?;
    let parts = blame::together(Vec::new(), &host.declines).into_iter().filter(|it| !is_failing(it)).collect_vec();
    let mut lines = host.declines.iter().map(|it| format!("{}: {}", host.name, it.describe("its earliest runs'")));
    let finding = regression::RULE.finding(Severity::Warn, lines.next().filter(|_| !parts.is_empty())?);
    let changed = host.changes.iter().map(|change| &change.what).unique();
    let changed = (!host.changes.is_empty()).then(|| format!("changed in that time: {}", some_of(changed)));
    let finding = with_details(finding, lines.chain(changed)).action(Action::None);
    let finding = finding
        .only_step("Look at the plots: a step that comes with a change points to it, and a slope to wear or heat.");
    let finding =
        finding.figure(first.series.test.path(), first.measured, Some(first.expected), first.series.test.unit());
    Some(finding.about(parts.iter().map(|part| history.name(&host.name, part))))
}

fn changes(history: &History) -> Option<Finding> {
    let all = history.hosts.iter().flat_map(|host| host.changes.iter().map(move |change| (&host.name, change)));
    let newest_first = all.sorted_by_key(|(_, change)| std::cmp::Reverse(change.time));
    let mut lines = newest_first.map(|(host, it)| {
        format!("{host}: {} changed from {} to {} on {}", it.what, it.before, it.after, minute(it.time))
    });
    let finding = config_drift::RULE.finding(Severity::Info, lines.next()?).action(Action::None);
    Some(with_details(finding, lines).only_step("Check that each change is one that you meant to make."))
}

fn unreadable(history: &History) -> Option<Finding> {
    let (first, rest) = history.unreadable.split_first()?;
    let finding = input_unread::RULE.finding(Severity::Warn, format!("a record was skipped: {first}"));
    Some(with_details(finding, rest.iter().cloned()).only_step("Restore the file, or delete it."))
}

/// A host whose last record proves nothing may have broken since the one before.
fn untested(history: &History) -> Option<Finding> {
    let hosts = history.hosts.iter().filter(|host| host.latest == Status::Inconclusive).collect_vec();
    let has_no_result = hosts.iter().any(|host| host.results.len() == 1);
    let severity = if has_no_result { Severity::Inconclusive } else { Severity::Warn };
    let message = format!("the last record of {} is inconclusive", some_of(hosts.iter().map(|host| &host.name)));
    let finding = run_incomplete::RULE.finding(severity, message).only_step("Run again on the idle node.");
    (!hosts.is_empty()).then_some(finding)
}

/// Adds to a verdict what a bundle without nodes cannot tell.
pub fn complete(bundle: &mut Bundle) {
    let Some(history) = &bundle.history else { return };
    for (place, part) in history.parts.iter().filter(|part| !part.replaced).filter_map(|it| Some((it.place()?, it))) {
        let name = history.name(&place.host, &place.part);
        if bundle.findings.iter().any(|finding| finding.subjects.contains(&name)) {
            bundle.parts.insert(name, part.identity.clone());
        }
    }
    bundle.verdict.traffic = history.hosts.iter().all(|host| host.with_traffic > 0);
    if bundle.verdict.status == Status::Pass && bundle.findings.iter().all(|it| it.original_severity.is_none()) {
        let records = plural(history.hosts.iter().map(|host| host.seen.records).sum(), "record");
        let traffic = if bundle.verdict.traffic { "" } else { "; not every host has run traffic" };
        bundle.verdict.summary = format!("no recent failure and no decline in {records}{traffic}");
    }
}
