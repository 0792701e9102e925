use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{Machine, NodeFlag, tell};
use crate::cli::flags::SiteFlags;
use crate::cli::output::{OutputFlags, check_writable, print, write_atomically};
use crate::cli::{Exit, new_bundle, redaction};
use crate::model::{Bundle, Command, Facts, Library, NcclVersion, Node, Origin, Request, TopologyFile, Unavailable};
use crate::parse::input::{CONFIG_LIMIT, read_bytes};
use crate::parse::topology::{self, Dialect};
use crate::report;
use crate::rules::{self, files};
use crate::text::printable;

/// Check an NCCL topology file as NCCL reads it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fabcheck topo lint topo.xml --against live\n  \
    fabcheck topo lint topo.xml --fix --out fixed.xml")]
pub struct Args {
    file: PathBuf,
    /// Print the repaired file, or write it to --out. The report and the exit code are then about what is left
    #[arg(long)]
    fix: bool,
    /// Also compare the file with this machine, or with the one in a bundle
    #[arg(long, value_name = "live|BUNDLE")]
    against: Option<PathBuf>,
    #[command(flatten)]
    node: NodeFlag,
    /// Judge as this release of NCCL does [default: the machine's with --against, or else the latest]
    #[arg(long, value_name = "X.Y.Z")]
    nccl_version: Option<NcclVersion>,
    #[command(flatten)]
    site: SiteFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(mut args: Args) -> Result<Exit> {
    let repaired_to = if args.fix { std::mem::take(&mut args.output.out) } else { Vec::new() };
    ensure!(repaired_to.len() <= 1, "with --fix, --out names the one repaired file");
    repaired_to.iter().try_for_each(|path| check_writable(path))?;
    // A report named *.xml is JUnit, which must not take the place of the file that it is about.
    let is_the_file =
        |path: &PathBuf| path.canonicalize().ok().is_some_and(|own| args.file.canonicalize().ok() == Some(own));
    ensure!(!args.output.out.iter().any(is_the_file), "--out would replace the file with a report: add --fix");
    let output = args.output.open()?;

    let mut file = topology::decode(&args.file.to_string_lossy(), &read_bytes(&args.file, CONFIG_LIMIT)?);
    let mut bundle = machine_to_compare(&args)?;
    let dialect = Dialect(bundle.nodes.iter().find_map(|node| node.facts.nccl_version()));
    let lint = topology::lint(&file, dialect).with_context(|| format!("cannot read {}", file.path))?;
    if args.fix {
        ensure!(!lint.document.elements.is_empty(), "cannot repair {}: no <system> element is found in it", file.path);
        file = repair(&file, dialect, repaired_to.first().map(PathBuf::as_path))?;
    }
    let file = topology::without_secrets(file);
    let origin = Origin::line(&file.path, 1);
    bundle.nodes.iter_mut().for_each(|node| node.facts.add(origin.clone(), file.clone()));
    rules::judge(&mut bundle);

    if args.fix && repaired_to.is_empty() {
        let bundle = redaction::bundle(&bundle)?;
        let _ = anstream::stderr().write_all(report::render(&bundle, args.output.format, None).as_bytes());
        return Ok(bundle.verdict.status.into());
    }
    output.finish(&bundle)
}

/// A bundle of one node, with only the facts that bear on a topology file.
fn machine_to_compare(args: &Args) -> Result<Bundle> {
    let mut bundle = new_bundle(Command::TopoLint, Request::default());
    args.site.apply(&mut bundle.request)?;
    let mut node = Node { name: bundle.host.clone(), ..Node::default() };
    if let Some(against) = &args.against {
        let machine = Machine::open(Some(against.as_path()).filter(|&path| path != "live"), &args.node)?;
        let Facts { system, libraries, gpus, pci, nics, settings, .. } = machine.node().facts.clone();
        node.facts = Facts { system, libraries, gpus, pci, nics, settings, ..Facts::default() };
        if !files::topo_stale::shows_gpus(&node.facts) {
            let missing = Unavailable {
                source: files::NO_MACHINE.into(),
                reason: format!("{} shows no GPU", machine.node().name),
            };
            node.facts.add(Origin::Line("--against".into()), missing);
        }
        node.name = machine.node().name.clone();
        bundle.simulated |= machine.bundle.simulated;
    }
    if let Some(version) = args.nccl_version {
        let library = Library { name: Library::NCCL.into(), version: Some(version.to_string()), ..Library::default() };
        node.facts.add(Origin::Line("--nccl-version".into()), library);
    }
    bundle.nodes.push(node);
    Ok(bundle)
}

/// Writes or prints the repaired file, and gives it back to be judged.
fn repair(file: &TopologyFile, dialect: Dialect, to: Option<&Path>) -> Result<TopologyFile> {
    let repair = topology::repair(file.text.as_deref().unwrap_or_default(), dialect)?;
    match to {
        Some(path) => write_atomically(path, repair.text.as_bytes())?,
        None if std::io::stdout().is_terminal() => print(&(repair.text.lines().map(printable).join("\n") + "\n"))?,
        None => print(&repair.text)?,
    }
    file.byte_order_mark.iter().for_each(|encoding| tell(&format!("mended: {encoding} with a byte order mark")));
    repair.mended.iter().for_each(|flaw| tell(&format!("mended: {}", flaw.wording().what)));
    if repair.text.contains(char::REPLACEMENT_CHARACTER) {
        tell("bytes that are not UTF-8 were written as U+FFFD");
    }
    let name = to.map_or("the repaired file".into(), Path::to_string_lossy);
    Ok(topology::decode(&name, repair.text.as_bytes()))
}
