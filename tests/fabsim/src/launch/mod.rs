//! `fabsim SCENARIO.toml -- COMMAND`: prepares the nodes and runs the command on each.

mod elf;
mod libraries;
mod placement;
mod supervise;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::node::{Description, Node, Shared};
use crate::process::{NODE_VARIABLE, REJECTED_EXIT_CODE};
use crate::spec::{Kind, MACHINES, Scenario};
use crate::{os, sysroot};
use placement::Placement;

const USAGE: &str = "usage: fabsim SCENARIO.toml -- COMMAND [ARGUMENT...]\n       fabsim --machines";

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [scenario, dashes, command @ ..] if dashes == "--" && !command.is_empty() => run(Path::new(scenario), command),
        [flag] if flag == "--machines" => Ok(print(MACHINES.iter().map(|(name, _)| *name))),
        [flag] if flag == "--help" || flag == "-h" => Ok(print([USAGE])),
        _ => Err(anyhow::anyhow!(USAGE)),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("fabsim: {error:#}");
        2
    }))
}

fn print<'a>(lines: impl IntoIterator<Item = &'a str>) -> u8 {
    println!("{}", Vec::from_iter(lines).join("\n"));
    0
}

fn run(scenario_file: &Path, command: &[OsString]) -> Result<u8> {
    let (scenario, machine) = Scenario::load(scenario_file)?;
    let signals = supervise::Signals::block();
    let placement = Placement::of(&scenario)?;
    let real_driver = machine.forwarded.then(libraries::find_real_driver).transpose()?;
    let folder = scratch_folder().context("cannot make a temporary folder")?;
    let (mut nodes, mut copies) = (Vec::new(), Vec::new());
    for &host in &placement.hosts {
        let (machine, scenario, real_driver) = (machine.clone(), scenario.on_host(host), real_driver.clone());
        let description = Description { machine, scenario, host, started_ns: os::now_ns(), real_driver };
        let node = Node::create(&folder.path().join(host.to_string()), description)
            .with_context(|| scenario_file.display().to_string())?;
        if node.has(Kind::Absent) {
            continue;
        }
        sysroot::build(&node)?;
        let libraries = libraries::write(&node)?;
        for task in 0..placement.tasks {
            let mut command = command_on(&node, &libraries, command)?;
            command.envs(placement.variables(host, task)).envs(&node.scenario.env);
            if !copies.is_empty() {
                let side = |extension| side_output(&node, task, extension);
                command.stdin(Stdio::null()).stdout(side("out")?).stderr(side("err")?);
            }
            copies.push(supervise::Copy { node: nodes.len(), task, command });
        }
        nodes.push(node);
    }
    let code = supervise::run(&nodes, copies, &signals)?;
    write_stats(&nodes)?;
    let rejections: String = nodes.iter().filter_map(|node| fs::read_to_string(node.rejections()).ok()).collect();
    eprint!("{rejections}");
    Ok(if rejections.is_empty() { code } else { REJECTED_EXIT_CODE })
}

/// In memory where there is room and code may run, since a disk makes the many small files several times slower.
fn scratch_folder() -> std::io::Result<TempDir> {
    // SAFETY: the path is NUL-terminated, and zeros are a valid `statvfs`.
    let roomy = unsafe {
        let mut space: libc::statvfs = std::mem::zeroed();
        libc::statvfs(c"/dev/shm".as_ptr(), &mut space) == 0
            && space.f_flag & libc::ST_NOEXEC == 0
            && space.f_bavail * space.f_frsize > 1 << 30
    };
    let make = |parent: PathBuf| tempfile::Builder::new().prefix("fabsim-").tempdir_in(parent.canonicalize()?);
    if roomy && let Ok(folder) = make("/dev/shm".into()) {
        return Ok(folder);
    }
    make(std::env::temp_dir())
}

fn command_on(node: &Node, folder: &Path, command: &[OsString]) -> Result<Command> {
    let [program, arguments @ ..] = command else { bail!(USAGE) };
    let mut copy = Command::new(program);
    copy.args(arguments).env(NODE_VARIABLE, &node.folder).env("FABCHECK_SYSROOT", node.sysroot());
    for (variable, first) in [("LD_PRELOAD", folder.join(libraries::PRELOAD)), ("LD_LIBRARY_PATH", folder.into())] {
        let inherited = std::env::var_os(variable).filter(|paths| !paths.is_empty());
        copy.env(
            variable,
            std::env::join_paths([first].into_iter().chain(inherited.iter().flat_map(std::env::split_paths)))?,
        );
    }
    Ok(copy)
}

/// The output of the copies after the first is dropped, unless `FABSIM_LOGS` names a folder for it.
fn side_output(node: &Node, task: usize, extension: &str) -> Result<Stdio> {
    let Some(folder) = std::env::var_os("FABSIM_LOGS") else { return Ok(Stdio::null()) };
    let task = if task == 0 { String::new() } else { format!(".{task}") };
    let path = Path::new(&folder).join(format!("{}{task}.{extension}", node.name()));
    Ok(File::create(&path).with_context(|| format!("FABSIM_LOGS: {}", path.display()))?.into())
}

fn write_stats(nodes: &[Node]) -> Result<()> {
    let Some(path) = std::env::var_os("FABSIM_STATS") else { return Ok(()) };
    let most = |read: fn(&Shared) -> u64| nodes.iter().map(|node| read(&node.shared)).max().unwrap_or(0);
    let stats = serde_json::json!({
        "modelled_seconds": most(|shared| shared.total_time.load(SeqCst)) as f64 / 1e12,
        "gpu_seconds": most(|shared| shared.gpu_time.load(SeqCst)) as f64 / 1e12,
        "registered_bytes": most(|shared| shared.registered_bytes.load(SeqCst)),
        "contexts": most(|shared| shared.contexts.load(SeqCst)),
    });
    fs::write(&path, format!("{stats}\n")).with_context(|| format!("FABSIM_STATS: {}", path.display()))
}
