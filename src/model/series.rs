//! Where a test ran, and under which conditions.

use super::*;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    Host,
    Gpu(GpuIndex),
    Nic(String),
}

/// One end of a test.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// `None` is the node that holds the result.
    pub node: Option<String>,
    pub device: Device,
}

impl From<Device> for Endpoint {
    fn from(device: Device) -> Self {
        Self { node: None, device }
    }
}

impl Endpoint {
    /// The index of a GPU of this node.
    pub fn gpu(&self) -> Option<GpuIndex> {
        if let (None, Device::Gpu(gpu)) = (&self.node, &self.device) { Some(*gpu) } else { None }
    }

    /// The part that a fault at this end is blamed on. This node's own host is no such part.
    pub fn part(&self) -> Option<Part> {
        let part = match &self.device {
            Device::Host => Part::Node(self.node.clone()?),
            Device::Gpu(gpu) => Part::gpu(*gpu),
            Device::Nic(name) => Part::Nic(name.clone()),
        };
        Some(self.node.as_ref().map(|node| part.on(node)).unwrap_or(part))
    }
}

/// One test on the same endpoints under the same conditions. Only results of one series compare with each other, or
/// replace each other.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Series {
    pub test: Test,
    /// The endpoints that are GPUs of this node. For a peer copy, the GPU that does the work comes first.
    pub gpus: Vec<GpuIndex>,
    /// The endpoints that are adapters, or on other nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_endpoints: Vec<Endpoint>,
    /// What fabcheck forced for this test, such as an algorithm.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub variant: String,
}

impl Series {
    pub fn new<'a>(test: Test, endpoints: impl Iterator<Item = &'a Endpoint> + Clone, variant: &str) -> Self {
        let gpus = endpoints.clone().filter_map(Endpoint::gpu).collect();
        let other_endpoints = endpoints.filter(|it| it.gpu().is_none() && it.part().is_some()).cloned().collect();
        let series = Self { test, gpus, other_endpoints, variant: variant.into() };
        if series.is_point_to_point() { series } else { series.sorted() }
    }

    /// Puts the endpoints in order, unless their order has a meaning.
    pub fn sorted(mut self) -> Self {
        if self.test.shape() != Shape::OneWay {
            self.gpus = self.gpus.into_iter().sorted().dedup().collect();
            self.other_endpoints = self.other_endpoints.into_iter().sorted().dedup().collect();
        }
        self
    }

    pub fn is_point_to_point(&self) -> bool {
        matches!(self.test.shape(), Shape::OneWay | Shape::TwoWay)
    }

    pub fn parts(&self) -> Vec<Part> {
        self.gpus.iter().copied().map(Part::gpu).chain(self.other_endpoints.iter().filter_map(Endpoint::part)).collect()
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match (&self.gpus[..], &self.other_endpoints[..], self.is_point_to_point()) {
            ([gpu], [], _) => format!(" on GPU {gpu}"),
            ([a, b], [], true) => format!(" between GPUs {a} and {b}"),
            (_, [_, ..], true) => format!(" on {}", self.parts().iter().join(" and ")),
            _ => String::new(),
        };
        write!(f, "{}{place}{}{}", self.test, if self.variant.is_empty() { "" } else { " with " }, self.variant)
    }
}
