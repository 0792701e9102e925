//! Plans, merges, judges and renders a made-up cluster of 1,024 nodes: `cargo bench --bench cluster`.
//!
//! Each node's evidence is that of a simulated eight-GPU node, so `cargo build --release --workspace` comes first.

#[path = "../tests/it/cluster/world.rs"]
mod world;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use fabcheck::cluster::evidence::to_send;
use fabcheck::model::{Bundle, Node};
use fabcheck::report::{Format, render};
use nix::sys::resource::{UsageWho, getrusage};
use world::World;

const NODES: usize = 1024;
const MAX_SECONDS: f64 = 5.0;
const MAX_MEGABYTES: i64 = 2000;

fn one_simulated_run() -> anyhow::Result<Bundle> {
    let (fabcheck, folder) = (Path::new(env!("CARGO_BIN_EXE_fabcheck")), tempfile::tempdir()?);
    std::fs::write(folder.path().join("scenario.toml"), "machine = 'hgx-h100-8'")?;
    let mut command = Command::new(fabcheck.with_file_name("fabsim"));
    command.args(["scenario.toml", "--"]).arg(fabcheck).args(["run", "--format", "json"]).current_dir(&folder);
    Ok(serde_json::from_slice(&command.output()?.stdout)?)
}

fn main() -> anyhow::Result<ExitCode> {
    let own = one_simulated_run()?;
    let (summary, full) = (serde_json::to_vec(&to_send(&own, false))?, serde_json::to_vec(&to_send(&own, true))?);
    let world = World {
        nodes: NODES,
        rails: 8,
        slow_nodes: (5..NODES).step_by(100).collect(),
        hanging_nodes: (50..NODES).step_by(200).collect(),
        slow_rails: (77..NODES).step_by(100).map(|node| (node, node % 8)).collect(),
        ..World::default()
    };

    let started = Instant::now();
    let mut gathered = world.gather(world::header(), &Node::default());
    for node in &mut gathered.nodes {
        *node = serde_json::from_slice(&summary)?;
    }
    gathered.leave_out_faulty_nodes();
    let rounds = world.run(&mut gathered.cluster);
    for member in gathered.wanted_in_full() {
        gathered.nodes[member] = serde_json::from_slice(&full)?;
    }
    let mut bundle = gathered.bundle();
    fabcheck::rules::judge(&mut bundle);
    let json = render(&bundle, Format::Json, None);
    let lines = render(&bundle, Format::Text, None).lines().count();
    let (seconds, megabytes) = (started.elapsed().as_secs_f64(), getrusage(UsageWho::RUSAGE_SELF)?.max_rss() / 1000);

    let (bad, named) =
        (world.slow_nodes.len() + world.hanging_nodes.len() + world.slow_rails.len(), bundle.verdict.suspects.len());
    println!("{NODES} nodes, {bad} bad, {named} named, in {rounds} rounds: {seconds:.2} s, {megabytes} MB at most");
    println!("bundle {} MB, text report {lines} lines", json.len() / 1_000_000);
    Ok(if named == bad && seconds < MAX_SECONDS && megabytes < MAX_MEGABYTES {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
