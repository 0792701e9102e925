//! A node in one row: its serial numbers, its software and its main figures.

use itertools::Itertools;

use super::digest;
use crate::model::{
    Collective, Digest, Direction, Engine, Facts, Figure, Library, Node, Overview, Part, RdmaOperation, SerialNumber,
    Series, SoftwareVersion, Test, TrafficPath, Workload,
};

/// The name of each column, and what a digest calls that software.
pub const SOFTWARE: [(&str, &str); 8] = [
    ("driver", digest::DRIVER),
    ("CUDA", Library::CUDA),
    ("NCCL", Library::NCCL),
    ("VBIOS", "VBIOS"),
    ("NIC firmware", "NIC firmware"),
    ("BIOS", "BIOS"),
    ("OS", "OS"),
    ("kernel", "kernel"),
];

/// The name of a column, and which series it covers.
type Column = (&'static str, fn(&Series) -> bool);

pub const FIGURES: [Column; 11] = [
    ("memory (GB/s)", |it| it.test == Test::Memory),
    ("tensor load (TFLOP/s)", |it| matches!(it.test, Test::Arithmetic { workload: Workload::Load, .. })),
    ("host read (GB/s)", |it| it.test == copy(TrafficPath::Host, Direction::Read)),
    ("host write (GB/s)", |it| it.test == copy(TrafficPath::Host, Direction::Write)),
    ("peer write (GB/s)", |it| it.test == copy(TrafficPath::Peer, Direction::Write)),
    ("all_reduce (GB/s)", |it| is_collective(it, Collective::AllReduce, TrafficPath::Collective)),
    ("all_gather (GB/s)", |it| is_collective(it, Collective::AllGather, TrafficPath::Collective)),
    ("RDMA loopback (GB/s)", |it| is_rdma_write(it, TrafficPath::Nic)),
    ("RDMA wire (GB/s)", |it| is_rdma_write(it, TrafficPath::Net)),
    ("pair all_gather (GB/s)", |it| {
        is_collective(it, Collective::AllGather, TrafficPath::Net) && it.parts().is_empty()
    }),
    ("rail all_gather (GB/s)", |it| {
        is_collective(it, Collective::AllGather, TrafficPath::Net) && !it.other_endpoints.is_empty()
    }),
];

fn copy(path: TrafficPath, direction: Direction) -> Test {
    Test::Copy { path, direction, engine: Engine::CopyEngine }
}

fn is_collective(Series { test, variant, .. }: &Series, wanted: Collective, path: TrafficPath) -> bool {
    matches!(test, Test::Collective { operation, .. } if operation.collective == wanted)
        && test.path() == path
        && variant.is_empty()
}

fn is_rdma_write(Series { test, .. }: &Series, path: TrafficPath) -> bool {
    matches!(test, Test::Rdma { operation: RdmaOperation::Write, all_at_once: false, .. }) && test.path() == path
}

/// `across` holds the node's figures with partners, if the bundle is a cluster's.
pub fn of(node: &Node, digest: &Digest, across: &[Figure]) -> Overview {
    let facts = &node.facts;
    let version = |(column, what): (&str, &str)| {
        let version = facts.library(what).map_or(digest.software.get(what), |library| library.version.as_ref())?;
        Some(SoftwareVersion { of: column.into(), version: version.clone() })
    };
    let all = digest.figures.iter().chain(across).chain(node.ticket.iter().flat_map(|ticket| &ticket.figures));
    let lowest = |(column, covers): Column| {
        let own = all.clone().filter(|it| it.series.test.is_timed() && covers(&it.series));
        Some((column.into(), own.map(|it| it.measured).reduce(f64::min)?))
    };
    let models = facts.gpus.iter().flat_map(|gpu| &gpu.name).sorted().dedup().join(" and ");
    Overview {
        server: facts.system.first().and_then(|system| system.product.clone()),
        gpu_model: Some(models).filter(|models| !models.is_empty()),
        gpus: Some(facts.gpus.len()).filter(|&gpus| gpus > 0),
        serials: serials(facts),
        software: SOFTWARE.into_iter().filter_map(version).collect(),
        figures: FIGURES.into_iter().filter_map(lowest).collect(),
    }
}

fn serials(facts: &Facts) -> Vec<SerialNumber> {
    let server = facts.system.iter().take(1).flat_map(|it| {
        [("server".into(), &it.serial), ("chassis".into(), &it.chassis_serial), ("board".into(), &it.board_serial)]
    });
    let gpus = facts.gpus.iter().map(|gpu| (Part::gpu(gpu.id).to_string(), &gpu.serial));
    let nics = facts.nics.iter().sorted_by_key(|nic| (nic.name.len(), &nic.name));
    let nics = nics.map(|nic| (Part::Nic(nic.name.clone()).to_string(), &nic.serial));
    let known =
        server.chain(gpus).chain(nics).filter_map(|(of, serial)| Some(SerialNumber { of, serial: serial.clone()? }));
    known.dedup().collect()
}
