//! What each measurement should have been. The planner and the rules share it, so they cannot disagree about what is slow.

mod collectives;
mod copies;
mod floors;

pub use collectives::JUDGED_BYTES;
pub use copies::{AssessedCopy, standing_copies, standing_latencies};
pub use floors::{Class, Floors, SLOWEST_PEER_LATENCY_NS};

use super::links::{Links, NvLinks};
use crate::model::{GpuIndex, Node, Request, Severity};
use crate::text::rate;

const USUAL_ONE_WAY_FLOOR: f64 = 0.7;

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
}

impl Expectation {
    pub fn new(request: &Request, class: Class, raw_gbps: f64, sum: String) -> Self {
        let site_floor_gbps = request.floor(class.path()).and_then(|floor| floor.over(raw_gbps));
        // A site that accepts a low one-way rate accepts the two-way and crowded rates that go with it.
        let floors = class.floors();
        let room = site_floor_gbps.map_or(1.0, |floor| (floor / raw_gbps / USUAL_ONE_WAY_FLOOR).min(1.0));
        Self { class, floors: floors.scaled(room), raw_gbps, sum, site_floor_gbps }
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

    /// `4% of 18 x 53.125 GB/s`
    pub fn describe(&self, gbps: f64) -> String {
        let missed = self.site_floor_gbps.filter(|&floor| gbps < floor);
        let missed =
            missed.map(|floor| format!(", and the policy's floor is {} GB/s", rate(floor))).unwrap_or_default();
        format!("{:.0}% of {}{missed}", 100.0 * gbps / self.raw_gbps, self.sum)
    }
}

pub struct Speed<'a> {
    request: &'a Request,
    node: &'a Node,
    pub links: Links<'a>,
}

impl<'a> Speed<'a> {
    pub fn new(request: &'a Request, node: &'a Node) -> Self {
        Self { request, node, links: Links::new(&node.facts) }
    }

    fn over_nvlink(&self, class: Class, links: NvLinks) -> Option<Expectation> {
        Some(Expectation::new(
            self.request,
            class,
            links.gbps()?,
            format!("{} x {} GB/s", links.count, links.each_gbps?),
        ))
    }

    /// Against the narrowest of these GPUs' paths.
    fn over_pcie(&self, class: Class, gpus: impl Iterator<Item = GpuIndex>) -> Option<Expectation> {
        let links: Option<Vec<_>> = gpus.map(|gpu| self.links.pcie(gpu)).collect();
        let link = links?.into_iter().min_by(|a, b| a.gbps().total_cmp(&b.gbps()))?;
        Some(Expectation::new(self.request, class, link.gbps(), format!("{link} ({} GB/s)", rate(link.gbps()))))
    }
}
