//! Reads sysfs, procfs and the kernel log. Only workers read a driver's files, since a sick driver can block the read.

pub mod cpus;
pub mod driver;
pub mod kernel_log;
pub mod nics;
pub mod pci;
pub mod product_data;
pub mod ras;
pub mod serials;
pub mod settings;
mod sysroot;
pub mod system;
pub mod topology;

pub use sysroot::{entries, host_name, is_simulated, read_number, read_trimmed, system_path, without_sysroot};
