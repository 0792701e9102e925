//! Identifiers that have no shape of their own. They are learned where they stand in a known place, then replaced
//! everywhere.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::{Captures, Regex};
use serde_json::Value;

use super::pseudonym::Key;
use crate::analysis::gpu_model;
use crate::model::{Bundle, Node, RuleId};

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
    (Kind::Serial, r"(?i)serial number *: *<>"),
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
    /// Built when it is needed, and dropped when a name is added.
    finder: Option<AhoCorasick>,
}

impl Names {
    pub fn add(&mut self, key: &Key, kind: Kind, name: &str) {
        // A host's several tasks are named HOST+RANK.
        let name = name.split('+').next().unwrap_or_default().trim().to_ascii_lowercase();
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

/// What follows `/scratch/` or the like is usually a user's or a project's name. It may as well be an everyday word,
/// so it is replaced only there.
pub fn replace_folders<'a>(key: &Key, text: &'a str) -> Cow<'a, str> {
    static FOLDER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?-u)((?:/(?:scratch|work|lustre|gpfs|fsx|nfs|projects?|proj|users|home)\d*)+/)(\w[\w.-]*)/";
        Regex::new(pattern).expect("it is valid")
    });
    FOLDER.replace_all(text, |found: &Captures| match tells_something(&found[2].to_ascii_lowercase()) {
        true => format!("{}{}/", &found[1], key.name("user", &found[2])),
        false => found[0].to_owned(),
    })
}

/// `node1` is not part of `node10`, but a name as odd as `node731` is part of `node731ib`.
fn stands_alone(before: &str, name: &str, after: &str) -> bool {
    let odd = name.len() >= 6 && name.contains(char::is_numeric) && name.contains(char::is_alphabetic);
    let joins = |c: char| if odd { c.is_ascii_digit() } else { c.is_ascii_alphanumeric() };
    !after.starts_with(joins) && (odd || !before.ends_with(joins))
}

/// The domain that follows a host name, which is not a file's extension.
fn domain_at(text: &str) -> Option<&str> {
    const EXTENSIONS: [&str; 10] = ["json", "log", "txt", "xml", "html", "md", "prom", "out", "err", "gz"];
    let rest = text.strip_prefix('.')?;
    let domain = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-').next()?.trim_end_matches('.');
    let (_, last) = domain.rsplit_once('.')?;
    (last.bytes().all(|byte| byte.is_ascii_alphabetic()) && !EXTENSIONS.contains(&last)).then_some(domain)
}

fn is_public(name: &str) -> bool {
    [".nvidia.com", ".github.com", ".kernel.org", ".pytorch.org"]
        .iter()
        .any(|domain| name.ends_with(domain) || name == &domain[1..])
}

/// A name such as `root`, `gpu` or `12` identifies nobody, and replacing it would wreck the evidence.
fn tells_something(name: &str) -> bool {
    static VOCABULARY: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
        let mut terms =
            String::from("localhost root rank nvidia ubuntu unknown environment users home nic pair config log logs ");
        // The rules read a GPU's model from its name.
        terms.extend(gpu_model::names().map(|name| format!("{name} ")));
        terms += "tesla geforce rtx sxm nvl dgx hgx vm ";
        terms.extend(RuleId::known().map(|id| format!("{id} ")));
        add_terms(schemars::schema_for!(Bundle).as_value(), &mut terms);
        let words = terms.split([' ', '-', '_']).chain(terms.split(' '));
        words.map(str::to_ascii_lowercase).collect()
    });
    let part_of_a_number = name.len() <= 2 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
        || name.len() <= 5 && name.bytes().all(|byte| byte.is_ascii_digit());
    let is_placeholder = [Node::UNNAMED, Node::ALL_HOSTS].contains(&name);
    name.len() > 1 && !part_of_a_number && !is_placeholder && !VOCABULARY.contains(name)
}

/// The schema's field names and fixed values.
fn add_terms(schema: &Value, terms: &mut String) {
    match schema {
        Value::String(term) => *terms += &format!("{term} "),
        Value::Array(items) => items.iter().for_each(|item| add_terms(item, terms)),
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "description") {
                *terms += &format!("{name} ");
                add_terms(value, terms);
            }
        }
        _ => {}
    }
}
