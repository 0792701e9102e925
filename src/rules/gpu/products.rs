//! The `products` check: which of cuBLASLt's products ran. A wrong one is the `arithmetic` check's finding.

use itertools::Itertools;

use super::stage;
use crate::model::{Finding, Library, NumberFormat, Workload};
use crate::rules::{CheckOutcome, Scope};
use crate::text::gpu_list;

pub fn inspect(scope: &Scope, _: &mut Vec<Finding>) -> CheckOutcome {
    let all = scope.facts.arithmetic.iter().filter(|it| it.workload == Workload::Products).collect_vec();
    if !scope.request.wants_products()
        || scope.facts.arithmetic.is_empty()
        || all.iter().any(|it| it.checked.wrong.is_some())
    {
        return CheckOutcome::Unlisted;
    }
    let of_gpu = |gpu| {
        let capability = scope.facts.gpu(gpu).and_then(|gpu| gpu.compute_capability).unwrap_or(0);
        NumberFormat::of_products(capability).into_iter().map(move |format| (gpu, format))
    };
    let due = scope.gpu_indices().flat_map(of_gpu).collect_vec();
    let missing = due.iter().filter(|&&due| all.iter().all(|it| (it.gpu, it.format) != due)).collect_vec();
    if due.is_empty() {
        return CheckOutcome::Skipped("these GPUs have neither bf16 nor fp8".into());
    } else if !missing.is_empty() {
        let formats = missing.iter().map(|(_, format)| format).unique().join(" and ");
        let gpus = gpu_list(&missing.iter().map(|&&(gpu, _)| gpu).collect_vec());
        let is_in_use = missing.iter().any(|&&(gpu, _)| scope.node.shares_memory_of(gpu));
        let why =
            scope.facts.why_unavailable(Library::CUBLAS).or(is_in_use.then_some("another process needs the memory"));
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        return CheckOutcome::Skipped(format!("cuBLASLt's {formats} products were left out on {gpus}{why}"));
    }
    let with_rate = |format| {
        let rate = stage::rates(scope, Workload::Products, Some(format));
        format!("{format}{}", rate.map(|range| format!(" at {range}")).unwrap_or_default())
    };
    let formats = due.iter().map(|&(_, format)| format).unique().map(with_rate).join(" and ");
    CheckOutcome::Seen(format!("cuBLASLt exact in {formats}"))
}
