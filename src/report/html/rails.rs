//! A cluster as a grid, with a row for each node and a column for each rail.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::roster::{Entry, Roster};
use crate::analysis::Blame;
use crate::analysis::adapters::all_ports;
use crate::analysis::rdma::{Trouble, Wires};
use crate::model::{Bundle, Lane, Member, Part, RdmaOperation, RuleId, Status, TaskRank};
use crate::report::tables::rdma::crossing_result;
use crate::report::tables::trials::TrialResult;
use crate::text::{rate, some_of};

/// Up to this many nodes each get a row. Of more, only the bad ones do.
const MAX_ROWS: usize = 64;
/// A damaged or hand-made bundle could ask for a grid of any width.
const MAX_RAILS: usize = 32;

pub struct Grid {
    /// Each test's name, and how many columns it has.
    pub tests: Vec<(usize, &'static str)>,
    /// Each column's name, and the adapters that most nodes have on it.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<GridRow>,
}

pub struct GridRow {
    pub name: String,
    pub status: Status,
    /// Why the node ran no trial.
    pub absence: Option<String>,
    pub cells: Vec<Option<Cell>>,
}

#[derive(Clone)]
pub struct Cell {
    pub status: Option<Status>,
    pub text: String,
    pub hint: String,
    gbps: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Test {
    AllRails,
    OneRail,
    OneGpu,
    Soak,
    Rdma,
}

type Column = (Test, Option<usize>);
type Cells = BTreeMap<(TaskRank, Column), Cell>;

impl Test {
    fn name(self) -> &'static str {
        match self {
            Self::AllRails => "NCCL",
            Self::OneRail => "NCCL on one rail",
            Self::OneGpu => "NCCL on one GPU",
            Self::Soak => "Soak",
            Self::Rdma => "RDMA on one rail",
        }
    }

    /// The names of the adapters on each of a member's rails.
    fn rails(self, member: &Member) -> Vec<Vec<&str>> {
        let profile = &member.profile;
        match self {
            Self::AllRails | Self::OneGpu => Vec::new(),
            Self::Rdma => profile.ports.iter().map(|it| vec![&*it.port.name]).collect(),
            Self::OneRail | Self::Soak => {
                profile.rails.iter().map(|rail| rail.ports.iter().map(|(name, _)| &**name).collect()).collect()
            }
        }
    }
}

/// The rails of a whole node. One with a dead port has fewer, and the rest must stay in their columns.
struct Layout<'a> {
    members: &'a [Member],
    usual: BTreeMap<Test, Vec<Vec<&'a str>>>,
}

impl<'a> Layout<'a> {
    fn new(members: &'a [Member]) -> Self {
        let usual = |test: Test| {
            let counts = members.iter().map(|member| test.rails(member)).counts();
            let fullest = counts.into_iter().map(|(rails, count)| (rails.len(), count, rails)).max();
            (test, fullest.map(|(.., rails)| rails).unwrap_or_default())
        };
        Self { members, usual: [Test::OneRail, Test::Soak, Test::Rdma].map(usual).into() }
    }

    fn usual(&self, test: Test) -> &[Vec<&'a str>] {
        self.usual.get(&test).map_or(&[], Vec::as_slice)
    }

    fn column(&self, test: Test, member: TaskRank, rail: usize) -> Column {
        let (own, usual) = (self.members.get(member).map(|it| test.rails(it)).unwrap_or_default(), self.usual(test));
        let has_gaps = own.len() < usual.len() && own.iter().all(|rail| usual.contains(rail));
        let by_name = usual.iter().position(|names| has_gaps && Some(names) == own.get(rail));
        (test, Some(by_name.unwrap_or(rail)))
    }

    fn column_of_adapter(&self, test: Test, member: TaskRank, name: &str) -> Option<Column> {
        let place = |rails: &[Vec<&str>]| rails.iter().position(|names| names.contains(&name));
        let own = place(&test.rails(self.members.get(member)?)).map(|rail| self.column(test, member, rail));
        own.or_else(|| Some((test, Some(place(self.usual(test))?))))
    }
}

pub fn grid(bundle: &Bundle, roster: &Roster, blame: &Blame, results: &[TrialResult], wires: &Wires) -> Option<Grid> {
    let members = &blame.cluster.members;
    let layout = Layout::new(members);
    let mut cells = of_trials(&layout, blame, results);
    cells.extend(of_wires(bundle, &layout, wires));
    let columns: BTreeSet<Column> = cells.keys().map(|&(_, column)| column).collect();
    let columns = columns.into_iter().filter(|(_, place)| place.is_none_or(|it| it < MAX_RAILS)).collect_vec();
    let tests = columns.iter().map(|(test, _)| *test).dedup_with_count().collect_vec();
    for (member, node) in roster.nodes.iter().enumerate() {
        tests.iter().for_each(|&(_, test)| mark_adapters(bundle, &layout, (member, node), test, &mut cells));
    }

    let row = |(member, node): (TaskRank, &Entry)| GridRow {
        name: node.name.into(),
        status: node.status,
        absence: members.get(member).and_then(|it| it.left_out.as_ref()).map(|why| format!("left out: {why}")),
        cells: columns.iter().map(|&column| cells.get(&(member, column)).cloned()).collect(),
    };
    let worst_first = roster.nodes.iter().enumerate().sorted_by_key(|(_, node)| node.rank());
    let mut rows = worst_first.map(row).collect_vec();
    if rows.len() > MAX_ROWS {
        let rest = rows.split_off(roster.nodes.iter().filter(|node| !node.faults.is_empty()).take(MAX_ROWS).count());
        rows.extend(rest.chunk_by(|a, b| a.status == b.status).map(worst_of));
    }
    let head = |&(test, place): &Column| {
        let adapters = place.and_then(|place| layout.usual(test).get(place)).map(some_of).unwrap_or_default();
        (place.map_or("all".into(), |place| place.to_string()), adapters)
    };
    (!columns.is_empty()).then(|| Grid {
        tests: tests.iter().map(|&(count, test)| (count, test.name())).collect(),
        columns: columns.iter().map(head).collect(),
        rows,
    })
}

/// A good node does badly beside a bad partner, so its best result speaks for it.
fn keep_best(cells: &mut Cells, key: (TaskRank, Column), cell: Cell) {
    let merit = |cell: &Cell| (cell.status.map(Reverse), cell.gbps.map(f64::to_bits));
    if cells.get(&key).is_none_or(|known| merit(known) < merit(&cell)) {
        cells.insert(key, cell);
    }
}

/// In each lane, only a member's smallest trials count, since those tell most about it.
fn of_trials(layout: &Layout, blame: &Blame, results: &[TrialResult]) -> Cells {
    let on_usual_paths = blame.cluster.trials.iter().zip(results).filter(|(trial, _)| trial.lane.path.is_none());
    let (mut cells, mut sizes) = (Cells::new(), BTreeMap::new());
    for (trial, result) in on_usual_paths.sorted_by_key(|(trial, _)| trial.members.len()) {
        let TrialResult { status, word, gbps, figure, note, .. } = result;
        let names = some_of(trial.members.iter().map(|&member| blame.cluster.name(member)));
        let hint = [&names, *word, figure, note].into_iter().filter(|it| !it.is_empty()).join("; ");
        let cell = Cell { status: *status, text: gbps.map_or((*word).into(), rate), hint, gbps: *gbps };
        for &member in &trial.members {
            let column = match trial.lane {
                Lane { soak: true, rail: None, .. } => (Test::Soak, None),
                Lane { soak: true, rail: Some(rail), .. } => layout.column(Test::Soak, member, rail),
                Lane { rail: Some(rail), .. } => layout.column(Test::OneRail, member, rail),
                Lane { gpu: Some(gpu), .. } => (Test::OneGpu, Some(gpu)),
                Lane { .. } => (Test::AllRails, None),
            };
            let smallest = *sizes.entry((member, column)).or_insert(trial.members.len());
            if trial.members.len() == smallest || trial.lane.soak {
                keep_best(&mut cells, (member, column), cell.clone());
            }
        }
    }
    cells
}

fn of_wires(bundle: &Bundle, layout: &Layout, wires: &Wires) -> Cells {
    let mut cells = Cells::new();
    for crossing in wires.crossings.iter().filter(|it| it.carried_data() || it.trouble.is_some()) {
        let (status, word, note) = crossing_result(&bundle.request, wires, crossing);
        let gbps = match crossing.trouble {
            None => crossing.figure(RdmaOperation::Write),
            Some(Trouble::Slow { gbps, .. }) => Some(gbps),
            Some(_) => None,
        };
        let [from, to] = crossing.ends.map(|end| &wires.ends[end]);
        let hint = format!("{from} to {to}; {word}; {note}");
        let cell = Cell { status: Some(status), text: gbps.map_or(word.into(), rate), hint, gbps };
        for (member, rail) in [from, to].into_iter().filter_map(|end| Some((end.node?.0, end.rail))) {
            keep_best(&mut cells, (member, layout.column(Test::Rdma, member, rail)), cell.clone());
        }
    }
    cells
}

/// An adapter that a finding blames may have run no trial, as when its port is down.
fn mark_adapters(bundle: &Bundle, layout: &Layout, (member, node): (TaskRank, &Entry), test: Test, cells: &mut Cells) {
    for (finding, part) in node.faults.iter().flat_map(|it| it.parts.iter().map(|part| (it.finding, part))) {
        let Part::Nic(name) = part else { continue };
        let Some(column) = layout.column_of_adapter(test, member, name) else { continue };
        let status = Some(finding.severity.into());
        let is_down = || {
            let own = bundle.nodes.iter().filter(|it| it.name == node.name);
            own.flat_map(|it| all_ports(&it.facts)).any(|nic| nic.name == *name && nic.up == Some(false))
        };
        let word =
            if finding.rule == RuleId::IbPortDown && is_down() { "down".into() } else { finding.severity.to_string() };
        let hint = format!("{}: {}", finding.rule, finding.message);
        cells.entry((member, column)).or_insert(Cell { status, text: word, hint, gbps: None });
    }
}

/// One row for many nodes of the same result, with the worst cell of each column.
fn worst_of(rows: &[GridRow]) -> GridRow {
    let worst = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.cells[column].as_ref());
        let severity = |cell: &Cell| (cell.status.filter(|&it| it > Status::Pass), cell.status.is_none());
        cells.max_by_key(|cell| (severity(cell), Reverse(cell.gbps.map(f64::to_bits)))).cloned()
    };
    let cells = (0..rows[0].cells.len()).map(worst).collect();
    GridRow { name: format!("worst of the other {}", rows.len()), status: rows[0].status, absence: None, cells }
}
