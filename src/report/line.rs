//! The verdict in 80 bytes, for a drain reason or a node condition: `STATUS RULE PART...: FIGURE`.

use itertools::Itertools;

use crate::model::{Action, Bundle, Finding, Part, Severity};
use crate::text::{printable, rate};

/// The newline is the eightieth.
const MAX_BYTES: usize = 79;
/// A text's first clause matters more than bus ids and further parts, up to this length.
const FIGURE_BYTES: usize = 32;
const ELLIPSIS: &str = "...";

pub fn render(bundle: &Bundle) -> String {
    let simulated = if bundle.simulated { " (simulated)" } else { "" };
    let status = format!("{}{simulated}", bundle.verdict.status.to_string().to_uppercase());
    let line = match reason(bundle) {
        Some(finding) => describe(bundle, finding, &printable(&format!("{status} {}", finding.rule))),
        None => printable(&format!("{status} {}", bundle.verdict.summary)),
    };
    cut(&line, MAX_BYTES) + "\n"
}

/// The first finding, unless only a later one drains the node.
fn reason(bundle: &Bundle) -> Option<&Finding> {
    let first = bundle.findings.first().filter(|finding| finding.severity > Severity::Info)?;
    let drains = |it: &&Finding| it.severity == Severity::Fail && it.action >= Action::Reset;
    bundle.findings.iter().find(drains).or(Some(first))
}

/// What does not fit goes in this order: the message's words, bus ids, further parts, the start of a long name.
fn describe(bundle: &Bundle, finding: &Finding, start: &str) -> String {
    let parts = suspects(bundle, finding);
    let in_full = printable(&parts.iter().map(|part| format!(" {part}{}", bus_ids(bundle, part))).join(""));
    let inner = on_the_first_node(finding);
    let whole = printable(&format!("{start}{in_full}: {inner}{}", finding.message));
    if whole.len() <= MAX_BYTES {
        return whole;
    }
    let figure = printable(&figure(finding));
    let inner = printable(&inner);
    let needed = figure.find("; ").unwrap_or(figure.len()).min(FIGURE_BYTES);
    let room = MAX_BYTES.saturating_sub(start.len() + ": ".len() + inner.len() + needed);
    let first_few = |shown: usize| {
        let more = if shown < parts.len() { format!(" +{}", parts.len() - shown) } else { String::new() };
        printable(&parts[..shown].iter().map(|part| format!(" {part}")).chain([more]).join(""))
    };
    let mut lists = std::iter::once(in_full).chain((1..=parts.len().min(room / 2)).rev().map(first_few));
    let list = lists.find(|list| list.len() <= room).unwrap_or_else(|| keep_ends(&first_few(parts.len().min(1)), room));
    format!("{start}{list}: {inner}{figure}")
}

/// The finding's own come first. An inconclusive one has no share in the verdict's suspects.
fn suspects(bundle: &Bundle, finding: &Finding) -> Vec<Part> {
    let whole_node = |part: &Part| part.node().map_or(part.clone(), |name| Part::Node(name.into()));
    let own = finding.subjects.iter().map(whole_node).unique().collect_vec();
    if finding.severity == Severity::Inconclusive {
        return own;
    }
    bundle.verdict.suspects.iter().cloned().sorted_by_key(|part| !own.contains(part)).collect()
}

fn bus_ids(bundle: &Bundle, part: &Part) -> String {
    let nic = matches!(part, Part::Nic(_)).then(|| part.clone());
    let ends = part.gpus().into_iter().map(Part::Gpu).chain(nic);
    let known = ends.filter_map(|end| bundle.parts.get(&end)?.bus_id).join(",");
    if known.is_empty() { known } else { format!("[{known}]") }
}

/// Among several nodes the suspects are whole nodes, so the part at fault in the first of them leads the text.
fn on_the_first_node(finding: &Finding) -> String {
    let node = finding.subjects.first().and_then(Part::node);
    let mut inner = finding.subjects.iter().map(Part::split).filter(|&(name, _)| name.is_some() && name == node);
    match (inner.next(), inner.count()) {
        (None, _) => String::new(),
        (Some((_, part)), 0) => format!("{part} "),
        (Some((_, part)), more) => format!("{part} +{more} "),
    }
}

/// The shortest text that holds the finding's figure.
fn figure(finding: &Finding) -> String {
    let (None, Some(measured), Some(unit)) = (&finding.brief, finding.measured, &finding.unit) else {
        return finding.brief.as_ref().unwrap_or(&finding.message).clone();
    };
    let path = finding.path.map(|path| format!("{path} ")).unwrap_or_default();
    match finding.expected {
        Some(expected) if expected > measured => format!("{path}{} of {} {unit}", rate(measured), rate(expected)),
        Some(expected) => format!("{path}{} {unit}, not {}", rate(measured), rate(expected)),
        None => format!("{path}{} {unit}", rate(measured)),
    }
}

/// Host names differ at their ends, so the middle goes. Enough stays to tell what kind of part it is.
fn keep_ends(name: &str, room: usize) -> String {
    const HEAD_BYTES: usize = " node:".len();
    const LEAST_TAIL_BYTES: usize = 10;
    let tail = room.saturating_sub(HEAD_BYTES + ELLIPSIS.len()).max(LEAST_TAIL_BYTES);
    if name.len() <= HEAD_BYTES + ELLIPSIS.len() + tail {
        return name.into();
    }
    let (head, tail) = (name.floor_char_boundary(HEAD_BYTES), name.ceil_char_boundary(name.len() - tail));
    format!("{}{ELLIPSIS}{}", &name[..head], &name[tail..])
}

/// Cuts between clauses, or else between words, since half a number is a wrong number.
fn cut(text: &str, max_bytes: usize) -> String {
    const LONGEST_WORD_BYTES: usize = 24;
    if text.len() <= max_bytes {
        return text.into();
    }
    if let Some(end) = text.match_indices("; ").map(|(end, _)| end).take_while(|&end| end <= max_bytes).last() {
        return text[..end].into();
    }
    let end = text.floor_char_boundary(max_bytes - ELLIPSIS.len());
    let space = text.as_bytes()[..=end].iter().rposition(|&byte| byte == b' ');
    let end = space.filter(|space| end - space <= LONGEST_WORD_BYTES).unwrap_or(end);
    format!("{}{ELLIPSIS}", text[..end].trim_end_matches([',', ';', ':']))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Command, Identity, Request, RuleId, TrafficPath, Unit};

    const LONG: &str = "a message that says a great deal before it comes to its figure, which is 123456";

    fn failure(rule: RuleId, parts: &str) -> Finding {
        let subjects = parts.split_whitespace().map(|part| part.parse().unwrap()).collect();
        let (severity, action) = (Severity::Fail, Action::Repair);
        Finding { rule, severity, action, subjects, message: LONG.into(), ..Finding::default() }
    }

    fn slow(parts: &str) -> Finding {
        failure(RuleId::LowBandwidth, parts).figure(TrafficPath::Peer, 35.48, Some(88.66), Unit::Gbps)
    }

    fn line(findings: Vec<Finding>, suspects: &str) -> String {
        let mut bundle = Bundle::new(Command::Run, "a".into(), jiff::Timestamp::UNIX_EPOCH, Request::default());
        bundle.verdict.status = findings[0].severity.into();
        bundle.verdict.suspects = failure(RuleId::GpuLost, suspects).subjects;
        bundle.findings = findings;
        for gpu in 0..16 {
            let identity = Identity { bus_id: format!("0000:{gpu:02x}:00.0").parse().ok(), ..Identity::default() };
            bundle.parts.insert(format!("gpu:{gpu}").parse().unwrap(), identity);
        }
        let line = render(&bundle);
        assert!(line.len() <= 80, "{line}");
        line.trim_end().into()
    }

    #[test]
    fn the_figure_outlasts_bus_ids_and_further_parts() {
        let of = |parts| line(vec![slow(parts)], parts);
        assert_eq!(of("gpu:1"), "FAIL low-bandwidth gpu:1[0000:01:00.0]: peer 35.5 of 88.7 GB/s");
        assert_eq!(of("gpu:1 gpu:2"), "FAIL low-bandwidth gpu:1 gpu:2: peer 35.5 of 88.7 GB/s");
        let all = (0..16).map(|gpu| format!("gpu:{gpu}")).join(" ");
        assert_eq!(of(&all), "FAIL low-bandwidth gpu:0 gpu:1 gpu:2 gpu:3 gpu:4 +11: peer 35.5 of 88.7 GB/s");
    }

    #[test]
    fn a_node_keeps_its_part_and_the_end_of_its_name() {
        let node = "node:gke-production-a3-megagpu-8g-pool-1-5f2c9d7e-x7k2";
        assert_eq!(
            line(vec![slow(&format!("{node}/gpu:1"))], node),
            "FAIL low-bandwidth node:...g-pool-1-5f2c9d7e-x7k2: gpu:1 peer 35.5 of 88.7 GB/s"
        );
    }

    #[test]
    fn a_message_is_whole_or_gives_way_to_its_brief_or_is_cut_between_words() {
        let lost = failure(RuleId::GpuLost, "driver");
        let short = Finding { message: "it is gone".into(), ..lost.clone().brief("gone") };
        assert_eq!(line(vec![short], "driver"), "FAIL gpu-lost driver: it is gone");
        assert_eq!(line(vec![lost.clone().brief("gone")], "driver"), "FAIL gpu-lost driver: gone");
        assert_eq!(line(vec![lost.clone().brief(format!("gone; {LONG}"))], "driver"), "FAIL gpu-lost driver: gone");
        let cut = "FAIL gpu-lost driver: a message that says a great deal before it comes to...";
        assert_eq!(line(vec![lost], "driver"), cut);
    }

    #[test]
    fn the_reason_is_the_finding_that_drains_the_node() {
        let setting = failure(RuleId::AcsRedirect, "config").action(Action::FixConfig);
        let line = line(vec![setting, slow("gpu:1")], "config gpu:1");
        assert_eq!(line, "FAIL low-bandwidth gpu:1[0000:01:00.0] config: peer 35.5 of 88.7 GB/s");
    }

    #[test]
    fn any_text_stays_one_short_line() {
        for length in 0..60 {
            let odd = "é\n".repeat(length);
            let finding = Finding { message: odd.clone(), ..failure(RuleId::Other(odd.clone()), "") };
            let part = format!("node:{}", "é".repeat(length));
            assert_eq!(line(vec![finding], &part).lines().count(), 1);
        }
    }
}
