//! The machine's topology, and NCCL topology files.

mod generate;
mod lint;
mod show;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{Exit, live};
use crate::model::{Bundle, Node, PciTree, Request};
use crate::report::topology::{SIMULATED, State};
use crate::text::printable;

/// Show the machine's topology; check, repair and write NCCL topology files
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fabcheck topo show\n  fabcheck topo lint topo.xml --against live")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Show(show::Args),
    Lint(lint::Args),
    Generate(generate::Args),
}

pub fn run(args: Args) -> Result<Exit> {
    match args.command {
        Command::Show(args) => show::run(args),
        Command::Lint(args) => lint::run(args),
        Command::Generate(args) => generate::run(args),
    }
}

#[derive(clap::Args)]
struct NodeFlag {
    /// Which node, in a bundle that has several
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

/// One node, live or stored.
struct Machine {
    bundle: Bundle,
    /// An index into the bundle's nodes.
    index: usize,
}

impl Machine {
    const FLAT: &str = "This VM shows no PCIe switch, so which NIC is near which GPU cannot be told from inside it. \
        The host's layout is needed: ask the provider for its topology file, or generate one on the host with a map \
        of the bus ids.";
    const SUMMARISED: &str = "The bundle holds this node's devices but not its switches or links, since the node sent \
        only a summary. The paths between them are therefore unknown.";

    /// This machine, if there is no bundle.
    fn open(bundle: Option<&Path>, flag: &NodeFlag) -> Result<Self> {
        let bundle = match bundle {
            Some(path) => crate::parse::bundle::load(path)?,
            None => {
                let mut bundle = live::probe(crate::model::Command::Probe, Request::default())?;
                crate::rules::judge(&mut bundle);
                bundle
            }
        };
        Self::within(bundle, flag)
    }

    fn within(bundle: Bundle, flag: &NodeFlag) -> Result<Self> {
        ensure!(!bundle.nodes.is_empty(), "the bundle holds no machine");
        super::redaction::learn_hosts(bundle.nodes.iter().map(|node| &node.name));
        let names = bundle.nodes.iter().map(|node| &node.name).take(20).join(", ");
        let wanted = bundle.nodes.iter().positions(|node| flag.node.as_ref().is_none_or(|name| *name == node.name));
        match wanted.exactly_one().map_err(drop) {
            Ok(index) => Ok(Self { bundle, index }),
            Err(_) => bail!("choose one node with --node: {names}"),
        }
    }

    fn node(&self) -> &Node {
        &self.bundle.nodes[self.index]
    }

    /// The tree, the state of its parts, and the notes.
    fn view(&self) -> (PciTree, State, Vec<String>) {
        let (tree, mut notes) = self.tree();
        notes.extend(self.node().summary.is_some().then(|| Self::SUMMARISED.into()));
        let state = State::of(&self.bundle, self.node(), &tree);
        (tree, state, notes)
    }

    /// With what a reader should know about it.
    fn tree(&self) -> (PciTree, Vec<String>) {
        let tree = PciTree::of(&self.node().facts);
        let hidden = self.node().facts.in_virtual_machine() && tree.is_flat() && tree.leaves().len() > 1;
        let notes = [self.bundle.simulated.then_some(SIMULATED), hidden.then_some(Self::FLAT)];
        (tree, notes.into_iter().flatten().map(str::to_owned).collect())
    }
}

fn tell(note: &str) {
    let _ = writeln!(std::io::stderr(), "fabcheck: {}", printable(&super::redaction::text(note)));
}

fn nothing_found(source: &str) -> Exit {
    tell(&format!("{source} shows no GPU and no RDMA adapter"));
    Exit::Inconclusive
}
