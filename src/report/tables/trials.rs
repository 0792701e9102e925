//! How each trial across nodes went, in words, with the figure by which it was judged.

use std::cmp::Reverse;

use itertools::Itertools;

use super::evidence::outcome;
use super::{Row, Table};
use crate::analysis::cluster::expect::{TrialSpeed, expectation, figure};
use crate::analysis::{Aspect, Blame, Doubt, Slowness, TrialStatus, off_their_rail};
use crate::model::{Lane, Outcome, Status, Trial};
use crate::text::{rate, some_of};

#[derive(Clone)]
pub struct TrialResult {
    /// `None` if the trial proves nothing, or nothing about speed.
    pub status: Option<Status>,
    pub word: &'static str,
    /// The bus bandwidth, where that is what decided the result.
    pub gbps: Option<f64>,
    pub figure: String,
    pub expected: String,
    /// How the figure compares, or what went wrong.
    pub note: String,
}

/// One for each trial, in order.
pub fn results(blame: &Blame) -> Vec<TrialResult> {
    blame.trials().map(|(trial, status)| result(blame, trial, status)).collect()
}

fn result(blame: &Blame, trial: &Trial, status: &TrialStatus) -> TrialResult {
    let plain = |status, word, note: &str| TrialResult {
        status,
        word,
        gbps: None,
        figure: String::new(),
        expected: String::new(),
        note: note.into(),
    };
    let timed = |status, word, note: Option<&str>| {
        let Some(speed) = figure(blame.cluster, trial) else { return plain(status, word, "speed is not judged") };
        let links = expectation(blame.request, blame.cluster, trial, &speed);
        let TrialSpeed { collective, busbw_gbps, .. } = speed;
        let share = links.as_ref().map_or("no floor applies".into(), |links| links.describe(busbw_gbps));
        TrialResult {
            gbps: Some(busbw_gbps),
            figure: format!("{busbw_gbps:.1} GB/s {collective}"),
            expected: links.map(|links| format!("{} GB/s", rate(links.typical_gbps()))).unwrap_or_default(),
            ..plain(status, word, note.unwrap_or(&share))
        }
    };
    let ending = || {
        let endings = trial.by_member.iter().map(|sent| outcome(&sent.outcome));
        endings.max().unwrap_or_else(|| outcome(&Outcome::Unknown))
    };
    match status {
        TrialStatus::Good => timed(Some(Status::Pass), "ok", None),
        TrialStatus::Unjudged(Doubt::FasterThanItsLinks) => timed(None, "not judged", Some("too fast for its links")),
        TrialStatus::Unjudged(Doubt::TooFewCpus) => timed(None, "not judged", Some("a node has fewer CPUs than ranks")),
        TrialStatus::Slow(Slowness { aspect, severity, measured, expected, ratio, .. }) => {
            let slow = plain(Some((*severity).into()), "slow", ratio);
            let (gbps, us) = (format!("{} GB/s", rate(*expected)), format!("{expected:.1} us"));
            match aspect {
                Aspect::Bandwidth => TrialResult { expected: gbps, ..timed(slow.status, slow.word, Some(ratio)) },
                Aspect::Named(name) => {
                    TrialResult { figure: format!("{measured:.1} GB/s {name}"), expected: gbps, ..slow }
                }
                Aspect::Alltoall => {
                    TrialResult { figure: format!("{measured:.1} GB/s alltoall"), expected: gbps, ..slow }
                }
                Aspect::Latency => TrialResult { figure: format!("{measured:.1} us latency"), expected: us, ..slow },
                Aspect::Loss => TrialResult { word: "lossy", figure: format!("{measured} packets resent"), ..slow },
            }
        }
        TrialStatus::Corrupt => plain(Some(Status::Fail), "wrong data", ""),
        TrialStatus::Broken => {
            let (status, word, how) = ending();
            plain(Some(status), word, &how)
        }
        TrialStatus::Void => {
            let on_sockets = some_of(off_their_rail(trial).into_iter().map(|member| blame.cluster.name(member)));
            let why = match ending() {
                _ if trial.is_refused() => "NCCL does not offer this path here".into(),
                _ if !on_sockets.is_empty() => format!("{on_sockets} used sockets"),
                _ if trial.by_member.len() < trial.members.len() => "a node did not answer".into(),
                (Status::Pass, ..) => "nothing was measured".into(),
                (_, word, how) => format!("{word} {how}"),
            };
            plain(None, "no result", why.trim_end())
        }
    }
}

/// The worst come first.
pub fn table(blame: &Blame, results: &[TrialResult]) -> Option<Table> {
    let row = |(trial, result): (&Trial, &TrialResult)| {
        let Lane { rail, gpu, soak, path } = trial.lane;
        let rail = rail.map(|rail| rail.to_string()).or(gpu.map(|gpu| format!("GPU {gpu}"))).unwrap_or("all".into());
        let purpose = [trial.purpose.to_string()].into_iter().chain(soak.then(|| "soak".into()));
        let purpose = purpose.chain(path.map(|it| it.to_string())).join(", ");
        let names = some_of(trial.members.iter().map(|&member| blame.cluster.name(member)));
        let TrialResult { status, word, figure, expected, note, .. } = result.clone();
        Row::new(status, [word.into(), trial.round.to_string(), purpose, names, rail, figure, expected, note])
    };
    let rank = |result: &TrialResult| (Reverse(result.status.filter(|&it| it > Status::Pass)), result.status.is_some());
    let rows = blame.cluster.trials.iter().zip(results).sorted_by_key(|(_, result)| rank(result)).map(row);
    let head = &["Result", "Round", "Purpose", "Nodes", "Rail", "Measured", "Expected", "Judged"];
    Table::new("Trials across nodes, worst first", head, rows)
}
