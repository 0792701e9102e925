//! What the RDMA stage tests, and what its results mean.

mod cause;
pub mod choices;
pub mod path;
mod targets;
mod wires;

pub use cause::Cause;
pub use targets::{
    Target, broken_adapters, nothing_to_test, takes_traffic, targets, verbs_ports, wire_members, wire_ports,
};
pub use wires::{Crossing, Trouble, WireCase, Wires, is_lossy};
