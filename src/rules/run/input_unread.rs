use itertools::Itertools;

use crate::model::{Action, Bundle, Finding, RuleId, Severity, Sourced, Unread};
use crate::rules::{Check, Rule, previous};
use crate::text::first_of;

pub static RULE: Rule = Rule {
    id: RuleId::InputUnread,
    summary: "A file, or part of one, could not be read",
    explanation: "What was not read may hold a fault, so the result is no pass. `explain` reads text, also in gzip \
        files and folders. It names archives, images and other binary files, files that break off, and whatever \
        is over one of its limits. `--record` and `history` name a damaged record, skip it and warn.",
    next_steps: &["Give `explain` the file's content as text, in smaller parts if it is over a limit."],
    action: Action::None,
    checks: &[Check { name: "previous-record", run: previous::inspect }],
};

const NAMED_FILES: usize = 4;

/// One finding for each reason, which cites every file.
pub fn findings(bundle: &Bundle) -> Vec<Finding> {
    let facts = || bundle.nodes.iter().map(|node| &node.facts);
    let gaps = facts().flat_map(|facts| &facts.unavailable).map(|gap| {
        let (file, reason, step) = (gap.source.clone(), gap.reason.clone(), RULE.next_steps.concat());
        Sourced { origin: gap.origin.clone(), fact: Unread { file, in_part: true, reason, step } }
    });
    let all = facts().flat_map(|facts| &facts.unread).cloned().chain(gaps).collect_vec();
    let alike = all.iter().into_group_map_by(|unread| &unread.reason);
    all.iter().map(|unread| &unread.reason).unique().filter_map(|reason| finding(&alike[reason])).collect()
}

/// Says what was left out on purpose, unless its rule was raised anyway.
pub fn asides(bundle: &Bundle, findings: &[Finding]) -> Vec<Finding> {
    let all = bundle.nodes.iter().flat_map(|node| &node.facts.asides);
    let open = all.filter(|aside| findings.iter().all(|finding| Some(&finding.rule) != aside.rule.as_ref()));
    let finding = |reason: &String| {
        let alike = open.clone().filter(|aside| aside.reason == *reason);
        let details = alike.clone().map(|aside| aside.text.clone()).filter(|text| !text.is_empty());
        let finding = RULE.finding(Severity::Info, reason).citing(alike.map(|aside| aside.origin.evidence(0)));
        Finding { details: details.take(NAMED_FILES).collect(), next_steps: Vec::new(), ..finding }
    };
    open.clone().map(|aside| &aside.reason).unique().map(finding).collect()
}

fn finding(alike: &[&Sourced<Unread>]) -> Option<Finding> {
    let (first, files) = (alike.first()?, alike.iter().map(|unread| &unread.file).unique().collect_vec());
    let (names, reason) = (first_of(NAMED_FILES, &files), &first.reason);
    let message = match (files.len(), first.in_part) {
        (1, false) => format!("{names} was not read: {reason}"),
        (1, true) => format!("part of {names} was not read: {reason}"),
        (_, false) => format!("{names} were not read, each because {reason}"),
        (_, true) => format!("parts of {names} were not read, each because {reason}"),
    };
    Some(Finding {
        evidence: alike.iter().map(|unread| unread.origin.evidence(0)).unique().collect(),
        next_steps: alike.iter().map(|unread| unread.step.clone()).unique().take(NAMED_FILES).collect(),
        ..RULE.finding(Severity::Inconclusive, message)
    })
}
