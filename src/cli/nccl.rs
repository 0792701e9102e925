use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use itertools::{Itertools, iproduct};

use super::Exit;
use super::job::{JoinFlags, LaunchedTask};
use super::live::LiveFlags;
use crate::model::{
    Collective, Command, DataType, Layout, Operation, Reduction, Request, Stage, Sweep, SweepRequest, Variation,
};

const MAX_SIZES: usize = 10_000;
/// `-r all` stands for these roots, of which the planner keeps those that are ranks.
const MAX_ROOTS: u32 = 128;

/// Sweep one NCCL collective, with the flags and the table of nccl-tests
#[derive(clap::Args)]
#[command(args_override_self = true, after_help = "Example:\n  fabcheck nccl all_reduce -b 8 -e 8G -f 2 -g 8")]
pub struct Args {
    #[arg(default_value = "all_reduce")]
    collective: Collective,
    /// The smallest size; K, M and G are binary
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = size, default_value = "32M")]
    minbytes: u64,
    /// The largest size [default: 32M, or -b if that is larger]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = size)]
    maxbytes: Option<u64>,
    /// The step between sizes
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = size, default_value = "1M")]
    stepbytes: u64,
    /// The factor between sizes, used in place of the step if over 1
    #[arg(short = 'f', long, value_name = "N", default_value_t = 1)]
    stepfactor: u64,
    /// Use the first so many GPUs [default: all; 1 for each task of a launcher]
    #[arg(short = 'g', long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    ngpus: Option<u32>,
    /// Timed calls at each size
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    iters: u32,
    /// Untimed calls before them
    #[arg(short = 'w', long = "warmup_iters", value_name = "N", default_value_t = 1)]
    warmup_iters: u32,
    /// Checked calls at each size
    #[arg(short = 'c', long, value_name = "N", default_value_t = 1)]
    check: u32,
    /// int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16, f8e4m3, f8e5m2 or all
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "float", value_parser = one_or_all::<DataType>)]
    datatype: Choice<DataType>,
    /// sum, prod, max, min, avg or all
    #[arg(short = 'o', long, value_name = "OP", default_value = "sum", value_parser = one_or_all::<Reduction>)]
    op: Choice<Reduction>,
    /// A rank, or all
    #[arg(short = 'r', long, value_name = "RANK", default_value = "0", value_parser = roots)]
    root: Choice<u32>,
    /// How the ranks are divided among processes
    #[arg(long, default_value = "single-process")]
    layout: Layout,
    /// Compare values of a setting with the default, at the largest size; repeatable
    #[arg(long, value_name = "NAME=a,b", value_parser = variation)]
    vary: Vec<Variation>,
    /// For testing: run this many ranks on each GPU. Their speed is not judged
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=16))]
    ranks_per_gpu: Option<u32>,
    /// Leave out the reruns that look for the cause of a failure
    #[arg(long, value_name = "STAGE", value_parser = ["isolate"])]
    skip: Option<String>,
    /// Test GPUs that another process is using
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    live: LiveFlags,
    #[command(flatten)]
    join: JoinFlags,
}

#[derive(Clone)]
struct Choice<T>(Vec<T>);

pub fn run(args: Args) -> Result<Exit> {
    let Some(launch) = args.join.launch()?.filter(|launch| launch.tasks > 1) else {
        return args.live.examine(Command::Nccl, args.request()?, false);
    };
    ensure!(args.vary.is_empty(), "--vary works on one node only: run it without a launcher");
    let task = LaunchedTask { command: Command::Nccl, launch, keeps_a_bundle: false, bad_nodes: None };
    task.run(&args.live, &args.join, args.request()?)
}

impl Args {
    fn request(&self) -> Result<Request> {
        for Variation { name, values } in &self.vary {
            ensure!(
                !values.iter().any(|value| crate::parse::settings::looks_secret(name, value)),
                "--vary {name}: this looks like a secret, and the values would stand in the report and the bundle"
            );
        }
        let (sweeps, vary) = (self.sweeps()?, self.vary.clone());
        let sweep = SweepRequest { sweeps, layout: self.layout, gpu_count: self.ngpus, vary };
        let (skipped, stages) = [Stage::Nccl, Stage::Isolate]
            .into_iter()
            .partition(|&stage| stage == Stage::Isolate && self.skip.is_some());
        let Self { force, ranks_per_gpu, .. } = *self;
        Ok(Request { stages, skipped, sweep: Some(sweep), force, ranks_per_gpu, ..Request::default() })
    }

    fn sweeps(&self) -> Result<Vec<Sweep>> {
        let (sizes_bytes, collective) = (self.sizes()?, self.collective);
        let reductions = if collective.reduces() { &self.op.0[..] } else { &[Reduction::None] };
        let roots = if collective.has_root() { self.root.0.iter().copied().map(Some).collect() } else { vec![None] };
        let sweep = |(&data_type, &reduction, root)| Sweep {
            operation: Operation { collective, data_type, reduction, root },
            sizes_bytes: sizes_bytes.clone(),
            warmups: self.warmup_iters,
            iterations: self.iters,
            checks: self.check,
            in_place: true,
        };
        Ok(iproduct!(&self.datatype.0, reductions, roots).map(sweep).collect())
    }

    fn sizes(&self) -> Result<Vec<u64>> {
        let (first, last) = (self.minbytes, self.maxbytes.unwrap_or(self.minbytes.max(32 << 20)));
        ensure!(first <= last, "-b {first} is larger than -e {last}");
        let next = |&size: &u64| {
            if self.stepfactor > 1 { size.checked_mul(self.stepfactor) } else { size.checked_add(self.stepbytes) }
        };
        let grows = first == last || next(&first) != Some(first);
        ensure!(grows, "the sizes never grow from -b {first}: give a larger -b, -i or -f");
        let sizes = std::iter::successors(Some(first), |size| next(size).filter(|next| next > size && *next <= last))
            .take(MAX_SIZES + 1)
            .collect_vec();
        let fits = sizes.len() <= MAX_SIZES;
        ensure!(fits, "the sweep is over the limit of {MAX_SIZES} sizes: give a larger -i, or -f 2");
        Ok(sizes)
    }
}

fn size(text: &str) -> Result<u64, String> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match suffix.to_ascii_lowercase().trim_end_matches('b').trim_end_matches('i') {
        "" => Some(0),
        "k" => Some(10),
        "m" => Some(20),
        "g" => Some(30),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(shift).map(|(number, shift)| number * f64::from(1u32 << shift));
    let bytes = bytes.filter(|bytes| (0.0..=2f64.powi(50)).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or("expected a size such as 8, 64K, 32M or 1G".into())
}

fn one_or_all<T: ValueEnum>(text: &str) -> Result<Choice<T>, String> {
    if text == "all" {
        return Ok(Choice(T::value_variants().into()));
    }
    let names = || {
        T::value_variants().iter().filter_map(T::to_possible_value).map(|value| value.get_name().to_owned()).join(", ")
    };
    T::from_str(text, true).map(|one| Choice(vec![one])).map_err(|_| format!("expected {} or all", names()))
}

fn roots(text: &str) -> Result<Choice<u32>, String> {
    if text == "all" {
        Ok(Choice((0..MAX_ROOTS).collect()))
    } else {
        text.parse().map(|root| Choice(vec![root])).map_err(|_| "expected a rank or all".into())
    }
}

fn variation(text: &str) -> Result<Variation, String> {
    let (name, values) = text.split_once('=').ok_or("expected NAME=a,b")?;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("the name may hold only letters, digits and _".into());
    }
    if values.split(',').any(|value| value.is_empty() || value.contains(char::is_control)) {
        return Err("a value is empty or holds a control character".into());
    }
    Ok(Variation { name: name.into(), values: values.split(',').unique().map(String::from).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_nccl_tests_reads_them() {
        for (text, bytes) in
            [("8", 8), ("64k", 64 << 10), ("32m", 32 << 20), ("1.5G", 3 << 29), ("2GiB", 2 << 30), ("4MB", 4 << 20)]
        {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["", "G", "-1", "8X", "1e99", "nan"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
