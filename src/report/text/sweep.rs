//! `fabcheck nccl` in the columns of nccl-tests, with the two footer lines that other tools parse.

use itertools::Itertools;

use crate::model::{CollectiveResult, Node, Purpose};

pub fn table(node: &Node) -> Vec<String> {
    let measured = |result: &&crate::model::Sourced<CollectiveResult>| {
        node.attempt(&result.origin).is_some_and(|attempt| attempt.purpose == Purpose::Measure)
    };
    let results: Vec<&CollectiveResult> =
        node.facts.collectives.iter().filter(measured).map(|result| &**result).collect();
    if results.is_empty() {
        return Vec::new();
    }
    let heading = |[size, count, kind, op, root]: [&str; 5], [time, algbw, busbw, wrong]: [&str; 4]| {
        let half = format!("  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}");
        format!("# {size:>10}  {count:>12}  {kind:>8}  {op:>6}  {root:>6}{half}{half}").trim_end().to_owned()
    };
    let mut lines = vec![
        "#".into(),
        format!("# {:50}{:^33}{:^33}", "", "out-of-place", "in-place").trim_end().into(),
        heading(["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
        heading(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
    ];
    lines.extend(results.chunk_by(|first, second| !first.in_place && second.in_place).map(row));
    let wrong: u64 = results.iter().filter_map(|result| result.wrong).fold(0, u64::saturating_add);
    let average = results.iter().map(|result| result.busbw_gbps).sum::<f64>() / results.len() as f64;
    // nccl-tests prints no footer for a sweep that broke off, and its readers rely on that.
    if node.attempts.iter().filter(|attempt| attempt.purpose == Purpose::Measure).all(|attempt| attempt.finished()) {
        lines.push(format!("# Out of bounds values : {wrong} {}", if wrong == 0 { "OK" } else { "FAILED" }));
        lines.push(format!("# Avg bus bandwidth    : {average:.3}"));
    }
    lines.push("#".into());
    lines
}

fn row(halves: &[&CollectiveResult]) -> String {
    let CollectiveResult { bytes, count, operation, .. } = halves[0];
    let half = |result: &&CollectiveResult| {
        let wrong = result.wrong.map_or("N/A".into(), |wrong| wrong.to_string());
        let [algbw, busbw] = [result.algbw_gbps, result.busbw_gbps].map(|gbps| fitted(gbps, 6));
        format!("  {}  {algbw}  {busbw}  {wrong:>6}", fitted(result.time_us, 7))
    };
    let root = operation.root.map_or(-1, i64::from);
    let halves = halves.iter().map(half).format("");
    format!("{bytes:12}  {count:12}  {:>8}  {:>6}  {root:6}{halves}", operation.data_type, operation.reduction)
}

/// With as many decimals as fit, up to two.
fn fitted(value: f64, width: usize) -> String {
    let fixed = (0..=2).rev().map(|decimals| format!("{value:width$.decimals$}")).find(|text| text.len() <= width);
    fixed.unwrap_or_else(|| format!("{value:width$.1e}"))
}
