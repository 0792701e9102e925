//! Which measurements are in doubt: those that are slow, and those that fall short of the baseline. Each is measured
//! again before it counts.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::analysis::compare::{baseline, shortfall};
use crate::analysis::{Assessed, Speed};
use crate::model::{Bundle, Node, Series, Shape, TestKind};

/// Holds what is in doubt on the bundle's first node.
pub struct Retests<'a> {
    pub assessed: Vec<Assessed<'a>>,
    regressed: BTreeSet<Series>,
}

impl<'a> Retests<'a> {
    pub fn new(bundle: &'a Bundle, node: &'a Node) -> Self {
        let comparison = bundle.baseline.iter().flat_map(|stored| baseline::compare(bundle, stored)).next();
        let shifts = comparison.map(|comparison| comparison.shifts).unwrap_or_default();
        // A collective is retested at once, before those that would show its drop to be more than noise have run.
        let early =
            shifts.iter().filter(|shift| shift.series.test.shape() == Shape::Group && shift.is_past_tolerance());
        let regressed = shortfall::fallen(&shifts).chain(early).map(|shift| shift.series.clone()).collect();
        Self { assessed: Speed::new(&bundle.request, node).assess(), regressed }
    }

    pub fn has_regressed(&self, it: &Assessed) -> bool {
        it.can_be_retested() && self.regressed.contains(&it.series())
    }

    pub fn due(&self) -> impl Iterator<Item = &Assessed<'a>> + Clone {
        self.assessed.iter().filter(|it| it.needs_retest || self.has_regressed(it))
    }

    /// Whether the kind's test of all paths at once must run again. It need not if a path is also slow alone.
    pub fn is_pool_due(&self, kind: TestKind) -> bool {
        let of_kind = self.assessed.iter().filter(|it| it.kind() == kind && !it.conditions.at_full_power);
        let is_pooled = |it: &Assessed| it.test.shape() == Shape::Pooled;
        of_kind.clone().any(|it| is_pooled(it) && self.regressed.iter().any(|series| series.test == it.test))
            || of_kind.filter(|it| it.slow.is_some()).map(is_pooled).all_equal_value() == Ok(true)
    }
}
