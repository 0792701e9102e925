//! Peer bandwidth, GPU by GPU. Bad cells are marked with letters and signs, not colour.

use itertools::Itertools;

use crate::analysis::speed::{AssessedCopy, Speed};
use crate::model::{Bundle, Command, Concurrency, Direction, Engine, GpuIndex, Node, Route, Severity};

/// Wider matrices do not fit a terminal; the HTML report has them.
const MAX_GPUS: usize = 16;

/// Shown when it was asked for, as by `p2p`, or when a cell is bad.
pub fn peers(bundle: &Bundle) -> Vec<String> {
    if bundle.nodes.len() != 1 {
        return Vec::new();
    }
    let node = &bundle.nodes[0];
    let assessed = Speed::new(&bundle.request, node).copies();
    let copies = assessed.iter().filter(|copy| copy.result.transfer.route.remote().is_some()).collect_vec();
    let gpus = copies.iter().flat_map(|copy| copy.result.transfer.route.gpus()).sorted().dedup().collect_vec();
    let cells =
        gpus.iter().map(|&from| gpus.iter().map(|&to| cell(node, &copies, from, to)).collect_vec()).collect_vec();
    let marks = cells.iter().flatten().map(|(_, mark)| *mark).filter(|&mark| mark != ' ').unique().collect_vec();
    if gpus.is_empty()
        || gpus.len() > MAX_GPUS
        || bundle.command != Command::P2p && marks.iter().all(|&mark| mark == '~')
    {
        return Vec::new();
    }
    let legend = [('X', "wrong bytes"), ('!', "too slow"), ('?', "slow"), ('~', "through the host")];
    let legend =
        legend.iter().filter(|(mark, _)| marks.contains(mark)).map(|(mark, meaning)| format!("  {mark} {meaning}"));
    let mut lines =
        vec![String::new(), format!("  GB/s that each row's GPU writes to each column's{}", legend.format(""))];
    lines.push(format!("     {}", gpus.iter().map(|gpu| format!("{:>5} ", gpu.0)).format("")));
    lines.extend(gpus.iter().zip(cells).map(|(gpu, row)| {
        format!("  {:>3}{}", gpu.0, row.iter().map(|(figure, mark)| format!("{figure:>5}{mark}")).format(""))
    }));
    lines.iter().map(|line| line.trim_end().into()).collect()
}

/// The copy engine's write, marked with the worst that any copy on the route showed.
fn cell(node: &Node, copies: &[&AssessedCopy], from: GpuIndex, to: GpuIndex) -> (String, char) {
    let route = Route::between(from, to);
    let own = copies.iter().filter(|copy| copy.result.transfer.route == route).collect_vec();
    let is_plain_write = |copy: &&&&AssessedCopy| {
        let (result, transfer) = (copy.result, copy.result.transfer);
        matches!(result.concurrency, Concurrency::Isolated | Concurrency::Retest)
            && (transfer.direction, transfer.engine) == (Direction::Write, Engine::CopyEngine)
    };
    let Some(write) = own.iter().rfind(is_plain_write) else { return ("-".into(), ' ') };
    let mark = match own.iter().filter_map(|copy| copy.slow).max() {
        _ if node.facts.copies.iter().any(|copy| copy.transfer.route == route && copy.corruption.is_some()) => 'X',
        Some(Severity::Fail) => '!',
        Some(_) => '?',
        None if write.result.direct == Some(false) => '~',
        None => ' ',
    };
    (format!("{:.*}", usize::from(write.gbps < 10.0), write.gbps), mark)
}
