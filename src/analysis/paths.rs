//! Which of the paths of `--all-paths` apply to a communicator, and which of them NCCL really took.

use itertools::Itertools;

use super::{Blame, TrialStatus};
use crate::model::{Buffers, Choice, NcclPath, NcclVersion, Node, Origin, Outcome, Purpose, Transport, TrialKind};

const FIRST_WITH_PAT: NcclVersion = NcclVersion::new(2, 23, 0);

/// What a communicator was like under NCCL's defaults.
pub struct Reach {
    pub ranks: u32,
    pub spans_nodes: bool,
    pub has_nvls: bool,
    pub version: Option<NcclVersion>,
}

impl Reach {
    /// `None` unless all of the node's own collectives ran to their end with the right results.
    pub fn of_node(node: &Node) -> Option<Self> {
        let attempts =
            node.attempts.iter().enumerate().filter(|(_, it)| it.purpose == Purpose::Measure && it.is_first_hand());
        let attempts = attempts.filter_map(|(index, it)| Some((index, it, it.job.collective()?))).collect_vec();
        let is_right = |index| node.collectives_of(index).all(|result| result.corruption.is_none());
        let &(last, _, job) =
            attempts.last().filter(|_| attempts.iter().all(|&(at, it, _)| it.finished() && is_right(at)))?;
        let transport = transport_of(node, last);
        Some(Self {
            ranks: job.ranks(),
            spans_nodes: transport.is_some_and(|it| it.nodes > Some(1)),
            has_nvls: transport.is_some_and(|it| it.nvls == Some(true)),
            version: node.facts.nccl_version(),
        })
    }

    /// `None` unless all nodes have run together, and nothing under NCCL's defaults has hung or been wrong.
    pub fn of_cluster(blame: &Blame) -> Option<Self> {
        let by_default = || blame.trials().filter(|(trial, _)| trial.lane.path.is_none());
        let (whole, _) =
            by_default().find(|(it, status)| it.kind == TrialKind::Whole && **status != TrialStatus::Void)?;
        let transport = &whole.by_member.first()?.transport;
        by_default().all(|(_, status)| !status.is_failure()).then(|| Self {
            ranks: blame.cluster.ranks_in(whole),
            spans_nodes: true,
            has_nvls: transport.nvls == Some(true),
            version: transport.nccl_version.as_ref().and_then(|version| version.parse().ok()),
        })
    }

    /// Why the path is not worth a start-up of NCCL.
    pub fn obstacle(&self, path: NcclPath) -> Option<String> {
        use NcclPath::{CollnetChain, CollnetDirect, Nvls, NvlsTree, Pat};
        let since = if path == Pat { FIRST_WITH_PAT } else { path.method().buffers.since() };
        match path {
            _ if self.version.is_some_and(|version| version < since) => Some(format!("it needs NCCL {since}")),
            _ if self.ranks == 1 && path.algorithm().is_some() => Some("one rank uses no algorithm".into()),
            NvlsTree | CollnetChain | CollnetDirect | Pat if !self.spans_nodes => Some("it needs several nodes".into()),
            Nvls | NvlsTree if !self.has_nvls => Some("NCCL set up no NVLink SHARP".into()),
            _ => None,
        }
    }
}

/// Why a run that was to take the path did not, although nothing went wrong. `choices` are from its log.
pub fn not_taken(path: NcclPath, outcome: &Outcome, choices: &[Choice]) -> Option<String> {
    if outcome.lacks_the_algorithm() {
        return Some("NCCL does not offer it on these ranks".into());
    }
    let wanted = path.algorithm().or((path.method().buffers == Buffers::Symmetric).then_some(Choice::SYMMETRIC))?;
    let is_avoided = !choices.is_empty() && choices.iter().all(|choice| choice.algorithm != wanted);
    (*outcome == Outcome::Finished && is_avoided).then(|| format!("NCCL took {} in its place", describe(choices)))
}

/// `Ring/LL, NVLS/Simple`. Symmetric kernels are many, and count as one.
pub fn describe<'a>(choices: impl IntoIterator<Item = &'a Choice>) -> String {
    let name =
        |it: &Choice| if it.algorithm == Choice::SYMMETRIC { "symmetric kernels".into() } else { it.to_string() };
    choices.into_iter().map(name).unique().join(", ")
}

pub fn transport_of(node: &Node, attempt: usize) -> Option<&Transport> {
    node.facts.transports.iter().find(|it| it.origin == Origin::Attempt(attempt)).map(|it| &it.fact)
}
