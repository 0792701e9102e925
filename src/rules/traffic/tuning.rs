//! The check that tells what `--vary` found.

use crate::analysis::tuning::{rank, worth_setting};
use crate::model::Finding;
use crate::rules::{CheckOutcome, Scope};

pub fn inspect(scope: &Scope, _: &mut Vec<Finding>) -> CheckOutcome {
    let ranked = rank(scope.node);
    match (ranked.len(), worth_setting(&ranked).join(", ")) {
        (0, _) => CheckOutcome::Unlisted,
        (count, winners) if winners.is_empty() => {
            CheckOutcome::Seen(format!("{count} variants; none gained more than the noise"))
        }
        (count, winners) => CheckOutcome::Seen(format!("{count} variants; worth setting: {winners}")),
    }
}
