//! Checks across the nodes of a job. They raise the same rules as those on one node.

mod cases;
mod doubts;
pub(crate) mod drift;
pub(crate) mod members;
pub(crate) mod nvlink_domain;
mod paths;
pub(crate) mod traffic;
pub(crate) mod transport;
pub(crate) mod twins;
pub(crate) mod wires;

use std::collections::HashMap;

use itertools::Itertools;

use crate::analysis::Blame;
use crate::analysis::cluster::expect;
use crate::model::{Bundle, Cluster, Node};

/// The evidence of a whole job.
pub struct ClusterScope<'a> {
    pub bundle: &'a Bundle,
    pub blame: Blame<'a>,
    cluster: &'a Cluster,
    by_name: HashMap<&'a str, (usize, &'a Node)>,
}

impl<'a> ClusterScope<'a> {
    pub fn new(bundle: &'a Bundle) -> Option<Self> {
        let cluster = bundle.cluster.as_ref()?;
        let by_name = bundle.nodes.iter().enumerate().map(|(index, node)| (&*node.name, (index, node))).collect();
        Some(Self { bundle, cluster, by_name, blame: Blame::new(&bundle.request, cluster) })
    }

    fn node(&self, name: &str) -> Option<(usize, &'a Node)> {
        self.by_name.get(name).copied()
    }
}

/// Says how many nodes a verdict without findings covers.
pub fn reach(cluster: &Cluster) -> String {
    let on_wires = cluster.wires.iter().flat_map(|trial| &trial.members);
    let tested = || cluster.trials.iter().flat_map(|trial| &trial.members).chain(on_wires.clone()).copied().unique();
    match tested().count() {
        0 => "; nothing ran between nodes".into(),
        tasks if !expect::spans_hosts(cluster, tested()) => format!("; the {tasks} tasks were all on one host"),
        _ => format!(
            "; {} nodes took part",
            tested().filter_map(|it| cluster.members.get(it)).unique_by(|it| &it.host).count()
        ),
    }
}

fn cite_trial(index: usize) -> String {
    format!("/cluster/trials/{index}")
}
