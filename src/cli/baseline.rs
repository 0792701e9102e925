//! The flags that compare a result with a stored bundle.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::flags::JudgeFlags;
use super::record::reveal_own_boot;
use crate::analysis::compare::{self, DEFAULT_TOLERANCE_PERCENT};
use crate::analysis::counters::{Periods, as_previous};
use crate::model::{Bundle, Node, Previous, Sourced, Status};
use crate::{parse, rules};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Judging")]
pub struct BaselineFlags {
    /// Fail if the result is worse than this earlier bundle, of the same node or of a known-good twin
    #[arg(long, value_name = "BUNDLE")]
    pub baseline: Option<PathBuf>,
    #[command(flatten)]
    pub tolerance: Tolerance,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Judging")]
pub struct Tolerance {
    /// How much slower a figure may be, beyond noise [default: 5%]
    #[arg(long = "tolerance", value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    given: Option<f64>,
}

impl Tolerance {
    pub fn percent(&self) -> f64 {
        self.given.unwrap_or(DEFAULT_TOLERANCE_PERCENT)
    }
}

fn percent(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').trim().parse::<f64>() {
        Ok(share) if share > 0.0 && share < 1.0 && !text.contains('%') => {
            Err(format!("write {}% or {share}%, whichever you mean", (share * 1e6).round() / 1e4))
        }
        Ok(percent) if (0.0..100.0).contains(&percent) => Ok(percent),
        _ => Err("expected a percentage from 0 to below 100, such as 5%".into()),
    }
}

/// The counters of a baseline's nodes, by name.
#[derive(Default)]
pub struct Earlier(Vec<(String, Sourced<Previous>)>);

impl Earlier {
    /// Only a run that came first can show what happened since.
    fn of(old: &Bundle, new: &Bundle, file: &str) -> Self {
        let is_itself = old.time == new.time && old.duration_s() == new.duration_s();
        let nodes = old.nodes.iter().filter(|node| node.is_live() && old.time <= new.time && !is_itself);
        let counters = |node: &Node| {
            let mut previous = as_previous(old, node, file, true);
            if new.redacted.is_none() {
                reveal_own_boot(&mut previous, old);
            }
            (node.name.clone(), previous)
        };
        Self(nodes.map(counters).collect())
    }

    /// A container has a new name each time, so a lone node is tried under any. The boot id then decides.
    pub fn give_to(&self, bundle: &mut Bundle) {
        let is_alone = self.0.len() == 1 && bundle.nodes.len() == 1;
        for node in bundle.nodes.iter_mut().filter(|node| node.is_live() && node.summary.is_none()) {
            node.facts.previous.retain(|previous| !previous.is_baseline);
            let own = self.0.iter().find(|(name, _)| is_alone || *name == node.name);
            node.facts.previous.extend(own.map(|(_, previous)| previous.clone()));
        }
    }
}

/// Whether any node's findings rest on the counters of a baseline.
fn compares_counters(bundle: &Bundle) -> bool {
    bundle.nodes.iter().any(|node| Periods::new(node, bundle.time).earlier().iter().any(|it| it.is_baseline))
}

impl BaselineFlags {
    /// Puts the baseline in the bundle, where judging finds it.
    pub fn attach(&self, bundle: &mut Bundle) -> Result<Earlier> {
        let mut earlier = Earlier::default();
        if let Some(path) = &self.baseline {
            ensure!(!bundle.is_of_other_bundles(), "a fleet's report or a history cannot have a baseline");
            let old = load_run(path)?;
            ensure!(
                bundle.simulated || !old.simulated,
                "{} is simulated, so it cannot be the baseline of a real run",
                path.display()
            );
            let file = path.display().to_string();
            earlier = Earlier::of(&old, bundle, &file);
            earlier.give_to(bundle);
            bundle.baseline = Some(compare::baseline::from_bundle(&old, file, self.tolerance.percent()));
        } else if let Some(percent) = self.tolerance.given {
            ensure!(bundle.baseline.is_some(), "--tolerance needs a baseline to compare with: give --baseline");
            bundle.baseline.iter_mut().for_each(|baseline| baseline.tolerance_percent = percent);
        }
        Ok(earlier)
    }

    /// Judges a stored bundle again if that was asked for, or if a flag asks something new of it.
    pub fn revise(&self, bundle: &mut Bundle, judge: &JudgeFlags, rejudge: bool) -> Result<()> {
        let compared_counters = compares_counters(bundle);
        self.attach(bundle)?;
        if rejudge || judge.any_given() {
            ensure!(
                !bundle.is_of_other_bundles() || !judge.any_given(),
                "a fleet's report or a history does not hold its nodes' evidence: give the judging flags to `fabcheck {}`",
                bundle.command
            );
            judge.apply(&mut bundle.request)?;
            rules::judge(bundle);
        } else if self.baseline.is_some() && (compared_counters || compares_counters(bundle)) {
            rules::judge(bundle);
        } else if self.baseline.is_some() || self.tolerance.given.is_some() {
            let (mut findings, mut checks) = (bundle.findings.clone(), bundle.checks.clone());
            rules::comparison::inspect(bundle, &mut findings, &mut checks);
            rules::conclude(bundle, findings, checks);
        }
        Ok(())
    }
}

/// A bundle that holds the evidence of one or more nodes.
pub fn load_run(path: &Path) -> Result<Bundle> {
    require_evidence(parse::bundle::load(path)?, path)
}

pub fn require_evidence(mut bundle: Bundle, path: &Path) -> Result<Bundle> {
    ensure!(!bundle.nodes.is_empty(), "cannot compare {}: it holds no node's evidence", path.display());
    // One that was saved before it was judged.
    if bundle.findings.is_empty() && bundle.verdict.status != Status::Pass {
        rules::judge(&mut bundle);
    }
    Ok(bundle)
}
