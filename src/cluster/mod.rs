//! Jobs of several tasks. A launcher starts one fabcheck on each node, and they meet over TCP at rank 0. There a
//! leader thread plans the trials; every task, rank 0 too, is a member that runs them.

pub(crate) mod client;
pub mod evidence;
pub(crate) mod launcher;
pub(crate) mod leader;
mod link;
mod mailbox;
pub(crate) mod member;
pub(crate) mod message;
pub(crate) mod rank_zero;
pub(crate) mod server;
mod summary;
mod sweep;
pub(crate) mod ticket;

pub const MAX_TASKS: usize = 65_536;
