//! The planner and the rules across nodes, together, on made-up clusters.

use std::collections::BTreeSet;

use fabcheck::model::{Bundle, Node, Status, Summary};
use itertools::Itertools;
use proptest::collection::btree_set;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::world::{World, header};

fn judged(world: &World) -> (Bundle, u32) {
    let mut gathered = world.gather(header(), &Node { summary: Some(Summary::default()), ..Node::default() });
    let rounds = world.run(&mut gathered.cluster);
    let places =
        gathered.cluster.trials.iter().flat_map(|it| it.members.iter().map(|&member| (it.round, it.lane.rail, member)));
    assert!(places.clone().all_unique(), "a member is in two trials at once");
    let mut bundle = gathered.bundle();
    fabcheck::rules::judge(&mut bundle);
    (bundle, rounds)
}

fn subjects(bundle: &Bundle) -> BTreeSet<String> {
    bundle.findings.iter().flat_map(|finding| &finding.subjects).map(ToString::to_string).collect()
}

fn healthy(nodes: usize) -> World {
    World { nodes, rails: 4, ..World::default() }
}

/// Up to a third of the nodes are bad, each in one way.
fn faulty_worlds() -> impl Strategy<Value = World> {
    let bad = |nodes: usize| (Just(nodes), btree_set(0..nodes, 1..=nodes / 3), any::<u64>());
    (3..40usize).prop_flat_map(bad).prop_map(|(nodes, bad, ways)| {
        let mut world = healthy(nodes);
        for (index, node) in bad.into_iter().enumerate() {
            match ways >> (2 * index) & 3 {
                0 => world.slow_nodes.insert(node),
                1 => world.hanging_nodes.insert(node),
                _ => world.slow_rails.insert((node, node % world.rails)),
            };
        }
        world
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn exactly_the_bad_nodes_and_rails_are_named(world in faulty_worlds()) {
        let (bundle, rounds) = judged(&world);
        let nodes = world.slow_nodes.union(&world.hanging_nodes).map(|node| format!("node:n{node}"));
        let rails = world.slow_rails.iter().map(|(node, rail)| format!("node:n{node}/nic:mlx5_{rail}"));
        prop_assert_eq!(subjects(&bundle), nodes.chain(rails).collect());
        prop_assert_eq!(bundle.verdict.status, Status::Fail);
        prop_assert!(rounds <= 12 + world.nodes.ilog2(), "{rounds} rounds");
    }

    #[test]
    fn one_noisy_round_blames_nobody(nodes in 2..30usize, round in 0..5u32) {
        let (bundle, _) = judged(&World { noisy_rounds: vec![round], ..healthy(nodes) });
        prop_assert_eq!(bundle.findings, []);
    }
}

#[test]
fn a_healthy_cluster_takes_as_many_rounds_at_any_size() {
    for (nodes, expected) in [(1, 0), (2, 2), (4, 3), (5, 5), (16, 4), (200, 4)] {
        let (bundle, rounds) = judged(&healthy(nodes));
        assert_eq!((bundle.verdict.status, rounds), (Status::Pass, expected), "{nodes} nodes");
    }
}

#[test]
fn two_slow_rounds_that_the_retests_clear_are_unstable() {
    let (bundle, _) = judged(&World { noisy_rounds: vec![0, 1], ..healthy(4) });
    assert_eq!(bundle.findings.iter().map(|finding| finding.rule.to_string()).collect_vec(), ["unstable-bandwidth"]);
    assert_eq!(subjects(&bundle), ["fabric".into()].into());
}

#[test]
fn of_two_nodes_either_may_be_at_fault() {
    let (bundle, _) = judged(&World { slow_nodes: [1].into(), ..healthy(2) });
    assert_eq!(subjects(&bundle), ["node:n0".into(), "node:n1".into()].into());
    assert!(bundle.findings[0].details[0].starts_with("either node may be at fault"));
}

#[test]
fn no_node_is_blamed_when_all_are_slow() {
    let (bundle, rounds) = judged(&World { slow_nodes: (0..20).collect(), ..healthy(20) });
    assert_eq!((subjects(&bundle), bundle.findings.len(), rounds), (["fabric".into()].into(), 1, 8));
}

#[test]
fn a_hang_that_no_pair_shows_is_narrowed_by_halves() {
    let (bundle, _) = judged(&World { hang_together: [9, 10, 11].into(), ..healthy(64) });
    assert_eq!(bundle.findings.iter().map(|finding| finding.rule.to_string()).collect_vec(), ["collective-timeout"]);
    assert!(bundle.findings[0].message.contains("among n8, n9, n10, n11 made"), "{}", bundle.findings[0].message);
}

#[test]
fn a_slow_node_does_not_hide_a_hang() {
    let (bundle, _) = judged(&World { slow_nodes: [0].into(), hang_together: [4, 5, 6].into(), ..healthy(8) });
    let rules = bundle.findings.iter().map(|finding| finding.rule.to_string()).collect_vec();
    assert_eq!(rules, ["low-bandwidth", "collective-timeout"]);
}

#[test]
fn the_text_report_of_a_large_cluster_stays_short() {
    let (bundle, _) = judged(&World { slow_nodes: (0..200).step_by(5).collect(), ..healthy(200) });
    let text = fabcheck::report::render(&bundle, fabcheck::report::Format::Text, None);
    assert!(text.contains("36 more of low-bandwidth") && text.len() < 4000, "{text}");
}
