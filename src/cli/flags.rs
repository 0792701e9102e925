//! Groups of flags that several commands share.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::host::system_path;
use crate::model::{Policy, Request};
use crate::parse::policy;

pub const LONGEST_TIME: Duration = Duration::from_secs(366 * 24 * 3600);

/// What the node should be, and how harshly to judge it.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Judging")]
pub struct JudgeFlags {
    /// Fail unless this many GPUs are usable
    #[arg(long, value_name = "N")]
    expect_gpus: Option<u32>,
    #[command(flatten)]
    site: SiteFlags,
    /// Kernel log errors from before the run warn if they are this recent [default: 1h]
    #[arg(long, value_name = "T", value_parser = seconds)]
    since: Option<f64>,
}

impl JudgeFlags {
    pub fn any_given(&self) -> bool {
        *self != Self::default()
    }

    /// Overrides only what was given, so that a stored request keeps the rest.
    pub fn apply(&self, request: &mut Request) -> Result<()> {
        self.demands().map(|demands| demands.apply(request))
    }

    pub fn demands(&self) -> Result<Demands> {
        let (policy, strict) = (self.site.policy()?, self.site.strict);
        Ok(Demands { expect_gpus: self.expect_gpus, since_s: self.since, policy, strict })
    }
}

/// The judging flags with their policy, which is read once since it may come from a pipe.
#[derive(Default, PartialEq)]
pub struct Demands {
    expect_gpus: Option<u32>,
    since_s: Option<f64>,
    policy: Option<Policy>,
    strict: bool,
}

impl Demands {
    pub fn apply(&self, request: &mut Request) {
        request.expect_gpus = self.expect_gpus.or(request.expect_gpus);
        request.since_s = self.since_s.or(request.since_s);
        request.policy = self.policy.clone().or(request.policy.take());
        request.strict |= self.strict;
    }
}

/// Those of the judging flags that bear on files as well as on nodes.
#[derive(clap::Args, Default, PartialEq)]
pub struct SiteFlags {
    /// The site's demands: a name that `fabcheck policy` lists, or a file [default: /etc/fabcheck/policy.toml]
    #[arg(long, value_name = "NAME|FILE")]
    policy: Option<PathBuf>,
    /// Treat warnings as failures
    #[arg(long)]
    strict: bool,
}

impl SiteFlags {
    pub fn apply(&self, request: &mut Request) -> Result<()> {
        Demands { policy: self.policy()?, strict: self.strict, ..Demands::default() }.apply(request);
        Ok(())
    }

    fn policy(&self) -> Result<Option<Policy>> {
        let checks = &crate::rules::check_names();
        let default =
            || policy::parse(policy::DEFAULT_PATH, &policy::source(&system_path(policy::DEFAULT_PATH))?, checks);
        let named = self.policy.as_deref().map(|name| policy::load(name, checks));
        named.or_else(|| has_default_policy().then(default)).transpose()
    }
}

/// One that is there but cannot be read counts, so that it is refused and not passed over.
pub fn has_default_policy() -> bool {
    let found = system_path(policy::DEFAULT_PATH).symlink_metadata();
    found.err().is_none_or(|error| error.kind() == ErrorKind::PermissionDenied)
}

/// A length of time such as `90s` or `1h30m`. A bare number is seconds.
pub fn seconds(text: &str) -> Result<f64, String> {
    let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match bare.map_or_else(|| humantime::parse_duration(text), Ok) {
        Ok(time) if time > LONGEST_TIME => Err("it is over the limit of one year".into()),
        Ok(time) => Ok(time.as_secs_f64()),
        Err(_) => Err("expected a length of time such as 500ms, 30s or 5m".into()),
    }
}
