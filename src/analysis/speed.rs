//! What a measurement should have been, and how it compares.

use itertools::Itertools;

use super::floors::Floors;
use super::{Class, Links, Measurement, NvLinks, NvlinkTraffic, Relevance, measurement, soak};
use crate::model::{Floor, GpuIndex, Node, Request, Severity, TestKind};
use crate::text::rate;

const USUAL_ONE_WAY_FLOOR: f64 = 0.7;
/// Traffic that exceeds what its links can carry by this factor cannot have crossed them.
pub const IMPOSSIBLE: f64 = 1.1;

#[derive(Debug, Clone, PartialEq)]
pub struct Expectation {
    pub class: Class,
    pub floors: Floors,
    /// The links' rate, doubled for two-way copies.
    pub raw_gbps: f64,
    /// How the rate comes about: `18 x 53.125 GB/s`.
    pub sum: String,
    /// The policy's floor, which replaces `floors`. It is for one-way traffic that has the links to itself.
    pub site_floor_gbps: Option<f64>,
    /// The most that any links open to the traffic could give. `None` if that is unknown.
    pub ceiling_gbps: Option<f64>,
}

impl Expectation {
    pub fn new(request: &Request, class: Class, raw_gbps: f64, sum: String) -> Self {
        Self::with_floors(request, class, class.floors(), raw_gbps, sum)
    }

    pub fn with_floors(request: &Request, class: Class, floors: Floors, raw_gbps: f64, sum: String) -> Self {
        let site_floor_gbps = request.floor(class.path()).and_then(|floor| floor.over(raw_gbps));
        // A site that accepts a low one-way rate also accepts the two-way and concurrent rates that go with it.

        let room = site_floor_gbps.map_or(1.0, |floor| (floor / raw_gbps / USUAL_ONE_WAY_FLOOR).min(1.0));
        Self { class, floors: floors.scaled(room), raw_gbps, sum, site_floor_gbps, ceiling_gbps: None }
    }

    /// A policy's floor for one collective replaces that for its whole path.
    pub fn with_named_floor(self, floor: Option<Floor>) -> Self {
        Self { site_floor_gbps: floor.and_then(|floor| floor.over(self.raw_gbps)).or(self.site_floor_gbps), ..self }
    }

    pub fn is_impossible(&self, gbps: f64) -> bool {
        self.ceiling_gbps.is_some_and(|ceiling| gbps > IMPOSSIBLE * ceiling)
    }

    pub fn severity(&self, gbps: f64) -> Option<Severity> {
        match self.site_floor_gbps {
            Some(floor) => (gbps < floor).then_some(Severity::Fail),
            None => self.floors.severity(gbps / self.raw_gbps),
        }
    }

    pub fn typical_gbps(&self) -> f64 {
        self.raw_gbps * self.floors.typical
    }

    /// Compares a figure with the links: `4% of 18 x 53.125 GB/s`.
    pub fn describe(&self, gbps: f64) -> String {
        let missed = self.site_floor_gbps.filter(|&floor| gbps < floor);
        let missed =
            missed.map(|floor| format!(", and the policy's floor is {} GB/s", rate(floor))).unwrap_or_default();
        format!("{:.0}% of {}{missed}", 100.0 * gbps / self.raw_gbps, self.sum)
    }
}

/// A measurement that counts, beside what it should have been.
pub struct Assessed<'a> {
    pub measurement: Measurement<'a>,
    /// The figure that was judged. It is the measurement's value, except in a soak.
    pub figure: f64,
    /// `None` if the links' rate is unknown, or does not apply.
    pub expectation: Option<Expectation>,
    /// What identical parts reach, if this one is well below them.
    pub twins: Option<f64>,
    /// What it reached at the start of a soak, if it has fallen well below that.
    pub at_start: Option<f64>,
    pub slow: Option<Severity>,
    pub too_fast: bool,
    /// It is in doubt, and must be measured again before it counts.
    pub needs_retest: bool,
}

impl<'a> std::ops::Deref for Assessed<'a> {
    type Target = Measurement<'a>;

    fn deref(&self) -> &Measurement<'a> {
        &self.measurement
    }
}

impl Assessed<'_> {
    pub fn class(&self) -> Option<Class> {
        self.expectation.as_ref().map(|expected| expected.class)
    }

    /// Gives the figure with its sum.
    pub fn describe(&self) -> String {
        let against = self.expectation.iter().map(|expected| expected.describe(self.figure));
        let beside = self.twins.map(|twins| format!("where identical parts reach {}", rate(twins)));
        let by_policy =
            self.slow == Some(Severity::Fail) && self.expectation.is_none() && self.twins.or(self.at_start).is_none();
        let earlier = self.at_start.map(|start| format!("down from {} at the soak's start", rate(start)));
        let own = [format!("{} {}", rate(self.figure), self.test.unit())].into_iter().chain(against);
        own.chain(by_policy.then(|| "under the policy's floor".into())).chain(beside).chain(earlier).join(", ")
    }
}

pub struct Speed<'a> {
    pub request: &'a Request,
    pub node: &'a Node,
    pub links: Links<'a>,
}

impl<'a> Speed<'a> {
    pub fn new(request: &'a Request, node: &'a Node) -> Self {
        Self { request, node, links: Links::new(&node.facts) }
    }

    /// Judges every current measurement that has a value.
    pub fn assess(&self) -> Vec<Assessed<'a>> {
        self.assess_all(measurement::current(self.node))
    }

    /// Judges what ran alone as it was first measured, before any retest.
    pub fn assess_first_pass(&self) -> Vec<Assessed<'a>> {
        let is_first =
            |it: &Measurement| matches!(it.relevance, Relevance::Current | Relevance::Replaced) && it.can_be_retested();
        self.assess_all(measurement::of_node(self.node).into_iter().filter(is_first))
    }

    fn assess_all(&self, measurements: impl Iterator<Item = Measurement<'a>>) -> Vec<Assessed<'a>> {
        let unjudged = |measurement: Measurement<'a>| {
            let (figure, (expectation, twins, at_start, slow)) = (measurement.value?, Default::default());
            Some(Assessed {
                measurement,
                figure,
                expectation,
                twins,
                at_start,
                slow,
                too_fast: false,
                needs_retest: false,
            })
        };
        let mut all = measurements.filter_map(unjudged).collect_vec();
        let group = |it: &Assessed| (it.kind() as usize, it.conditions.at_full_power);
        all.sort_by_key(group);
        for alike in all.chunk_by_mut(|a, b| group(a) == group(b)) {
            let kind = alike[0].kind();
            (kind.analysis().assess)(self, alike);
            if alike[0].conditions.at_full_power && kind != TestKind::Arithmetic {
                soak::reassess(self, alike);
            }
        }
        all
    }

    /// A policy's floor in GB/s holds even where no rate of the hardware is known.
    pub fn site_floor_severity(&self, it: &Assessed) -> Option<Severity> {
        self.request.floor(it.test.path())?.gbps.filter(|&floor| it.figure < floor).map(|_| Severity::Fail)
    }

    /// Whether so many ranks use every GPU of the node, granted to this process or not.
    pub fn is_whole_node(&self, ranks: u32) -> bool {
        let facts = &self.node.facts;
        ranks as usize >= facts.gpus.len().max(facts.pci.iter().filter(|device| device.is_gpu()).count())
    }

    pub fn over_nvlink(&self, traffic: NvlinkTraffic, links: NvLinks) -> Option<Expectation> {
        let sum = format!("{} x {} GB/s", links.count, links.each_gbps?);
        Some(Expectation::with_floors(
            self.request,
            traffic.class(),
            traffic.floors(links.generation),
            links.gbps()?,
            sum,
        ))
    }

    /// Expects the rate of the narrowest of these GPUs' PCIe paths.
    pub fn over_pcie(&self, class: Class, gpus: impl Iterator<Item = GpuIndex>) -> Option<Expectation> {
        let links: Option<Vec<_>> = gpus.map(|gpu| self.links.pcie(gpu)).collect();
        let link = links?.into_iter().min_by(|a, b| a.gbps().total_cmp(&b.gbps()))?;
        Some(Expectation::new(self.request, class, link.gbps(), format!("{link} ({} GB/s)", rate(link.gbps()))))
    }
}
