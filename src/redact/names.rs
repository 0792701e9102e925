//! Identifiers that have no shape of their own. They are learned where they stand in a known place, then replaced
//! everywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;

use super::paths;
use super::pseudonym::Key;
use super::vocabulary::tells_something;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Host,
    Domain,
    User,
    Serial,
}

/// `<>` marks where the name stands.
const PLACES: &[(Kind, &str)] = &[
    (Kind::Host, r"<>:\d+:\d+ \[\d+\] "),
    (Kind::Host, r"(?:[A-Z][a-z]{2} +\d+ |\dT)\d\d:\d\d:\d\d[0-9.:+Z-]* <> [\w.-]+(?:\[\d+\])?: "),
    (Kind::Host, r"\[<>:\d+ *(?::\d+){0,2}\] "),
    (Kind::Host, r"node '([[:alnum:].-]+)_\d+_\d+'"),
    (Kind::Host, r"(?:on node|Node) <> (?:exited on|managing|running process)"),
    (Kind::Host, r"Pid +\d+ on +<> +device"),
    (Kind::Host, r"(?m)^ *<>(?::\d+)?: Test (?:NCCL|CUDA) failure"),
    (Kind::Host, r"\.\. <> pid \d+:"),
    (Kind::Host, r"(?:srun: error:|slurmstepd: error: \*\*\* \w+ [\d.]+ ON) <>(?:: task| CANCELLED)"),
    (Kind::Host, r"(?:_ADDR|_COMM_ID|HOSTID|HOSTNAME|hostname|NODENAME|LEADER|--leader)=<>"),
    (Kind::Host, r"fabcheck-<>-\d{8}T\d{6}Z"),
    (Kind::Host, r"\w@<>(?::[~/]| [\w~./-]+\][$#])"),
    (Kind::User, r"<>@[\w.-]+(?::[~/]| [\w~./-]+\][$#])"),
    (Kind::User, r"/(?:home|homes|[Uu]sers)/(?:[a-z]/)?<>"),
    (Kind::User, r"<>@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}\b"),
    (Kind::Host, r"\w@([\w-]+(?:\.[\w-]+)*\.[a-z]{2,})\b"),
    (Kind::Host, r"(?:^|[\s,])node:<>"),
    (Kind::Host, r"\b(?:https?|tcp|udp|grpc|etcd|redis)://(?:[!-.0-?A-~]*@)?<>"),
    (Kind::Host, r"(?:peer|to) <><\d+>"),
    (Kind::Host, r"(?:to|of|on|=) ?[(\[]<>(?:, \d+\)|\]:\d+)"),
    (Kind::Host, r"(?:\b|_)((?:ip|ec2)(?:-\d{1,3}){4})"),
    (Kind::Host, r"\bhost +: <>"),
    (Kind::Serial, r"(?i)serial number *: *<>"),
    (Kind::Serial, r"MNNVL rack serial <> slot"),
    (
        Kind::Host,
        r"\b([\w-]+(?:\.[\w-]+)+\.(?:com|net|org|edu|gov|io|ai|cloud|internal|local|lan|corp|cluster|(?:ac|co|com|edu|gov|org)\.[a-z]{2}))\b",
    ),
];

pub fn mentioned_in(text: &str) -> impl Iterator<Item = (Kind, &str)> {
    static PATTERNS: LazyLock<Vec<(Kind, Regex)>> = LazyLock::new(|| {
        let pattern = |place: &str| format!("(?-u){}", place.replace("<>", r"(\w(?:[\w.-]*\w)?)"));
        PLACES.iter().map(|&(kind, place)| (kind, Regex::new(&pattern(place)).expect("it is valid"))).collect()
    });
    PATTERNS.iter().flat_map(move |(kind, pattern)| {
        pattern.captures_iter(text).filter_map(move |found| Some((*kind, found.get(1)?.as_str())))
    })
}

#[derive(Default)]
pub struct Names {
    /// By the name in lower case.
    pseudonyms: BTreeMap<String, String>,
    files: BTreeSet<String>,
    /// Built when it is needed, and dropped when a name is added.
    finder: Option<AhoCorasick>,
}

impl Names {
    pub fn add(&mut self, key: &Key, kind: Kind, name: &str) {
        if self.pseudonyms.contains_key(&name.to_ascii_lowercase()) {
            return;
        }
        // A host's several tasks are named HOST+RANK.
        let name =
            name.split(|c| c == '+' && kind != Kind::Serial).next().unwrap_or_default().trim().to_ascii_lowercase();
        if self.pseudonyms.contains_key(&name) || name.parse::<IpAddr>().is_ok() || is_public(&name) {
            return;
        }
        if let (Kind::Host, Some((host, domain))) = (kind, name.split_once('.')) {
            self.add(key, Kind::Host, host);
            if domain.contains('.') {
                self.add(key, Kind::Domain, domain);
            }
            let pseudonym = format!("{}.{}", key.name("host", host), key.name("domain", domain));
            self.pseudonyms.insert(name, pseudonym);
        } else if tells_something(&name) {
            self.pseudonyms.insert(name.clone(), key.name(&kind.to_string(), &name));
        }
        self.finder = None;
    }

    /// A node that is named after the file gets the same pseudonym.
    pub fn add_file(&mut self, key: &Key, path: &str) {
        let path = path.trim_end_matches('/').to_ascii_lowercase();
        if !self.files.insert(path.clone()) {
            return;
        }
        let Some(pseudonym) = paths::file_pseudonym(key, &path) else { return };
        let base =
            path.rsplit('/').next().filter(|base| base.contains('.') && paths::file_pseudonym(key, base).is_some());
        for short in base.map(str::to_owned).into_iter().chain([path.replace('/', "_")]) {
            self.pseudonyms.entry(short).or_insert_with(|| pseudonym.clone());
        }
        self.pseudonyms.insert(path, pseudonym);
        self.finder = None;
    }

    /// The text between names goes through `between`.
    pub fn replace(&mut self, key: &Key, text: &str, between: impl Fn(&str) -> String) -> String {
        let finder = self.finder.get_or_insert_with(|| {
            let mut builder = AhoCorasick::builder();
            builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest);
            builder.build(self.pseudonyms.keys()).expect("the names of one bundle fit in an automaton")
        });
        let (mut replaced, mut done) = (String::new(), 0);
        for found in finder.find_iter(text) {
            let (before, name, after) = (&text[..found.start()], &text[found.range()], &text[found.end()..]);
            let Some(pseudonym) = self.pseudonyms.get(&name.to_ascii_lowercase()) else { continue };
            if found.start() < done || !stands_alone(before, name, after) {
                continue;
            }
            replaced += &between(&text[done..found.start()]);
            replaced += pseudonym;
            done = found.end();
            if let Some(domain) = domain_at(after).filter(|_| pseudonym.starts_with("host-")) {
                replaced += &format!(".{}", key.name("domain", domain));
                done += 1 + domain.len();
            }
        }
        replaced + &between(&text[done..])
    }
}

/// `node1` is not part of `node10`, but a name as odd as `node731` is part of `node731ib`.
fn stands_alone(before: &str, name: &str, after: &str) -> bool {
    let odd = name.len() >= 6 && name.contains(char::is_numeric) && name.contains(char::is_alphabetic);
    let joins = |c: char| if odd { c.is_ascii_digit() } else { c.is_ascii_alphanumeric() };
    !after.starts_with(joins) && (odd || !before.ends_with(joins))
}

/// The domain that follows a host name, which is not a file's extension.
fn domain_at(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('.')?;
    let domain = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-').next()?.trim_end_matches('.');
    let (_, last) = domain.rsplit_once('.')?;
    (last.bytes().all(|byte| byte.is_ascii_alphabetic()) && paths::extension(domain).is_none()).then_some(domain)
}

fn is_public(name: &str) -> bool {
    [".nvidia.com", ".github.com", ".kernel.org", ".pytorch.org"]
        .iter()
        .any(|domain| name.ends_with(domain) || name == &domain[1..])
}
