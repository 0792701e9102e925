//! What the leader and the members tell each other. An order holds no command, path or setting: a member builds its
//! own jobs from its own command line and facts.

use serde::{Deserialize, Serialize};

use crate::model::{Command, MemberResult, Node, Outcome, Profile, RankDevice, RdmaResult, Row, TaskRank};
use crate::plan::cluster::RankAssignment;
use crate::plan::wires::WireAssignment;

/// A member's first message.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub command: Command,
    pub rank: TaskRank,
    pub tasks: usize,
    pub host: String,
    /// Tells machines of one name apart.
    pub boot_id: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Welcome,
    Refused(String),
    /// Do the node's own run.
    Examine,
    /// Take these places in wire trials, side by side.
    Wires(Vec<WireAssignment>),
    /// Take these places in trials, side by side.
    Round(Vec<RankAssignment>),
    UniqueId {
        group: u64,
        id: Vec<u8>,
    },
    /// To rank 0 only: where the ranks of the user's sweep are.
    Ranks(Vec<RankDevice>),
    /// To rank 0 only: a row of that sweep, from all tasks.
    Row(Box<Row>),
    /// All tasks are ready for the next row.
    Go,
    /// Another member of the group has failed or gone.
    Abandon {
        group: u64,
    },
    /// The traffic is over: send the evidence, or a summary of it, after a last probe if there is time.
    Conclude {
        in_full: bool,
        probe: bool,
    },
    /// To rank 0 only: the evidence is in, and can be judged and saved.
    Save,
    /// The bundle is saved.
    Exit(u8),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Examined {
        node: Box<Node>,
        profile: Box<Profile>,
        /// Those of a sweep.
        ranks: Vec<RankDevice>,
    },
    Row(Box<Row>),
    Ready,
    UniqueId {
        group: u64,
        id: Vec<u8>,
    },
    /// For each wire trial its group, how it ended here, and what the sender measured.
    WireResults(Vec<(u64, Outcome, Vec<RdmaResult>)>),
    #[serde(rename = "Shares")]
    Results(Vec<(u64, MemberResult)>),
    Evidence(Box<Node>),
    /// A signal came, or the member's time is up.
    Leaving {
        node: Box<Node>,
        timed_out: bool,
    },
}
