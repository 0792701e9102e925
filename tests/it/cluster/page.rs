//! The HTML page of a cluster.

use fabcheck::cluster::evidence::Gathered;
use fabcheck::model::{Bundle, Ending, Node, Summary};
use fabcheck::report::{Format, render};
use regex::Regex;

use super::world::{self, World};

fn judged(world: &World, prepare: impl Fn(&mut Gathered)) -> Bundle {
    let node = Node { ending: Some(Ending::Finished), summary: Some(Summary::default()), ..Node::default() };
    let mut gathered = world.gather(world::header(), &node);
    prepare(&mut gathered);
    world.run(&mut gathered.cluster);
    let mut bundle = gathered.bundle();
    fabcheck::rules::judge(&mut bundle);
    bundle
}

/// The rows of the table under this heading. A row's or a cell's class stands before its text, as in `fail:15.0`.
fn rows(bundle: &Bundle, heading: &str) -> Vec<String> {
    let page = render(bundle, Format::Html, None);
    let table = page.split_once(&format!("<h2>{heading}")).expect(heading).1.split_once("</table>").unwrap().0;
    let cell = Regex::new(r#"<(?:t[rd] class="(pass|warn|fail|inconclusive)"|t[hd])[^>]*>([^<]*)"#).unwrap();
    let word =
        |found: regex::Captures| found.get(1).map_or(String::new(), |it| format!("{}:", it.as_str())) + found[2].trim();
    let rows = table.split("</tr>").filter(|row| row.contains("<td"));
    rows.map(|row| cell.captures_iter(row).map(word).collect::<Vec<_>>().join(" ")).collect()
}

fn slow_rail(nodes: usize) -> World {
    World { nodes, rails: 3, slow_rails: [(2, 1)].into(), ..World::default() }
}

#[test]
fn the_page_leads_with_the_bad_node_and_its_rail() {
    let bundle = judged(&slow_rail(4), |_| {});
    let page = render(&bundle, Format::Html, None);
    let order = ["<h1>", ">Bad nodes: 1 of 4<", ">Nodes by rail<", "<article", ">Trials across nodes"];
    assert!(order.map(|part| page.find(part).expect(part)).is_sorted());
    assert!(rows(&bundle, "Bad nodes")[0].starts_with("fail: fail n2 NIC mlx5_1 low-bandwidth"));
    // Its partners were slow beside it, and are not marked.
    let healthy = |name| format!("{name} pass pass:135 pass:45.0 pass:45.0 pass:45.0");
    let bad = "n2 fail fail:45.0 pass:45.0 fail:15.0 pass:45.0".to_owned();
    assert_eq!(rows(&bundle, "Nodes by rail"), [bad, healthy("n0"), healthy("n1"), healthy("n3")]);
}

#[test]
fn a_trial_shows_its_result_and_the_figures_of_the_finding() {
    let bundle = judged(&slow_rail(4), |_| {});
    let (trials, finding) = (rows(&bundle, "Trials across nodes"), &bundle.findings[0]);
    let figures = format!("{:.1} GB/s all_gather {:.1} GB/s", finding.measured.unwrap(), finding.expected.unwrap());
    assert!(trials.iter().any(|row| row.starts_with("fail: slow") && row.contains(&figures)), "{trials:#?}");
    assert!(trials.is_sorted_by_key(|row| row.starts_with("pass: ok")), "{trials:#?}");
    assert!(trials.last().unwrap().ends_with("45.0 GB/s all_gather 45.0 GB/s 90% of 1 x 50.0 GB/s"), "{trials:#?}");

    let hung = judged(&World { nodes: 4, rails: 2, hanging_nodes: [1].into(), ..World::default() }, |_| {});
    assert!(rows(&hung, "Trials across nodes")[0].starts_with("fail: hung"));
    assert!(rows(&hung, "Nodes by rail")[0].starts_with("n1 fail fail:hung"));
}

#[test]
fn a_missing_rail_leaves_the_others_in_their_columns() {
    let world = World { nodes: 4, rails: 3, ..World::default() };
    let lose_a_rail =
        |job: &mut Gathered| job.cluster.members[2..].iter_mut().for_each(|it| drop(it.profile.rails.remove(1)));
    let grid = rows(&judged(&world, lose_a_rail), "Nodes by rail");
    let row = grid.iter().find(|row| row.starts_with("n3")).unwrap();
    assert!(row.ends_with("pass:45.0 &ndash; pass:45.0"), "{grid:#?}");
}

#[test]
fn no_node_reads_as_passed_when_the_fabric_fails() {
    let bundle = judged(&World { nodes: 4, rails: 2, slow_nodes: (0..4).collect(), ..World::default() }, |_| {});
    let grid = rows(&bundle, "Nodes by rail");
    assert!(grid.len() == 4 && grid.iter().all(|row| row.contains(" inconclusive fail:")), "{grid:#?}");
}

#[test]
fn a_large_cluster_gets_a_row_only_for_each_bad_node() {
    let bundle = judged(&slow_rail(200), |_| {});
    let grid = rows(&bundle, "Nodes by rail");
    assert_eq!(grid[1..], ["worst of the other 199 pass pass:135 pass:45.0 pass:45.0 pass:45.0"]);
    let page = render(&bundle, Format::Html, None);
    assert!(page.contains("<i class=\"fail\" title=\"n2\">") && page.matches("<i class=\"pass\" title").count() == 199);
    assert!(page.len() < 200_000, "{}", page.len());
}
