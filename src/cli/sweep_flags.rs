//! The flags of nccl-tests, which `fabcheck nccl` and the links named after its programs share.

use anyhow::{Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use itertools::{Itertools, iproduct};

use crate::model::{
    Average, Blocking, Buffers, Collective, DataType, Method, Operation, Reduction, SizeRange, Sweep, SweepRequest,
};

const MAX_SIZES: usize = 10_000;
/// `-r all` stands for these roots, of which the planner keeps those that are ranks.
const MAX_ROOTS: u32 = 128;
/// Each needs its own events on every GPU.
const MAX_ITERATIONS_TIMED_APART: u32 = 100_000;
const DEFAULT_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "As in nccl-tests", rename_all = "snake_case")]
pub struct SweepFlags {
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
    /// GPUs for each thread [default: all; 1 under a launcher or under a name of nccl-tests]
    #[arg(short = 'g', long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    pub ngpus: Option<u32>,
    /// Threads, each with its own GPUs
    #[arg(short = 't', long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    nthreads: u32,
    /// Timed iterations at each size
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    iters: u32,
    /// Calls in each iteration, made in one group
    #[arg(short = 'm', long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=65536))]
    agg_iters: u32,
    /// Untimed calls before them
    #[arg(short = 'w', long, value_name = "N", default_value_t = 1)]
    warmup_iters: u32,
    /// How often to run the sweep; 0 is until it is interrupted
    #[arg(short = 'N', long, value_name = "N", default_value_t = 1)]
    run_cycles: u32,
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
    #[arg(short = 'r', long, value_name = "RANK", default_value = "0", value_parser = roots, allow_hyphen_values = true)]
    root: Choice<u32>,
    /// Whose time to report: 0 rank 0's, 1 the mean, 2 the least, 3 the most
    #[arg(short = 'a', long, value_name = "0-3", default_value = "1", value_parser = numbered(Average::from_repr))]
    average: Average,
    /// Each thread sets up its own ranks
    #[arg(short = 'p', long, value_name = "0|1", default_value_t = 0, value_parser = value_parser!(u8).range(0..=1))]
    parallel_init: u8,
    /// After each iteration: 1 wait for it and for all ranks, 2 wait for it, 3 as 1 without timing the wait for others
    #[arg(short = 'z', long, value_name = "0-3", default_value = "0", value_parser = numbered(Blocking::from_repr))]
    blocking: Blocking,
    /// Capture the iterations in a CUDA graph, and launch it this often
    #[arg(short = 'G', long, value_name = "N", default_value_t = 0)]
    cudagraph: u32,
    /// Register the buffers with NCCL: 1 locally, 2 as symmetric windows
    #[arg(short = 'R', long, value_name = "0-2", default_value = "0", value_parser = numbered(Buffers::from_repr))]
    local_register: Buffers,
    /// Start the buffers this many elements past an aligned address
    #[arg(short = 'u', long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=1 << 20))]
    unalign: u32,
    /// Show the time that the host takes to enqueue a call
    #[arg(short = 'C', long, value_name = "0|1", default_value_t = 0, value_parser = value_parser!(u8).range(0..=1))]
    report_cputime: u8,
    /// Also show the least, the most, the 99th percentile and the variation of the iterations' times
    #[arg(short = 'I', long, value_name = "0|1", default_value_t = 0, value_parser = value_parser!(u8).range(0..=1))]
    per_iter_timing: u8,
    /// Leave so many leading iterations out of those figures
    #[arg(short = 'K', long, value_name = "N", default_value_t = 0)]
    per_iter_skip: u32,
    /// The same as --stall, in seconds; 0 leaves that as it is
    #[arg(short = 'T', value_name = "SECONDS", default_value_t = 0)]
    pub stall_seconds: u32,
    /// Also write nccl-tests' JSON to this file, or to FILE.0 and so on if it exists
    #[arg(short = 'J', long, value_name = "FILE.json")]
    pub output_file: Option<std::path::PathBuf>,
    #[command(flatten)]
    unsupported: Unsupported,
}

/// These are taken only where they ask for nothing.
#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
struct Unsupported {
    #[arg(short = 'D', long, hide = true)]
    device_implementation: Option<String>,
    #[arg(short = 'V', long, hide = true)]
    device_cta_count: Option<String>,
    #[arg(short = 'x', long, hide = true)]
    cta_policy: Option<String>,
    #[arg(short = 'y', long, hide = true)]
    stream_null: Option<String>,
    #[arg(short = 'S', long, hide = true)]
    report_timestamps: Option<String>,
    #[arg(short = 'M', long, hide = true)]
    memory: Option<String>,
}

#[derive(Clone)]
struct Choice<T>(Vec<T>);

impl SweepFlags {
    /// With `--ranks-per-gpu`, threads may share a GPU as ranks do.
    pub fn request(&self, collective: Collective, ranks_per_gpu: u32) -> Result<SweepRequest> {
        self.unsupported.refuse()?;
        let max_bytes = self.maxbytes.unwrap_or(self.minbytes.max(DEFAULT_BYTES));
        let range =
            SizeRange { min_bytes: self.minbytes, max_bytes, step_bytes: self.stepbytes, step_factor: self.stepfactor };
        let sizes_bytes = sizes(range)?;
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
        Ok(SweepRequest {
            sweeps: iproduct!(&self.datatype.0, reductions, roots).map(sweep).collect(),
            gpu_count: self.ngpus.map(|each| each * self.nthreads.div_ceil(ranks_per_gpu)),
            method: self.method()?,
            range,
            ..SweepRequest::default()
        })
    }

    fn method(&self) -> Result<Method> {
        let mut method = Method {
            threads: self.nthreads,
            parallel_init: self.parallel_init == 1,
            aggregated: self.agg_iters,
            cycles: self.run_cycles,
            blocking: self.blocking,
            graph_launches: self.cudagraph,
            buffers: self.local_register,
            unalign: self.unalign,
            average: self.average,
            cpu_time: self.report_cputime == 1,
            per_iteration: self.per_iter_timing == 1,
            skipped_iterations: self.per_iter_skip,
            limits_every_wait: self.stall_seconds > 0,
            ..Method::default()
        };
        let is_untimed = method.blocking == Blocking::WaitAndMeetUntimed;
        if method.graph_launches > 0 {
            let waits = matches!(method.blocking, Blocking::Wait | Blocking::WaitAndMeet);
            ensure!(!waits, "-z {} cannot go with -G, since a graph cannot wait for the host", method.blocking as u32);
            if method.per_iteration || is_untimed {
                tracing::warn!("-G turns -I and -z 3 off, as it does in nccl-tests");
            }
            (method.per_iteration, method.blocking) = (false, Blocking::Never);
        }
        let fits = self.iters <= MAX_ITERATIONS_TIMED_APART || !(method.per_iteration || is_untimed);
        ensure!(fits, "-n {} is over the limit of {MAX_ITERATIONS_TIMED_APART} for -I and -z 3", self.iters);
        ensure!(self.run_cycles > 0 || self.output_file.is_none(), "-J cannot go with -N 0, whose rows have no end");
        ensure!(self.per_iter_skip == 0 || self.per_iter_timing == 1, "-K needs -I 1");
        ensure!(
            self.per_iter_skip < self.iters,
            "-K {} leaves none of the {} iterations",
            self.per_iter_skip,
            self.iters
        );
        Ok(method)
    }
}

impl Unsupported {
    fn refuse(&self) -> Result<()> {
        for (value, flag, what) in [
            (&self.device_implementation, "-D (--device_implementation)", "NCCL's device API"),
            (&self.device_cta_count, "-V (--device_cta_count)", "NCCL's device API"),
            (&self.cta_policy, "-x (--cta_policy)", "that flag, so set NCCL_CTA_POLICY"),
            (&self.stream_null, "-y (--stream_null)", "the default stream"),
            (&self.report_timestamps, "-S (--report_timestamps)", "a column of timestamps"),
            (&self.memory, "-M (--memory)", "a report of memory use"),
        ] {
            if value.as_ref().is_some_and(|value| value != "0") {
                bail!("{flag} is not supported: fabcheck does not have {what}");
            }
        }
        Ok(())
    }
}

fn sizes(SizeRange { min_bytes: first, max_bytes: last, step_bytes, step_factor }: SizeRange) -> Result<Vec<u64>> {
    ensure!(first <= last, "-b {first} is larger than -e {last}");
    let next = |&size: &u64| if step_factor > 1 { size.checked_mul(step_factor) } else { size.checked_add(step_bytes) };
    let grows = first == last || next(&first) != Some(first);
    ensure!(grows, "the sizes never grow from -b {first}: give a larger -b, -i or -f");
    let sizes = std::iter::successors(Some(first), |size| next(size).filter(|next| next > size && *next <= last))
        .take(MAX_SIZES + 1)
        .collect_vec();
    ensure!(sizes.len() <= MAX_SIZES, "the sweep is over the limit of {MAX_SIZES} sizes: give a larger -i, or -f 2");
    Ok(sizes)
}

fn numbered<T>(from_number: fn(usize) -> Option<T>) -> impl Fn(&str) -> Result<T, &'static str> + Clone {
    move |text| text.parse().ok().and_then(from_number).ok_or("it is not one of the flag's numbers")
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
    if text == "all" || text == "-1" {
        Ok(Choice((0..MAX_ROOTS).collect()))
    } else {
        text.parse().map(|root| Choice(vec![root])).map_err(|_| "expected a rank or all".into())
    }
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
