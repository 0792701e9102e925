//! Which nodes this launcher starts, and what it tells them about one another.

use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::{Context, Result};

use crate::spec::{Scenario, mix};

/// The rank and size variables of torchrun, Open MPI, MPICH, Cray PALS and srun. Launchers nest, innermost first.
const LAUNCHERS: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PALS_RANKID", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

pub struct Placement {
    pub hosts: Vec<u16>,
    /// On each of them.
    pub tasks: usize,
    master: Option<MasterPort>,
}

struct MasterPort {
    port: u16,
    _occupied: TcpListener,
    /// Keeps other launchers off the next port, which has to stay free.
    _claim: UnixListener,
}

impl Placement {
    pub fn of(scenario: &Scenario) -> Result<Self> {
        let one = |host| Ok(Self { hosts: vec![host], tasks: 1, master: None });
        match (scenario.host, launcher_rank(), scenario.nodes) {
            (Some(host), ..) => one(host),
            // Several tasks share a node in blocks, as launchers place them.
            (_, Some((rank, size)), Some(nodes)) if size > u32::from(nodes) => {
                one((rank * u32::from(nodes) / size) as u16)
            }
            (_, Some((rank, _)), _) => one(rank as u16),
            (_, None, Some(nodes)) => Ok(Self {
                hosts: (0..nodes).collect(),
                tasks: scenario.tasks_per_node.unwrap_or(1),
                master: Some(MasterPort::occupy()?),
            }),
            (_, None, None) => one(0),
        }
    }

    pub fn variables(&self, host: u16, task: usize) -> Vec<(&'static str, String)> {
        let Some(master) = &self.master else { return Vec::new() };
        let mut variables = vec![
            ("RANK", (usize::from(host) * self.tasks + task).to_string()),
            ("WORLD_SIZE", (self.hosts.len() * self.tasks).to_string()),
            ("MASTER_ADDR", Ipv4Addr::LOCALHOST.to_string()),
            ("MASTER_PORT", master.port.to_string()),
            ("TORCHELASTIC_RUN_ID", "none".into()),
        ];
        if self.tasks > 1 {
            variables.extend([("LOCAL_RANK", task.to_string()), ("LOCAL_WORLD_SIZE", self.tasks.to_string())]);
        }
        variables
    }
}

fn launcher_rank() -> Option<(u32, u32)> {
    let number = |name| std::env::var(name).ok()?.parse::<u16>().ok().map(u32::from);
    let in_job = LAUNCHERS.iter().find_map(|&(rank, size)| Some((number(rank)?, number(size)?)));
    in_job.or_else(|| Some((number("JOB_COMPLETION_INDEX")?, 0)))
}

impl MasterPort {
    /// Takes an even port below the ephemeral range, where no outgoing connection can take the next one.
    fn occupy() -> Result<Self> {
        let attempt = |number: u64| {
            let port = 10_000 + 2 * (mix(&[std::process::id().into(), number]) % 9_000) as u16;
            let _claim =
                UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("fabsim-port-{port}")).ok()?).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port + 1)).ok()?;
            Some(Self { port, _occupied: TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?, _claim })
        };
        (0..100).find_map(attempt).context("found no two free ports on loopback")
    }
}
