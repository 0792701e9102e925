//! Ways to name a GPU. They are distinct types because the numbers differ on the same machine.

use std::str::FromStr;

use super::*;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// The index that NVML and nvidia-smi use.
    GpuIndex
);
number!(
    /// CUDA's device number, which depends on `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER`.
    CudaOrdinal
);
number!(
    /// A position in an NCCL communicator.
    Rank
);

/// Stores a type as the string that its `Display` writes and its `FromStr` reads.
macro_rules! stored_as_string {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <String as schemars::JsonSchema>::json_schema(generator)
            }
        }
    };
}
pub(crate) use stored_as_string;

/// A PCI address, shown as sysfs spells it: `0000:5d:00.0`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusId {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}
stored_as_string!(BusId);

impl fmt::Display for BusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl FromStr for BusId {
    type Err = String;

    /// Takes any tool's spelling: either case, a domain of any length, and no domain or no function.
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (address, function) = text.split_once('.').unwrap_or((text, "0"));
            let mut fields = address.rsplitn(3, ':');
            let byte = |field| u8::from_str_radix(field, 16).ok();
            let (device, bus) = (byte(fields.next()?)?, byte(fields.next()?)?);
            let domain = u32::from_str_radix(fields.next().unwrap_or("0"), 16).ok()?;
            Some(Self { domain, bus, device, function: byte(function)? })
        };
        parse().ok_or_else(|| format!("{text:?} is not a PCI bus id such as 0000:5d:00.0"))
    }
}

/// A GPU's index or, where it has none, its bus id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum GpuId {
    Index(GpuIndex),
    Bus(BusId),
}

impl GpuId {
    pub fn index(self) -> Option<GpuIndex> {
        match self {
            Self::Index(index) => Some(index),
            Self::Bus(_) => None,
        }
    }
}

impl Default for GpuId {
    fn default() -> Self {
        Self::Index(GpuIndex(0))
    }
}

impl From<GpuIndex> for GpuId {
    fn from(index: GpuIndex) -> Self {
        Self::Index(index)
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Bus(bus) => bus.fmt(f),
        }
    }
}

impl FromStr for GpuId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(|index| Self::Index(GpuIndex(index))).or_else(|_| text.parse().map(Self::Bus))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_bus_id_gives_the_sysfs_one() {
        for text in ["00000000:5D:00.0", "0000:5d:00.0", "5d:00.0", "0000:5d:00"] {
            assert_eq!(text.parse::<BusId>().unwrap().to_string(), "0000:5d:00.0");
        }
        assert!("5d".parse::<BusId>().is_err());
    }
}
