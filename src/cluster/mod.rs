//! Jobs of several tasks. A launcher starts one fabcheck on each node, and they meet over TCP at rank 0. There a
//! leader thread plans the trials; every task, rank 0 too, is a member that runs them.

pub mod client;
pub mod evidence;
mod hostlist;
pub mod launcher;
pub mod leader;
mod link;
pub mod mailbox;
pub mod member;
pub mod message;
pub mod server;

pub const MAX_TASKS: usize = 65_536;
