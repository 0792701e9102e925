//! Peer bandwidth, GPU by GPU. Bad cells are marked with letters and symbols, not colour.

use itertools::Itertools;

use crate::analysis::{Assessed, Measurement, Speed, measurement};
use crate::model::{Bundle, Command, Direction, Engine, GpuIndex, Route, Severity, Test, TestKind, TrafficPath};

/// Wider matrices do not fit a terminal; the HTML report has them.
const MAX_GPUS: usize = 16;

/// Shown when it was asked for, as by `p2p`, or when a cell is bad.
pub fn peers(bundle: &Bundle) -> Vec<String> {
    if bundle.nodes.len() != 1 {
        return Vec::new();
    }
    let node = &bundle.nodes[0];
    let assessed = Speed::new(&bundle.request, node).assess();
    let all = measurement::of_node(node);
    let copies = assessed.iter().filter(|it| it.kind() == TestKind::Copy && it.gpus().count() == 2);
    let copies = copies.filter(|it| !it.conditions.at_full_power).collect_vec();
    let gpus = copies.iter().flat_map(|copy| copy.gpus()).sorted().dedup().collect_vec();
    let cells =
        gpus.iter().map(|&from| gpus.iter().map(|&to| cell(&all, &copies, from, to)).collect_vec()).collect_vec();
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
fn cell(all: &[Measurement], copies: &[&Assessed], from: GpuIndex, to: GpuIndex) -> (String, char) {
    let route = Some(Route::between(from, to));
    let own = copies.iter().filter(|copy| copy.route() == route).collect_vec();
    let plain_write = Test::Copy { path: TrafficPath::Peer, direction: Direction::Write, engine: Engine::CopyEngine };
    let Some(write) = own.iter().rfind(|copy| copy.test == plain_write) else { return ("-".into(), ' ') };
    let mark = match own.iter().filter_map(|copy| copy.slow).max() {
        _ if all.iter().any(|it| it.route() == route && it.wrong.is_some()) => 'X',
        Some(Severity::Fail) => '!',
        Some(_) => '?',
        None if write.conditions.direct == Some(false) => '~',
        None => ' ',
    };
    (format!("{:.*}", usize::from(write.figure < 10.0), write.figure), mark)
}
