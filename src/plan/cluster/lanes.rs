//! The stages that take one rail or one GPU of each member, a soak's length of time, or another path through NCCL.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Planner, trial};
use crate::analysis::off_their_rail;
use crate::analysis::paths::Reach;
use crate::model::{Lane, NcclPath, Purpose, TaskRank, Trial, TrialKind};

/// All rails run side by side, as they do in a job: each has a GPU and adapters of its own.
pub fn rails(planner: &Planner) -> Vec<Trial> {
    let on_rails = by_rail(planner, &planner.fit).into_iter().filter(|(lane, _)| lane.rail.is_some());
    on_rails.flat_map(|(lane, able)| planner.pair_up(TrialKind::Rail, lane, &able)).collect()
}

/// Each rail with the members that can use it. Those without rails of their own are in the default lane.
fn by_rail(planner: &Planner, chosen: &[TaskRank]) -> Vec<(Lane, Vec<TaskRank>)> {
    let (members, trials) = (&planner.cluster.members, &planner.cluster.trials);
    let fallen: BTreeSet<_> =
        trials.iter().flat_map(|it| off_their_rail(it).into_iter().map(|member| (it.lane.rail, member))).collect();
    let all_sent = trials.iter().filter(|trial| trial.lane.is_default()).flat_map(|trial| &trial.by_member);
    let on_sockets: BTreeSet<_> = all_sent.filter(|it| it.transport.uses_sockets()).map(|it| it.member).collect();
    let count_of = |member: &TaskRank| match members[*member].profile.rails.len() {
        count if on_sockets.contains(member) || members[*member].shares_gpu || count < 2 => 0,
        count => count,
    };
    let lanes = |(count, alike): (usize, Vec<TaskRank>)| {
        let able = |rail| alike.iter().copied().filter(|&member| !fallen.contains(&(rail, member))).collect();
        (0..count)
            .map(Some)
            .pad_using(1, |_| None)
            .map(|rail| (Lane { rail, ..Lane::default() }, able(rail)))
            .collect_vec()
    };
    chosen.iter().copied().into_group_map_by(count_of).into_iter().sorted().flat_map(lanes).collect()
}

/// In an NVLink domain, each GPU meets the one in its place on another tray. All places run side by side.
pub fn gpus(planner: &Planner) -> Vec<Trial> {
    let members = &planner.cluster.members;
    let all_sent = planner.cluster.trials.iter().flat_map(|trial| &trial.by_member);
    let linked: BTreeSet<_> = all_sent.filter(|it| it.transport.multi_node_nvlink).map(|it| it.member).collect();
    let able = planner.fit.iter().copied().filter(|it| linked.contains(it) && !members[*it].shares_gpu);
    let cliques = able.into_group_map_by(|&member| (members[member].profile.ranks, &members[member].profile.clique));
    let places = cliques.iter().filter(|((ranks, _), _)| *ranks > 1).sorted().flat_map(|((ranks, _), trays)| {
        (0..*ranks as usize).map(move |gpu| (Lane { gpu: Some(gpu), ..Lane::default() }, trays))
    });
    places.flat_map(|(lane, trays)| planner.pair_up(TrialKind::Gpu, lane, trays)).collect()
}

/// One long round on all rails, in pairs. Whatever did badly in it then meets a partner that did well.
pub fn soak(planner: &Planner) -> Vec<Trial> {
    let soaked =
        planner.cluster.trials.iter().filter(|it| it.kind == TrialKind::Soak && it.purpose == Purpose::Measure);
    let soaked = soaked.flat_map(|trial| &trial.members).copied().collect::<BTreeSet<_>>();
    // A node that hangs or corrupts data would end its partner's soak too. One that is only slow takes part.
    let failed = planner.blame.trials().filter(|(_, status)| status.is_failure()).flat_map(|(trial, _)| &trial.members);
    let broken = &failed.copied().collect::<BTreeSet<_>>() & &planner.blame.suspects(Lane::default());
    let is_chosen =
        |member: &TaskRank| if soaked.is_empty() { !broken.contains(member) } else { soaked.contains(member) };
    let chosen =
        planner.fit.iter().copied().filter(|it| planner.request.soak_s.is_some() && is_chosen(it)).collect_vec();
    let in_lane = |(lane, able): (Lane, Vec<TaskRank>)| {
        let lane = Lane { soak: true, ..lane };
        if soaked.is_empty() {
            let pairs = divide(&able, able.len() / 2);
            return pairs.map(|pair| trial(TrialKind::Soak, Purpose::Measure, lane, pair)).collect();
        }
        let again = planner.pair_up(TrialKind::Soak, lane, &able).into_iter();
        again.map(|trial| Trial { purpose: Purpose::Retest, ..trial }).collect_vec()
    };
    by_rail(planner, &chosen).into_iter().flat_map(in_lane).collect()
}

/// One round for each path, in the groups that have floors. Pairs then look into a failure, on the same path.
pub fn paths(planner: &Planner) -> Vec<Trial> {
    let Some(reach) = Reach::of_cluster(&planner.blame).filter(|_| planner.request.all_paths) else {
        return Vec::new();
    };
    let next_on = |path: NcclPath| {
        // PAT works only with one rank on each node.
        let lane = Lane { path: Some(path), gpu: (path == NcclPath::Pat).then_some(0), ..Lane::default() };
        let mut statuses = planner.blame.trials().filter(|(trial, _)| trial.lane == lane).peekable();
        if statuses.peek().is_none() {
            let groups = divide(&planner.fit, planner.fit.len().div_ceil(planner.group_size().max(3)));
            groups.map(|members| trial(TrialKind::Path, Purpose::Path, lane, members)).collect()
        } else if statuses.any(|(_, status)| status.is_failure()) {
            let pairs = planner.pair_up(TrialKind::Path, lane, &planner.fit).into_iter();
            pairs.map(|trial| Trial { purpose: Purpose::Isolate, ..trial }).collect()
        } else {
            Vec::new()
        }
    };
    let possible = NcclPath::all().filter(|&path| reach.obstacle(path).is_none());
    possible.map(next_on).find(|trials| !trials.is_empty()).unwrap_or_default()
}

/// Into so many runs of nearly equal length.
pub fn divide(members: &[TaskRank], count: usize) -> impl Iterator<Item = &[TaskRank]> {
    (0..count).map(move |run| &members[run * members.len() / count..(run + 1) * members.len() / count])
}
