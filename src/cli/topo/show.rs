use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Machine, NodeFlag, nothing_found};
use crate::cli::output::{check_writable, print, write_atomically};
use crate::cli::{Exit, redaction};
use crate::model::{Branch, PciTree, Redaction};
use crate::parse::topology::{self, Dialect};
use crate::parse::{bundle, input};
use crate::report::topology::{self as draw, State};

/// Show how the GPUs and NICs are joined, how their links stand, and which are at fault
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fabcheck topo show\n  fabcheck topo show bundle.json --out node.svg")]
pub struct Args {
    /// A bundle or an NCCL topology file [default: this machine]
    file: Option<PathBuf>,
    /// What to print on standard output
    #[arg(long, value_name = "F", default_value = "text")]
    format: Format,
    /// Also write this .svg, .json or .txt file; repeatable
    #[arg(long, value_name = "FILE")]
    out: Vec<PathBuf>,
    /// Replace host and user names and addresses with pseudonyms, in device names and messages
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "identifiers")]
    #[arg(hide_possible_values = true)]
    redact: Option<Redaction>,
    #[command(flatten)]
    node: NodeFlag,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Svg,
    Json,
}

pub fn run(args: Args) -> Result<Exit> {
    args.redact.into_iter().for_each(redaction::start);
    let files = args.out.iter().map(|path| Ok((path, format_of(path)?))).collect::<Result<Vec<_>>>()?;
    args.out.iter().try_for_each(|path| check_writable(path))?;
    let (mut tree, mut state, notes) = match args.file.as_deref().filter(|path| !has_extension(path, "json")) {
        Some(path) => from_either_kind(path, &args.node)?,
        None => Machine::open(args.file.as_deref(), &args.node)?.view(),
    };
    if tree.leaves().is_empty() {
        return Ok(nothing_found(&args.file.map_or("this machine".into(), |path| path.display().to_string())));
    }
    tree.roots.iter_mut().for_each(|root| redact(&mut root.children));
    state.faults.iter_mut().flat_map(|fault| &mut fault.parts).for_each(|name| *name = redaction::text(name));
    let render = |format| match format {
        Format::Text => draw::text(&tree, &state, &notes),
        Format::Svg => draw::standalone(&tree, &state, &notes),
        Format::Json => draw::json(&tree, &state, &notes),
    };
    files.into_iter().try_for_each(|(path, format)| write_atomically(path, render(format).as_bytes()))?;
    print(&render(args.format)).map(|()| Exit::Fine)
}

fn redact(branches: &mut [Branch]) {
    for branch in branches {
        branch.name = redaction::text(&branch.name);
        redact(&mut branch.children);
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn format_of(path: &Path) -> Result<Format> {
    let known = [("svg", Format::Svg), ("json", Format::Json), ("txt", Format::Text)];
    match known.into_iter().find(|(extension, _)| has_extension(path, extension)) {
        Some((_, format)) => Ok(format),
        None => bail!("cannot tell the format of {}: end its name in .svg, .json or .txt", path.display()),
    }
}

fn from_either_kind(path: &Path, node: &NodeFlag) -> Result<(PciTree, State, Vec<String>)> {
    let file = topology::decode(&path.to_string_lossy(), &input::read_bytes(path, input::CONFIG_LIMIT)?);
    let cannot = || format!("cannot read {}", file.path);
    if let Some(json) = file.text.as_deref().filter(|text| text.trim_start().starts_with('{')) {
        return Ok(Machine::within(bundle::parse(json).with_context(cannot)?, node)?.view());
    }
    let lint = topology::lint(&file, Dialect::default()).with_context(cannot)?;
    ensure!(!lint.document.elements.is_empty(), "{} is neither a bundle nor an NCCL topology file", file.path);
    let warning = lint.rejection.map(|_| "NCCL rejects this file as it stands; `fabcheck topo lint` says why.".into());
    Ok((lint.document.tree(), State::default(), Vec::from_iter(warning)))
}
