//! The figures that fall short of the baseline. Like any slow result, they are measured again before they count.

use crate::analysis::compare::baseline;
use crate::analysis::compare::shortfall::{
    Shift, {self},
};
use crate::model::{Bundle, CollectiveResult, Layout, Route, Test, Transfer};

pub struct Regressed(Vec<Shift>);

impl Regressed {
    /// Of the bundle's first node.
    pub fn of(bundle: &Bundle) -> Self {
        let comparison = bundle.baseline.iter().flat_map(|stored| baseline::compare(bundle, stored)).next();
        let shifts = comparison.map(|comparison| comparison.shifts).unwrap_or_default();
        // A collective is retested at once, before those that would show its drop to be more than noise have run.
        let is_doubtful = |shift: &&Shift| matches!(shift.test, Test::Collective { .. }) && shift.is_past_tolerance();
        Self(shortfall::fallen(&shifts).chain(shifts.iter().filter(is_doubtful)).cloned().collect())
    }

    pub fn has_copy(&self, Transfer { route, direction, engine }: Transfer) -> bool {
        self.has(Test::Copy { path: route.path(), direction, engine }, route)
    }

    pub fn has_latency(&self, route: Route) -> bool {
        self.has(Test::Latency { path: route.path() }, route)
    }

    pub fn has_crowd(&self) -> bool {
        self.0.iter().any(|shift| matches!(shift.test, Test::AllGpus { .. }))
    }

    pub fn has_collective(&self, result: &CollectiveResult, wanted: Layout) -> bool {
        self.0.iter().any(|shift| {
            matches!(shift.test, Test::Collective { operation, layout, bytes, .. }
                if (operation, layout, bytes) == (result.operation, wanted, Some(result.bytes)))
        })
    }

    fn has(&self, test: Test, route: Route) -> bool {
        self.0.iter().any(|shift| shift.test == test && route.gpus().eq(shift.gpus.iter().copied()))
    }
}
