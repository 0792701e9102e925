//! Tests of the built binary. They are modules of one program, so that it is linked once.

mod bundle_input;
mod cluster;
mod collectives;
mod contrib;
mod docs;
mod explain;
mod fabric;
mod figures;
mod gpu;
mod health;
mod healthy;
mod layers;
mod rdma;
mod recorded;
mod reference;
mod reports;
mod schema;
mod settings;
mod shell;
mod soak;
mod support;
mod survival;
mod topo;
mod values;
mod verdicts;
