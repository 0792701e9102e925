//! The table of each GPU's own tests.

use itertools::Itertools;

use super::{Row, Table};
use crate::analysis::{Assessed, Speed};
use crate::model::{GpuIndex, NumberFormat, Status, Telemetry, Test, Workload};

pub fn tests(speed: &Speed) -> Option<Table> {
    let (facts, assessed) = (&speed.node.facts, speed.assess());
    let row = |gpu: GpuIndex| {
        let own = || {
            assessed
                .iter()
                .filter(move |it| it.gpus().eq([gpu]) && matches!(it.test, Test::Memory | Test::Arithmetic { .. }))
        };
        // A soak's figure comes last, and stands for the short one.
        let figure = |is_wanted: &dyn Fn(Test) -> bool| {
            own().rfind(|it| is_wanted(it.test)).map(|it: &Assessed| it.test.unit().show(it.figure)).unwrap_or_default()
        };
        let products = |format| figure(&|test| test == Test::Arithmetic { format, workload: Workload::Products });
        let memory = || facts.memory.iter().filter(move |it| it.gpu == gpu);
        let arithmetic = || facts.arithmetic.iter().filter(move |it| it.gpu == gpu);
        let is_wrong = memory().any(|it| it.corruption.is_some() || it.shared.wrong.is_some())
            || arithmetic().any(|it| it.checked.wrong.is_some());
        let (status, word) = match own().filter_map(|it| it.slow).max() {
            _ if is_wrong => (Some(Status::Fail), "wrong"),
            Some(severity) => (Some(severity.into()), "slow"),
            None => (None, ""),
        };
        let covered = memory().map(|it| it.share_of(facts.gpu(gpu).map(|gpu| &gpu.fact))).fold(0.0, f64::max);
        let checks = arithmetic().filter(|it| it.workload == Workload::Checks).map(|it| &it.checked);
        let visited = checks.max_by_key(|it| it.sms_visited).map(|it| format!("{} of {}", it.sms_visited, it.sms));
        let power = facts.telemetry.iter().filter(|it| it.gpu == gpu).find_map(|it| Telemetry::mean_power(it));
        let cells = [
            word.into(),
            gpu.to_string(),
            format!("{:.1}%", 100.0 * covered),
            figure(&|test| test == Test::Memory),
            visited.unwrap_or_default(),
            figure(&|test| matches!(test, Test::Arithmetic { workload: Workload::Load, .. })),
            products(NumberFormat::Bf16),
            products(NumberFormat::Fp8),
            power.map(|watts| format!("{watts:.0} W")).unwrap_or_default(),
        ];
        Row::new(status, cells)
    };
    let head = &[
        "Fault",
        "GPU",
        "Memory covered",
        "Memory",
        "SMs visited",
        "Tensor load",
        "bf16 products",
        "fp8 products",
        "Mean power",
    ];
    Table::new("Memory and arithmetic", head, facts.memory.iter().map(|it| it.gpu).sorted().dedup().map(row))
}
