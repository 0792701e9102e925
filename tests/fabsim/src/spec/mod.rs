//! The two kinds of input file: machines and scenarios.

mod chip;
mod fault;
mod fault_check;
mod machine;
mod scenario;
mod values;
mod way;

pub use chip::Chip;
pub use fault::{At, Fault, Format, Kind, Path, Stage, When};
pub use machine::{Architecture, MACHINES, Machine, Nic, NicKind, PciGroup};
pub use scenario::{Limits, Scenario};
pub use values::{BusId, CpuList, Gpus, MAX_GPUS, Version, mix};
pub use way::{Algorithm, Buffers, Only, Protocol, Way};

pub const MAX_FAULTS: usize = 32;
pub const MAX_NICS: usize = 64;

fn read_toml<T: serde::de::DeserializeOwned>(path: &std::path::Path) -> anyhow::Result<T> {
    Ok(toml::from_str(&std::fs::read_to_string(path)?)?)
}
