//! One view of the results of every kind of test, derived from the stored facts.
//!
//! Each kind has a file here, which says how its results become measurements, what is expected of them and whether all
//! of it ran.
#![warn(clippy::wildcard_enum_match_arm)]

pub mod arithmetic;
pub mod collective;
mod copy;
mod latency;
mod memory;
pub mod rdma;

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;

use super::{Assessed, Speed};
use crate::model::{
    ArithmeticResult, Cluster, Concurrency, Corruption, Device, Endpoint, GpuIndex, Layout, MemberResult, Node, Origin,
    Part, Purpose, Route, Series, Shape, Stage, Test, TestKind, TestResult, TrafficPath, Trial,
};

pub struct Measurement<'a> {
    /// The stored fact, for what only its own kind needs.
    pub result: TestResult<'a>,
    pub origin: Origin,
    pub relevance: Relevance,
    pub test: Test,
    /// Names it in a sentence.
    pub label: &'a dyn fmt::Display,
    pub endpoints: Vec<Endpoint>,
    pub conditions: Conditions,
    /// In the test's unit. `None` if nothing was timed.
    pub value: Option<f64>,
    /// Empty where the value was taken only once.
    pub samples: &'a [f64],
    pub checked_bytes: u64,
    /// How many of the checked words or elements were wrong. `None` if all were right.
    pub wrong: Option<u64>,
    pub corruption: Option<&'a Corruption>,
}

#[derive(Default)]
pub struct Conditions {
    pub bytes: Option<u64>,
    pub concurrency: Concurrency,
    /// Whether the data went straight to its endpoint, and not through the host.
    pub direct: Option<bool>,
    /// What fabcheck forced for this test, such as an algorithm.
    pub variant: String,
    /// It ran in a soak that kept the GPUs at full power.
    pub at_full_power: bool,
}

/// Which results count. Wrong data counts whatever this says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relevance {
    /// It describes the node as its user has it.
    Current,
    /// A later attempt measured the same thing again.
    Replaced,
    /// It was run to look into a fault, to try a setting, or only for its bytes.
    Diagnostic,
    /// It proves only that one GPU still works.
    Canary,
    /// It is judged with the cluster's trials.
    AcrossNodes,
}

/// What each kind of test must provide, besides its view.
pub struct Analysis {
    pub stage: Stage,
    /// Judges the kind's current measurements.
    pub assess: fn(&Speed, &mut [Assessed]),
    /// Whether the node's measurements hold all that this kind owes for these GPUs.
    pub is_complete: fn(&Speed, &[GpuIndex], &[&Measurement]) -> bool,
}

impl TestKind {
    pub fn analysis(self) -> Analysis {
        match self {
            Self::Copy => copy::ANALYSIS,
            Self::Latency => latency::ANALYSIS,
            Self::Collective => collective::ANALYSIS,
            Self::Rdma => rdma::ANALYSIS,
            Self::Memory => memory::ANALYSIS,
            Self::Arithmetic => arithmetic::ANALYSIS,
        }
    }

    /// Whether it moves data over a link, as opposed to testing a GPU by itself.
    pub fn is_traffic(self) -> bool {
        self.analysis().stage != Stage::Gpu
    }

    /// Names the traffic of the kind's stage.
    pub fn noun(self) -> &'static str {
        self.analysis().stage.traffic().unwrap_or_default()
    }
}

/// Every result of the node, kind by kind and then in the order of measuring.
pub fn of_node(node: &Node) -> Vec<Measurement<'_>> {
    let view = |(origin, result): (&Origin, _)| {
        let attempt = node.attempt(origin);
        let mut view = match result {
            TestResult::Copy(result) => copy::view(result),
            TestResult::Latency(result) => latency::view(result),
            TestResult::Collective(result) => collective::view(result, attempt),
            TestResult::Rdma(result) => rdma::view(result),
            TestResult::Memory(result) => memory::view(result),
            TestResult::Arithmetic(result) => arithmetic::view(result),
        };
        if attempt.is_some_and(|attempt| attempt.job.soak().is_some()) {
            (view.conditions.at_full_power, view.conditions.variant) = (true, "full power".into());
        }
        let relevance = match attempt {
            Some(attempt) if attempt.job.spans_nodes() => Relevance::AcrossNodes,
            Some(attempt) if attempt.purpose == Purpose::Canary => Relevance::Canary,
            Some(attempt) if !attempt.is_first_hand() => Relevance::Diagnostic,
            _ => view.relevance,
        };
        Measurement { origin: origin.clone(), relevance, ..view }
    };
    let mut all = node.facts.results().map(view).collect_vec();
    let mut last_attempts = HashMap::new();
    for it in all.iter_mut().rev().filter(|it| it.is_current() && it.value.is_some()) {
        let Origin::Attempt(attempt) = it.origin else { continue };
        // All GPUs at once are run again as a whole. Small writes to many ports over the wire are no rerun of those.
        let key = (
            it.kind(),
            it.test.path() == TrafficPath::Net,
            (it.conditions.concurrency != Concurrency::AllGpus).then(|| it.series()),
        );
        if *last_attempts.entry(key).or_insert(attempt) != attempt {
            it.relevance = Relevance::Replaced;
        }
    }
    all
}

pub fn current(node: &Node) -> impl Iterator<Item = Measurement<'_>> {
    of_node(node).into_iter().filter(Measurement::is_current)
}

/// The measurements of each member that sent its part of the trial. Their endpoint is the member's host.
pub fn of_trial<'a>(cluster: &Cluster, trial: &'a Trial) -> Vec<Vec<Measurement<'a>>> {
    let shared = cluster.shares_gpus_in(trial);
    let of_member = |sent: &'a MemberResult| {
        // Every field is named, so that a new kind of result cannot be passed over.
        let MemberResult { member, attempt, results, outcome: _, transport: _, log_events: _, counter_rises: _ } = sent;
        let place = |view| Measurement {
            origin: Origin::Attempt(*attempt),
            endpoints: vec![Endpoint { node: Some(cluster.name(*member).into()), device: Device::Host }],
            ..view
        };
        let nodes = trial.members.len() as u32;
        results.iter().map(|it| place(collective::view_as(it, Layout::ProcessPerGpu, nodes, !shared))).collect()
    };
    trial.by_member.iter().map(of_member).collect()
}

impl<'a> Measurement<'a> {
    /// Makes a current measurement with no samples and no checked data. Its origin is filled in later.
    fn new(result: TestResult<'a>, test: Test, label: &'a dyn fmt::Display, endpoints: Vec<Endpoint>) -> Self {
        Self {
            result,
            origin: Origin::Attempt(0),
            relevance: Relevance::Current,
            test,
            label,
            endpoints,
            conditions: Conditions::default(),
            value: None,
            samples: &[],
            checked_bytes: 0,
            wrong: None,
            corruption: None,
        }
    }

    pub fn kind(&self) -> TestKind {
        self.result.kind()
    }

    pub fn arithmetic(&self) -> Option<&'a ArithmeticResult> {
        if let TestResult::Arithmetic(result) = self.result { Some(result) } else { None }
    }

    pub fn is_current(&self) -> bool {
        self.relevance == Relevance::Current
    }

    pub fn series(&self) -> Series {
        Series::new(self.test, self.endpoints.iter(), &self.conditions.variant)
    }

    pub fn gpus(&self) -> impl Iterator<Item = GpuIndex> {
        self.endpoints.iter().filter_map(Endpoint::gpu)
    }

    pub fn parts(&self) -> Vec<Part> {
        self.endpoints.iter().filter_map(Endpoint::part).collect()
    }

    /// Set where a GPU of this node reaches for its own memory, a peer's or the host's.
    pub fn route(&self) -> Option<Route> {
        let (first, last) = (self.endpoints.first()?.gpu()?, self.endpoints.last()?);
        let route = last.gpu().map(|peer| Route::between(first, peer));
        route
            .or((*last == Device::Host.into()).then_some(Route::host(first)))
            .filter(|_| self.test.shape() != Shape::Group && self.kind().is_traffic())
    }

    /// Whether it is a first measurement of this run, which the planner can repeat alone.
    pub fn can_be_retested(&self) -> bool {
        self.conditions.concurrency == Concurrency::Isolated && matches!(self.origin, Origin::Attempt(_))
    }
}
