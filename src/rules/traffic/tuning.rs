//! The check that tells what `--vary` found.

use crate::analysis::tuning::{rank, worth_setting};
use crate::model::Finding;
use crate::rules::{Looked, Scope};

pub fn inspect(scope: &Scope, _: &mut Vec<Finding>) -> Looked {
    let ranked = rank(scope.node);
    match (ranked.len(), worth_setting(&ranked).join(", ")) {
        (0, _) => Looked::Nothing,
        (count, winners) if winners.is_empty() => {
            Looked::At(format!("{count} variants; none gained more than the noise"))
        }
        (count, winners) => Looked::At(format!("{count} variants; worth setting: {winners}")),
    }
}
