//! A made-up cluster that answers the planner's trials at once. The benchmark uses it too.

use std::collections::BTreeSet;

use fabcheck::cluster::evidence::Gathered;
use fabcheck::model::*;
use fabcheck::plan::cluster as plan;

pub const RAIL_GBPS: f64 = 50.0;

#[derive(Debug, Clone, Default)]
pub struct World {
    pub nodes: usize,
    pub rails: usize,
    pub slow_nodes: BTreeSet<usize>,
    pub hanging_nodes: BTreeSet<usize>,
    /// Node and rail.
    pub slow_rails: BTreeSet<(usize, usize)>,
    /// Any trial that holds all of these hangs.
    pub hang_together: BTreeSet<usize>,
    /// Every trial of these rounds is slow.
    pub noisy_rounds: Vec<u32>,
}

impl World {
    /// Every node has joined, and sent `node`.
    pub fn gather(&self, header: Bundle, node: &Node) -> Gathered {
        let hosts: Vec<_> = (0..self.nodes).map(|rank| format!("n{rank}")).collect();
        let mut gathered = Gathered::new(header, "a test", self.nodes, &hosts);
        let rail = |rail: usize| Rail {
            gpu: GpuIndex(rail as u32),
            kind: NicKind::Infiniband,
            ports: vec![(format!("mlx5_{rail}"), 1)],
            gbps: Some(RAIL_GBPS),
            near: true,
            from_gpu_gbps: None,
        };
        for member in &mut gathered.cluster.members {
            member.presence = Presence::Joined;
            member.profile = Profile { ranks: 8, rails: (0..self.rails).map(rail).collect(), ..Profile::default() };
        }
        gathered.nodes.fill(Some(node.clone()));
        gathered.name_members();
        gathered
    }

    /// Gives the number of rounds.
    pub fn run(&self, cluster: &mut Cluster) -> u32 {
        let mut rounds = 0;
        while let Some(mut trials) = plan::next(&header().request, cluster) {
            for trial in &mut trials {
                let result = self.result(trial);
                trial.by_member =
                    trial.members.iter().map(|&member| MemberResult { member, ..result.clone() }).collect();
            }
            cluster.trials.append(&mut trials);
            rounds += 1;
            assert!(rounds < 100, "the plan does not end");
        }
        rounds
    }

    fn result(&self, trial: &Trial) -> MemberResult {
        let has = |node: &usize| trial.members.contains(node);
        let transport = Transport { network: Some("IB".into()), net: 8, net_gdr: 8, ..Transport::default() };
        let mut result = MemberResult {
            member: 0,
            attempt: 0,
            outcome: Outcome::Finished,
            results: vec![],
            transport,
            log_events: vec![],
            counter_rises: Default::default(),
        };
        if self.hanging_nodes.iter().any(has) || !self.hang_together.is_empty() && self.hang_together.iter().all(has) {
            result.outcome = Outcome::Hung { call: Call::default(), waited_s: 10.0 };
            return result;
        }
        let slow = self.noisy_rounds.contains(&trial.round)
            || self.slow_nodes.iter().any(has)
            || self.slow_rails.iter().any(|(node, rail)| has(node) && trial.lane.rail.is_none_or(|only| only == *rail));
        let wire = RAIL_GBPS * if trial.lane.rail.is_some() { 1.0 } else { self.rails as f64 };
        result.results.push(CollectiveResult {
            operation: Operation::plain(Collective::AllGather),
            bytes: 1 << 30,
            busbw_gbps: wire * if slow { 0.3 } else { 0.9 },
            wrong: Some(0),
            ..CollectiveResult::default()
        });
        result
    }
}

pub fn header() -> Bundle {
    let request = Request { stages: vec![Stage::Nccl], ..Request::default() };
    Bundle::new(Command::Cluster, "n0".into(), jiff::Timestamp::UNIX_EPOCH, request)
}
