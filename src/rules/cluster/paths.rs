//! One check for each path of `--all-paths` between nodes.

use itertools::Itertools;

use crate::analysis::paths::Reach;
use crate::analysis::{Blame, went_wrong};
use crate::model::{CheckResult, NcclPath, Outcome, Purpose, Stage};
use crate::rules::nccl::paths::{not_run, of_a_run};

pub fn checks(blame: &Blame) -> Vec<CheckResult> {
    let reach = Reach::of_cluster(blame);
    let check = |path: NcclPath| {
        let own = blame.trials().filter(|(trial, _)| trial.lane.path == Some(path) && trial.purpose == Purpose::Path);
        let Some((trial, _)) = own.max_by_key(|(_, status)| (status.is_failure(), !status.has_passed())) else {
            return not_run(path, reach.as_ref(), "job");
        };
        let outcomes =
            trial.by_member.iter().map(|sent| &sent.outcome).pad_using(trial.members.len(), |_| &Outcome::Unknown);
        let outcome =
            outcomes.max_by_key(|it| (it.lacks_the_algorithm(), went_wrong(it), **it != Outcome::Finished))?;
        let is_wrong = |sent: &&crate::model::MemberResult| sent.results.iter().any(|row| row.wrong > Some(0));
        let results = trial.by_member.iter().find_or_first(is_wrong).into_iter().flat_map(|sent| &sent.results);
        let choices = trial.by_member.first().map_or(&[][..], |sent| &sent.transport.choices);
        of_a_run(path, outcome, &results.collect_vec(), choices)
    };
    let is_wanted = blame.request.all_paths && blame.request.wants(Stage::Nccl) && blame.cluster.members.len() > 1;
    NcclPath::all().filter(|_| is_wanted).filter_map(check).collect()
}
