//! The things that a finding can blame.

use std::str::FromStr;

use super::*;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Gpu(GpuId),
    /// Lower index first; see [`Part::pair`].
    Pair(GpuIndex, GpuIndex),
    Nic(String),
    /// All pairs alike.
    Fabric,
    Driver,
    Config,
    /// The CPUs and their memory, with whatever else uses them.
    Host,
    /// A job's global rank.
    Rank(u32),
    Node(String),
    /// A part of one node among several.
    Within(String, Box<Part>),
    /// A kind that a later release wrote.
    Other(String),
}
stored_as_string!(Part);

impl Part {
    pub fn gpu(gpu: impl Into<GpuId>) -> Self {
        Self::Gpu(gpu.into())
    }

    pub fn pair(a: GpuIndex, b: GpuIndex) -> Self {
        Self::Pair(a.min(b), a.max(b))
    }

    /// Whether a fault in this part would show in `other`.
    pub fn covers(&self, other: &Part) -> bool {
        match (self, other) {
            (Self::Within(a, inner), Self::Within(b, other)) => a == b && inner.covers(other),
            (Self::Within(a, _) | Self::Node(a), Self::Within(b, _) | Self::Node(b)) => a == b,
            (Self::Gpu(GpuId::Index(gpu)), Self::Pair(a, b)) => gpu == a || gpu == b,
            (Self::Fabric, Self::Gpu(_) | Self::Pair(..)) | (Self::Driver | Self::Config, _) => true,
            _ => self == other,
        }
    }

    /// This part of one node, as it is known among several.
    pub fn on(&self, node: &str) -> Self {
        match self {
            Self::Node(_) | Self::Within(..) | Self::Rank(_) => self.clone(),
            _ => Self::Within(node.into(), Box::new(self.clone())),
        }
    }

    /// The node that the part is or lies on, if it names one.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Node(name) | Self::Within(name, _) => Some(name),
            _ => None,
        }
    }

    /// The name of the node that the part lies on, if it has one, and the part as that node knows it.
    pub fn split(&self) -> (Option<&str>, &Self) {
        match self {
            Self::Within(node, inner) => (Some(node), inner),
            _ => (None, self),
        }
    }

    /// Whether `gpu` is one of this pair.
    pub fn has_end(&self, gpu: &Part) -> bool {
        matches!(self.split().1, Self::Pair(..)) && !matches!(gpu, Self::Node(_)) && gpu.covers(self)
    }

    pub fn gpus(&self) -> Vec<GpuId> {
        match *self {
            Self::Gpu(gpu) => vec![gpu],
            Self::Pair(a, b) => vec![a.into(), b.into()],
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(gpu) => write!(f, "gpu:{gpu}"),
            Self::Pair(a, b) => write!(f, "pair:{a}-{b}"),
            Self::Nic(name) => write!(f, "nic:{name}"),
            Self::Fabric => f.write_str("fabric"),
            Self::Driver => f.write_str("driver"),
            Self::Config => f.write_str("config"),
            Self::Host => f.write_str("host"),
            Self::Rank(rank) => write!(f, "rank:{rank}"),
            Self::Node(name) => write!(f, "node:{name}"),
            Self::Within(name, part) => write!(f, "node:{name}/{part}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl FromStr for Part {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.strip_prefix("node:").map(|rest| (rest, rest.split_once('/'))) {
            Some((_, Some((name, part)))) => Self::Within(name.into(), Box::new(part_of_a_node(part))),
            Some((name, None)) => Self::Node(name.into()),
            None => part_of_a_node(text),
        })
    }
}

fn part_of_a_node(text: &str) -> Part {
    let index = |text: &str| text.parse().ok().map(GpuIndex);
    let known = match text.split_once(':').unwrap_or((text, "")) {
        ("gpu", gpu) => gpu.parse().ok().map(Part::Gpu),
        ("pair", pair) => pair.split_once('-').and_then(|(a, b)| Some(Part::pair(index(a)?, index(b)?))),
        ("nic", name) => Some(Part::Nic(name.into())),
        ("rank", rank) => rank.parse().ok().map(Part::Rank),
        ("fabric", "") => Some(Part::Fabric),
        ("driver", "") => Some(Part::Driver),
        ("host", "") => Some(Part::Host),
        ("config", "") => Some(Part::Config),
        _ => None,
    };
    known.unwrap_or_else(|| Part::Other(text.into()))
}

/// What identifies a part when its index does not, as inside a container.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Identity {
    pub bus_id: Option<BusId>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_number: Option<String>,
    /// Where a technician finds it, such as `module 3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_read_back_as_written() {
        for text in
            ["gpu:3", "gpu:0000:3b:00.0", "pair:2-5", "nic:mlx5_2", "fabric", "node:a/gpu:1", "node:a", "rack:7"]
        {
            assert_eq!(text.parse::<Part>().unwrap().to_string(), text);
        }
        assert_eq!("pair:5-2".parse(), Ok(Part::Pair(GpuIndex(2), GpuIndex(5))));
    }
}
