//! A sweep as nccl-tests prints it. The pieces can be printed one by one while it runs.

use itertools::Itertools;

use crate::analysis::sweep::{self, Totals};
use crate::model::{
    Bundle, Collective, CollectiveResult, IterationSummary, Method, Operation, RankDevice, Sweep, SweepRequest,
};
use crate::text::printable;

/// The release of nccl-tests whose flags and output these are.
const NCCL_TESTS_VERSION: &str = "2.19.6";

/// All that comes before NCCL starts.
pub fn head(bundle: &Bundle, asked: &SweepRequest, ranks: &[RankDevice]) -> Vec<String> {
    let (Some(program), Some(node), Some(sweep)) = (&asked.program, bundle.nodes.first(), asked.sweeps.first()) else {
        let hosts = ranks.iter().map(|rank| &rank.host).unique().count().max(1);
        return bundle
            .nodes
            .iter()
            .take(1)
            .map(|node| format!("# {}", super::title(bundle, node, hosts - 1)))
            .collect();
    };
    let (method, range, nccl) = (&asked.method, asked.range, node.facts.nccl_version().map_or(0, |it| it.code()));
    let Method { threads, aggregated, graph_launches, unalign, .. } = *method;
    let Sweep { warmups, iterations, checks, .. } = *sweep;
    let step = match range.step_factor {
        2.. => format!("{}(factor)", range.step_factor),
        _ => format!("{}(bytes)", range.step_bytes),
    };
    let mut lines = vec![
        format!(
            "nccl-tests version {NCCL_TESTS_VERSION}+fabcheck-{} nccl-headers={nccl} nccl-library={nccl}",
            bundle.version
        ),
        format!("Collective test starting: {program}"),
        format!(
            "nThread {threads} nGpus {} minBytes {} maxBytes {} step: {step} warmup iters: {warmups} iters: {iterations} \
             agg iters: {aggregated} validation: {checks} graph: {graph_launches} unalign: {unalign}",
            asked.gpus_per_thread(),
            range.min_bytes,
            range.max_bytes
        ),
        String::new(),
        "Using devices".into(),
    ];
    lines.extend(ranks.iter().enumerate().map(
        |(rank, device @ RankDevice { group, pid, host, ordinal, name, .. })| {
            format!(
                " Rank {rank:2} Group {group:2} Pid {pid:6} on {host:>10} device {ordinal:2} [{}] {name}",
                address(device)
            )
        },
    ));
    lines.iter().map(|line| comment(&printable(line))).collect()
}

pub fn address(device: &RankDevice) -> String {
    device.bus_id.map(|id| format!("{:04x}:{:02x}:{:02x}", id.domain, id.bus, id.device)).unwrap_or_default()
}

pub fn comment(line: &str) -> String {
    format!("# {line}").trim_end().into()
}

pub fn headings(method: &Method) -> Vec<String> {
    let line = |[size, count, kind, op, root]: [&str; 5], [time, algbw, busbw, wrong]: [&str; 4], more: [&str; 4]| {
        let more = more.iter().filter(|_| method.per_iteration).map(|name| format!("  {name:>7}")).join("");
        let half = format!("  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}{more}");
        comment(&format!("{size:>10}  {count:>12}  {kind:>8}  {op:>6}  {root:>6}{half}{half}"))
    };
    let time = if method.cpu_time { "cputime" } else { "time" };
    let places = match method.per_iteration {
        true => format!("{:64}out-of-place (+ per-iteration){:32}in-place (+ per-iteration)", "", ""),
        false => format!("{:61}out-of-place{:23}in-place", "", ""),
    };
    vec![
        "#".into(),
        comment(&places),
        line(
            ["size", "count", "type", "redop", "root"],
            [time, "algbw", "busbw", "#wrong"],
            ["i_min", "i_max", "i_p99", "i_cv%"],
        ),
        line(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""], ["(us)", "(us)", "(us)", "(%)"]),
    ]
}

/// One size, out of place and then in place.
pub fn row(asked: &SweepRequest, halves: &[&CollectiveResult]) -> String {
    let CollectiveResult { bytes, count, operation, .. } = halves[0];
    let half = |result: &&CollectiveResult| {
        let wrong = result.wrong.map_or("  N/A".into(), |wrong| format!("{wrong:6}"));
        let [algbw, busbw] = [result.algbw_gbps, result.busbw_gbps].map(|gbps| fitted(gbps, 6));
        let summary = IterationSummary::new(&result.iterations_us, asked.method.skipped_iterations);
        let more = summary.iter().flat_map(|it| [it.min_us, it.max_us, it.p99_us, it.cv_pct]);
        let more = more.map(|figure| format!("  {}", fitted(figure, 7))).join("");
        format!("  {}  {algbw}  {busbw}  {wrong}{more}", fitted(result.cpu_time_us.unwrap_or(result.time_us), 7))
    };
    let (reduction, root) = (reduction(asked, *operation), operation.root.map_or(-1, i64::from));
    let halves = halves.iter().map(half).format("");
    format!("{bytes:12}  {count:12}  {:>8}  {reduction:>6}  {root:6}{halves}", operation.data_type)
}

/// nccl-tests names a sum for sendrecv, and nothing for hypercube.
pub fn reduction(asked: &SweepRequest, operation: Operation) -> String {
    match operation.collective {
        Collective::Sendrecv if asked.program.is_some() => "sum".into(),
        Collective::Hypercube if asked.program.is_some() => String::new(),
        _ => operation.reduction.to_string(),
    }
}

/// nccl-tests prints no footer for a sweep that broke off, and its readers rely on that.
pub fn footer(bundle: &Bundle, asked: &SweepRequest) -> Vec<String> {
    let verdict = |is_fine| if is_fine { "OK" } else { "FAILED" };
    let mut lines = Vec::new();
    if let Some(Totals { wrong, average_gbps }) = sweep::totals(bundle) {
        let decimals = if average_gbps > 0.0 { (5.0 - average_gbps.log10().floor()).max(0.0) as usize } else { 0 };
        let reached = asked.reaches_its_floor(average_gbps).map_or("", verdict);
        lines.push(format!("Out of bounds values : {wrong} {}", verdict(wrong == 0)));
        lines.push(format!("Avg bus bandwidth    : {average_gbps:.decimals$} {reached}"));
        lines.extend(
            asked.program.iter().flat_map(|name| [String::new(), format!("Collective test concluded: {name}")]),
        );
    }
    lines.iter().map(|line| comment(&printable(line))).chain(["#".into()]).collect()
}

/// The whole table of a sweep that has ended.
pub fn table(bundle: &Bundle, asked: &SweepRequest) -> Vec<String> {
    let results = sweep::rows(bundle);
    let rows = results.chunk_by(|first, second| !first.in_place && second.in_place).map(|halves| row(asked, halves));
    let all = headings(&asked.method).into_iter().chain(rows).chain(footer(bundle, asked));
    all.filter(|_| !results.is_empty()).collect()
}

/// With as many decimals as fit, up to two.
fn fitted(value: f64, width: usize) -> String {
    let fixed = (0..=2).rev().map(|decimals| format!("{value:width$.decimals$}")).find(|text| text.len() <= width);
    fixed.unwrap_or_else(|| format!("{value:width$.1e}"))
}
