//! Merges what the members send into one bundle, which stays small however many they are.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::link::MAX_MESSAGE_BYTES;
use super::summary::summarise;
use crate::analysis::rdma::Wires;
use crate::model::{
    Bundle, Cluster, CollectiveResult, Member, Node, Origin, Presence, Purpose, Request, RuleId, Severity, Stage,
    TaskRank,
};
use crate::rules::{self, Scope};

/// Up to this many nodes all send their evidence in full. In a larger cluster, this many suspects do.
pub const MAX_IN_FULL: usize = 16;

/// Gives a member's own node as it is sent to the leader: in full, or as a summary.
pub fn to_send(own: &Bundle, in_full: bool) -> Node {
    let scope = Scope::new(own, 0);
    let fits = || serde_json::to_vec(scope.node).is_ok_and(|json| json.len() < MAX_MESSAGE_BYTES / 10 * 9);
    if in_full && fits() { scope.node.clone() } else { summarise(&scope) }
}

/// The job's evidence as the leader gathers it.
pub struct Gathered {
    /// Rank 0's own, without nodes.
    header: Bundle,
    pub cluster: Cluster,
    /// By rank.
    pub nodes: Vec<Option<Node>>,
}

impl Gathered {
    /// `hosts` is empty unless the launcher told each task's.
    pub fn new(header: Bundle, launcher: &str, tasks: usize, hosts: &[String]) -> Self {
        let member = |rank| Member { host: hosts.get(rank).cloned(), ..Member::default() };
        let cluster =
            Cluster { launcher: launcher.into(), members: (0..tasks).map(member).collect(), ..Cluster::default() };
        Self { header, cluster, nodes: vec![None; tasks] }
    }

    pub fn request(&self) -> &Request {
        &self.header.request
    }

    /// Once all have joined: a host's name if it has one task, and otherwise `HOST+RANK`.
    pub fn name_members(&mut self) {
        let members = &mut self.cluster.members;
        for host in members.iter_mut().filter_map(|member| member.host.as_mut()) {
            *host = Member::plain_host(host);
        }
        let tasks_on = members.iter().filter_map(|member| member.host.clone()).counts();
        for (rank, member) in members.iter_mut().enumerate() {
            member.name = match &member.host {
                Some(host) if tasks_on[host] == 1 => host.clone(),
                Some(host) => format!("{host}+{rank}"),
                None => format!("rank_{rank}"),
            };
        }
    }

    /// Keeps faulty nodes out of the trials, where they would make their partners look bad.
    pub fn leave_out_faulty_nodes(&mut self) {
        let (diagnoses, needs_ranks) = (self.request().sweep.is_none(), self.request().wants(Stage::Nccl));
        let mut bundle = self.bundle();
        (bundle.request.strict, bundle.baseline) = (false, None);
        rules::judge(&mut bundle);
        let failures = bundle.findings.iter().filter(|it| it.severity == Severity::Fail && diagnoses);
        // A node that is not what was ordered still works.
        let failures = failures.filter(|it| it.rule != RuleId::InventoryPolicy);
        let faults: HashMap<_, _> =
            failures.flat_map(|it| it.subjects.iter().filter_map(|part| Some((part.node()?, &it.rule)))).collect();
        let version = |node: &Option<Node>| node.as_ref()?.facts.nccl_version_text().map(String::from);
        let counts = self.nodes.iter().filter_map(version).counts();
        let usual = counts.into_iter().map(|(version, count)| (count, version)).max().map(|(_, version)| version);
        for (member, node) in self.cluster.members.iter_mut().zip(&self.nodes).filter(|(_, node)| node.is_some()) {
            member.left_out = match faults.get(&*member.name) {
                Some(rule) => Some(format!("it failed {rule}")),
                None if member.profile.ranks == 0 && needs_ranks => Some("it ran no collective of its own".into()),
                None => (diagnoses && version(node) != usual).then(|| "its NCCL differs".into()),
            };
        }
        let users = self.cluster.members.iter().flat_map(|member| member.profile.gpus.clone()).counts();
        for member in &mut self.cluster.members {
            member.shares_gpu = member.profile.gpus.iter().any(|uuid| users[uuid] > 1);
        }
    }

    /// Keeps a member whose cable is dead, or delivers wrong bytes, out of the collectives, which would only hang on it.
    pub fn leave_out_broken_wires(&mut self) {
        let wires = Wires::of_cluster(self.request(), &self.cluster);
        let is_grave = |&index: &usize| wires.crossings[index].trouble.as_ref().is_some_and(|it| !it.is_mild());
        let ends =
            wires.cases().into_iter().filter(|case| case.crossings.iter().any(is_grave)).flat_map(|case| case.ends);
        let broken =
            ends.filter_map(|end| Some((wires.ends[end].node?.0, wires.ends[end].port.port.clone()))).collect_vec();
        for (rank, port) in broken {
            self.cluster.members[rank].left_out.get_or_insert(format!("{port} failed on the wire"));
        }
    }

    /// The members whose evidence the bundle should hold in full.
    pub fn wanted_in_full(&self) -> BTreeSet<TaskRank> {
        let members = &self.cluster.members;
        if members.len() <= MAX_IN_FULL {
            return (0..members.len()).collect();
        }
        let mut bundle = self.bundle();
        rules::judge(&mut bundle);
        let present = members.iter().enumerate().filter(|(_, member)| member.presence == Presence::Joined);
        let ranks: HashMap<&str, _> = present.map(|(rank, member)| (&*member.name, rank)).collect();
        let raised = bundle.findings.iter().filter(|finding| finding.severity > Severity::Info);
        let named = raised.flat_map(|it| &it.subjects).filter_map(|part| ranks.get(part.node()?).copied());
        // Rank 0 is always kept, as an example of a healthy node.
        named.unique().take(MAX_IN_FULL).chain([0]).collect()
    }

    /// A sweep's table is rank 0's, and as with nccl-tests it holds the times and the wrong elements of every task.
    pub fn total_rank_zeros_rows(&mut self) {
        let (Some(asked), Some(Some(node))) = (&self.header.request.sweep, self.nodes.first_mut()) else { return };
        let measured = self.cluster.trials.iter().filter(|trial| trial.purpose == Purpose::Measure);
        let all_sent = measured.flat_map(|trial| &trial.by_member).sorted_by_key(|sent| sent.member).collect_vec();
        let Some(own) = all_sent.first().filter(|sent| sent.member == 0) else { return };
        let rows = node.facts.collectives.iter_mut().filter(|row| row.origin == Origin::Attempt(own.attempt));
        for (index, row) in rows.enumerate() {
            let parts = all_sent.iter().filter_map(|sent| sent.results.get(index)).collect_vec();
            row.fact = CollectiveResult::merge(&parts, asked.method.average).unwrap_or_else(|| row.fact.clone());
        }
    }

    /// Not yet judged.
    pub fn bundle(&self) -> Bundle {
        let named =
            |(member, node): (&Member, &Option<Node>)| Some(Node { name: member.name.clone(), ..node.clone()? });
        let nodes = self.cluster.members.iter().zip(&self.nodes).filter_map(named).collect();
        Bundle { nodes, cluster: Some(self.cluster.clone()), ..self.header.clone() }
    }
}
