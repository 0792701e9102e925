mod demands;
pub mod gdr_unavailable;
pub mod ib_port_down;
pub mod ib_retry_exceeded;
pub mod net_errors;
mod net_plugin_missing;
pub mod peer_unreachable;
pub mod rdma_error;
pub mod roce_gid;
pub mod socket_fallback;
mod socket_interface;

use super::{Area, Scope};
use crate::model::{Sourced, Transport};

pub static AREA: Area = Area {
    title: "Network",
    rules: &[
        &socket_interface::RULE,
        &peer_unreachable::RULE,
        &socket_fallback::RULE,
        &net_plugin_missing::RULE,
        &gdr_unavailable::RULE,
        &ib_port_down::RULE,
        &ib_retry_exceeded::RULE,
        &roce_gid::RULE,
        &net_errors::RULE,
        &rdma_error::RULE,
    ],
};

/// What pasted logs say of jobs that may span nodes. A live job's transports are judged with its trials.
fn logged_across_nodes<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Sourced<Transport>> {
    let pasted = !scope.node.is_live();
    scope.facts.transports.iter().filter(move |it| pasted && it.nodes != Some(1) && it.ranks != Some(1))
}
