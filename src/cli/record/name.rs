//! A record's file name. It holds all that thinning needs, so that a folder is thinned without being read.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::model::Status;

const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";

/// Written as `20270102T113724.031415Z-probe-pass-8c1f02aa-5d41402a.json`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// When it was saved.
    pub time: Timestamp,
    pub command: String,
    pub status: Status,
    /// A checksum of the faults, the parts that were judged, the software and the boot. It differs if any of them changed.
    pub state: u32,
    /// A checksum of the file, which proves that fabcheck wrote it.
    pub content: u32,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, command, status, state, content } = self;
        write!(f, "{}-{command}-{status}-{state:08x}-{content:08x}.json", time.strftime(TIME))
    }
}

impl Name {
    /// `None` for any name that `--record` would not have written.
    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.strip_suffix(".json")?.split('-').collect();
        let [time, command, status, state, content] = fields[..] else { return None };
        let statuses = [Status::Pass, Status::Warn, Status::Inconclusive, Status::Fail];
        let name = Self {
            time: TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?,
            command: command.into(),
            status: statuses.into_iter().find(|known| known.to_string() == status)?,
            state: u32::from_str_radix(state, 16).ok()?,
            content: u32::from_str_radix(content, 16).ok()?,
        };
        (name.to_string() == text).then_some(name)
    }
}
