//! Findings on the traffic through the adapters. They belong to the rules of several areas.

mod failure;
pub mod loopback;
mod slow_loopback;
pub mod wire;
