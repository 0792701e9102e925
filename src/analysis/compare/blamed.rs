//! Which of a bundle's findings concern each of its nodes.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::model::{Bundle, Ending, Finding, Fleet, Member, Node, Part, Severity, Summary};

/// A finding, as far as it concerns one node.
#[derive(Clone)]
pub struct Blamed<'a> {
    pub finding: &'a Finding,
    pub severity: Severity,
    /// The subjects as that node knows them.
    pub parts: Vec<Part>,
}

#[derive(Default)]
pub struct ByNode<'a> {
    named: HashMap<&'a str, Vec<Blamed<'a>>>,
    /// Those that name no node, and so concern all.
    common: Vec<Blamed<'a>>,
}

impl<'a> ByNode<'a> {
    pub fn new(bundle: &'a Bundle) -> Self {
        let mut all = Self::default();
        for finding in &bundle.findings {
            let whole = || Blamed { finding, severity: finding.severity, parts: finding.subjects.clone() };
            let named = finding.subjects.iter().filter_map(|part| Some((part.node()?, part.split().1.clone())));
            let named = named.into_group_map();
            if !bundle.spans_nodes() && bundle.fleet.is_none() {
                all.common.push(whole());
            } else if named.is_empty() {
                // The software is each node's own. A fault between the nodes neither convicts one nor clears it.
                let is_software = finding.subjects.iter().any(|part| matches!(part, Part::Config | Part::Driver));
                let most = if is_software { Severity::Fail } else { Severity::Inconclusive };
                all.common.push(Blamed { severity: finding.severity.min(most), ..whole() });
            } else {
                for (name, parts) in named {
                    all.named.entry(name).or_default().push(Blamed { finding, severity: finding.severity, parts });
                }
            }
        }
        all
    }

    pub fn of(&self, name: &str) -> impl Iterator<Item = &Blamed<'a>> {
        self.named.get(name).into_iter().flatten().chain(&self.common)
    }
}

/// Stand-ins for the members of a cluster that never sent their evidence.
pub fn absent_nodes(bundle: &Bundle) -> Vec<Node> {
    let present: HashSet<_> = bundle.nodes.iter().map(|node| &node.name).collect();
    let members = bundle.cluster.iter().flat_map(|cluster| &cluster.members);
    let blank = Node { ending: Some(Ending::Unfinished), summary: Some(Summary::default()), ..Node::default() };
    members.filter(|it| !present.contains(&it.name)).map(|it| Node { name: it.name.clone(), ..blank.clone() }).collect()
}

/// The findings on each node of a fleet, in the order of its nodes. Two of them may have one name.
pub fn in_fleet<'a>(bundle: &'a Bundle, fleet: &Fleet) -> Vec<Vec<Blamed<'a>>> {
    let named = ByNode::new(bundle).named;
    let places = |it: &'a Finding| it.evidence.iter().map(move |place| (&it.rule, it.severity, place.as_str()));
    let cited: HashSet<_> = bundle.findings.iter().flat_map(places).collect();
    let of_node = |(index, name): (usize, &str)| {
        let (place, all) = (Fleet::cite(index), named.get(name).into_iter().flatten());
        all.filter(|it| cited.contains(&(&it.finding.rule, it.severity, place.as_str()))).cloned().collect()
    };
    fleet.nodes.iter().map(|node| node.name.as_str()).enumerate().map(of_node).collect()
}

/// The hosts that failed: a cluster's in rank order, and a fleet's worst first. A fault that names no node lists none.
pub fn bad_hosts(bundle: &Bundle) -> Vec<String> {
    let fails = |it: &Blamed| it.severity == Severity::Fail;
    let hosts = if let Some(fleet) = &bundle.fleet {
        let nodes = fleet.nodes.iter().zip(in_fleet(bundle, fleet));
        let bad =
            nodes.filter(|(node, all)| all.iter().any(|it| fails(it) && !node.has_only_in_common(&it.finding.rule)));
        bad.map(|(node, _)| Member::host_in(&node.name)).collect_vec()
    } else {
        let (named, members) = (ByNode::new(bundle).named, bundle.cluster.iter().flat_map(|it| &it.members));
        let bad = members.filter(|member| named.get(&*member.name).is_some_and(|all| all.iter().any(fails)));
        bad.filter_map(|member| member.host.as_deref()).collect_vec()
    };
    hosts.into_iter().map(Member::plain_host).unique().collect()
}
