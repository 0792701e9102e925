use std::ops::RangeInclusive;

use itertools::Itertools;

use super::note::{Note, Remark, remark, warn};
use super::{is_effective, keywords, version, written};
use crate::model::{Action, NcclVersion, Origin, RuleId, Severity, SyntaxError, SyntaxErrorKind};
use crate::parse::settings::names::{self, Form};
use crate::parse::settings::{self, leading_integer};
use crate::rules::{Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::EnvInvalid,
    summary: "NCCL reads another value than was meant",
    explanation: "NCCL reads an integer up to its first other character, so `true` and `\"1\"` are 0, `4M` is 4 and `010` \
        is 8. In nccl.conf, quotes, comments and trailing blanks stay in the value. Device lists match by prefix and \
        take no wildcards. It fails where NCCL would refuse to start, and warns where NCCL would go on without a word.",
    next_steps: &["Correct each value as shown."],
    action: Action::FixConfig,
    checks: &[super::hcas::CHECK],
};

const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];

/// Beyond these NCCL or the adapter clips, ignores or refuses the number.
const RANGES: &[(&str, RangeInclusive<i64>)] = &[
    ("NCCL_P2P_DISABLE", 0..=1),
    ("NCCL_SHM_DISABLE", 0..=1),
    ("NCCL_RAS_ENABLE", 0..=1),
    ("NCCL_CROSS_NIC", 0..=2),
    ("NCCL_IB_RETRY_CNT", 0..=7),
    ("NCCL_IB_TIMEOUT", 0..=31),
    ("NCCL_IB_SL", -1..=15),
    ("NCCL_IB_TC", -1..=255),
];

pub fn notes<'a>(scope: &Scope<'a>) -> Vec<Note<'a>> {
    let version = version(scope);
    let values = written(scope).filter(|setting| setting.is_literal());
    let values = values.filter_map(|setting| Some(of_value(&setting.name, &setting.value, version)?.on_value(setting)));
    let syntax_errors = scope.facts.syntax_errors.iter().filter_map(|error| Some((error, of_error(scope, error)?)));
    let syntax_errors = syntax_errors.sorted_by_key(|(_, remark)| std::cmp::Reverse(remark.severity));
    // A file's line ends are one fault, not one for each line.
    let syntax_errors = syntax_errors.unique_by(|(error, _)| match error.kind {
        SyntaxErrorKind::UnquotedValue => error.source.as_str(),
        _ => error.source.rsplit_once(':').map_or("", |(file, _)| file),
    });
    syntax_errors.map(|(error, remark)| remark.on_error(error)).chain(values).chain(clashes(scope)).collect()
}

/// Settings that are each sound alone.
fn clashes<'a>(scope: &Scope<'a>) -> impl Iterator<Item = Note<'a>> {
    let only = |name: &str| {
        let named = scope.facts.settings.iter().filter(|setting| setting.name == name && !setting.shadowed);
        named.exactly_one().ok().filter(|setting| is_effective(scope, setting))
    };
    let number = |name| only(name).and_then(|setting| settings::integer(&setting.value));
    let channels = only("NCCL_MAX_NCHANNELS").and_then(|setting| {
        let (fewest, most) = (number("NCCL_MIN_NCHANNELS")?, number("NCCL_MAX_NCHANNELS")?);
        let problem = format!("is below NCCL_MIN_NCHANNELS={fewest}, which wins");
        let remark = warn(problem, "Lower the minimum, or raise the maximum.")?;
        (0..fewest).contains(&most).then(|| remark.on_value(setting))
    });
    let network = only("NCCL_NET").filter(|net| net.value.eq_ignore_ascii_case("IB")).and_then(|setting| {
        // In a script the two may be in different branches.
        let severity = if matches!(setting.origin, Origin::Line(_)) { Severity::Warn } else { Severity::Fail };
        let problem = "demands the network that NCCL_IB_DISABLE turns off, so NCCL does not start";
        let found = remark(severity, problem, "Remove one of the two.");
        Some(found.filter(|_| number("NCCL_IB_DISABLE").is_some_and(|off| off != 0))?.on_value(setting))
    });
    channels.into_iter().chain(network)
}

fn of_error(scope: &Scope, error: &SyntaxError) -> Option<Remark> {
    let version = version(scope);
    const FIX: &str = "Save the file with LF line ends.";
    let is_integer = names::variable(&error.name).is_some_and(|variable| variable.form == Form::Integer);
    match error.kind {
        SyntaxErrorKind::ConfCarriageReturn
            if !is_integer && version.is_none_or(|it| it < NcclVersion::new(2, 30, 3)) =>
        {
            // These must match a name, or NCCL does not start.
            let is_fatal = scope.facts.setting(&error.name).is_some_and(|setting| {
                let is_one_name = !setting.value.is_empty() && !setting.value.contains(['^', ',', ':']);
                setting.source == error.source
                    && is_one_name
                    && matches!(&*error.name, "NCCL_NET" | "NCCL_SOCKET_IFNAME")
            });
            let severity = if is_fatal && version.is_some() { Severity::Fail } else { Severity::Warn };
            remark(severity, "ends in a carriage return (CRLF), which NCCL before 2.30.3 keeps in the value", FIX)
        }
        SyntaxErrorKind::ShellCarriageReturn => {
            warn("is in a script with CRLF line ends, and a shell keeps each carriage return", FIX)
        }
        SyntaxErrorKind::UnquotedValue => {
            warn("has a value that is not a string, which Kubernetes refuses", "Put the value in quotes.")
        }
        _ => None,
    }
}

fn of_value(name: &str, value: &str, version: Option<NcclVersion>) -> Option<Remark> {
    let Some(variable) = names::variable(name) else {
        return leftovers(value).filter(|_| name.starts_with("FI_") || name.starts_with("UCX_"));
    };
    match variable.form {
        _ if !variable.is_read_by(version) => None,
        Form::Integer => integer(name, value, version),
        Form::Unknown => None,
        Form::Text if name == "NCCL_DEBUG_TIMESTAMP_FORMAT" => None,
        // A level's digit is read like an integer.
        Form::Text if name.ends_with("_LEVEL") && value.starts_with(|c: char| c.is_ascii_digit()) => None,
        Form::Text => match (leftovers(value), keywords::of_value(name, value, version)) {
            (Some(cause), Some(effect)) => Some(Remark { severity: effect.severity.max(cause.severity), ..cause }),
            (Some(cause), None) if name == "NCCL_NET" => Some(Remark { severity: Severity::Fail, ..cause }),
            (cause, effect) => cause.or(effect),
        },
    }
}

/// What a shell would have taken off or expanded.
fn leftovers(value: &str) -> Option<Remark> {
    if value.starts_with(QUOTES) || value.ends_with(QUOTES) {
        warn("keeps its quotes as part of the value", "Remove the quotes.")
    } else if [" #", "\t#", " //", "\t//"].iter().any(|mark| value.contains(mark)) {
        warn("keeps the comment as part of the value", "Move the comment to a line of its own.")
    } else if value.contains(" NCCL_") {
        warn("takes the rest of the line as its value", "Give each setting a line of its own.")
    } else if value.trim() != value {
        warn("keeps the blank at its start or end as part of the value", "Remove the blank.")
    } else if value.starts_with('~') || value.contains('$') {
        warn("is taken word for word: NCCL expands neither `~` nor `$`", "Write the value out in full.")
    } else {
        None
    }
}

fn integer(name: &str, value: &str, version: Option<NcclVersion>) -> Option<Remark> {
    let (number, rest) = leading_integer(value);
    let Some(number) = number else {
        return warn("is too large, so NCCL keeps its default", "Write a smaller number.");
    };
    let bare = value.trim().trim_matches(QUOTES).to_lowercase();
    let comment = rest.split(['#', '/']).next().unwrap_or_default();
    let is_note = rest.len() < value.len()
        && !comment.contains(char::is_alphanumeric)
        && (!rest.starts_with('/') || rest.starts_with("//"));
    let decimal = value[..value.len() - rest.len()].trim().parse::<i64>();
    match bare.as_str() {
        _ if value.is_empty() => None,
        "true" | "yes" | "on" => warn("is read as 0, which means off", format!("Write {name}=1.")),
        "false" | "no" | "off" => remark(Severity::Info, "is read as 0, like any word", format!("Write {name}=0.")),
        _ if value.trim_start().starts_with(QUOTES) => {
            let severity = if bare == "0" { Severity::Info } else { Severity::Warn };
            remark(severity, "is read as 0, because of its quotes", "Remove the quotes.")
        }
        _ if rest.contains('=') && !is_note => {
            warn("takes the rest of the line, which is lost", "Give each setting a line of its own.")
        }
        _ if !is_note => warn(format!("is read as {number}"), "Write a plain integer, with no unit or separator."),
        _ if decimal.is_ok_and(|decimal| decimal != number) => {
            warn(format!("is read as octal, so as {number}"), "Remove the leading zero.")
        }
        _ => out_of_range(name, number, version),
    }
}

fn out_of_range(name: &str, number: i64, version: Option<NcclVersion>) -> Option<Remark> {
    let max_channels = if version.is_some_and(|version| version < NcclVersion::new(2, 25, 1)) { 32 } else { 64 };
    match name {
        "NCCL_MIN_NCHANNELS" if number > max_channels => warn(
            format!("is cut to {max_channels}, the most channels that NCCL has"),
            format!("Write {max_channels} or less."),
        ),
        "NCCL_NTHREADS" if number > 0 && (number % 32 != 0 || !(64..=512).contains(&number)) => {
            warn("is replaced by NCCL's own limit", "Write a multiple of 32, from 64 to 512.")
        }
        _ => {
            let (_, range) = RANGES.iter().find(|(known, range)| *known == name && !range.contains(&number))?;
            let span = format!("{} to {}", range.start(), range.end());
            warn(format!("is outside {span}, so it does not do what it says"), format!("Write a number from {span}."))
        }
    }
}
