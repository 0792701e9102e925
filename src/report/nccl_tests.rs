//! The JSON file of nccl-tests' `-J`, in version 3 of its format.

use itertools::Itertools;
use serde_json::{Value, json};

use super::text::sweep::{address, reduction};
use crate::analysis::sweep;
use crate::model::{Blocking, Bundle, IterationSummary, RankDevice, Row, Setting, Severity, SweepRequest};

const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S";

/// `rows` are those of all cycles. nccl-tests writes its truth values as strings.
pub fn render(bundle: &Bundle, asked: &SweepRequest, ranks: &[RankDevice], rows: &[Row]) -> String {
    let facts = bundle.nodes.first().map(|node| &node.facts);
    // Only the settings that steer NCCL are in a bundle, and those that look like secrets are masked.
    let settings = facts.iter().flat_map(|facts| &facts.settings).filter(|it| it.source == Setting::ENVIRONMENT);
    let ended = bundle.time.checked_add(std::time::Duration::from_secs_f64(bundle.duration_s())).unwrap_or(bundle.time);
    let results = rows.chunk_by(|first, second| !first.result.in_place && second.result.in_place);
    let failures = bundle.findings.iter().filter(|finding| finding.severity > Severity::Warn);
    let errors = failures.map(|finding| format!("{}: {}", finding.rule, finding.message));
    let mut all = json!({
        "version": 3,
        "start_time": bundle.time.strftime(TIME_FORMAT).to_string(),
        "args": bundle.request.command_line,
        "env": settings.map(|it| format!("{}={}", it.name, it.value)).collect_vec(),
        "nccl_version": facts.and_then(|facts| facts.nccl_version()).map_or(0, |version| version.code()),
        "config": config(asked, ranks),
        "results": results.map(|halves| result(asked, halves)).collect_vec(),
        "errors": errors.pad_using(1, |_| String::new()).collect_vec(),
        "end_time": ended.strftime(TIME_FORMAT).to_string(),
    });
    if let Some(totals) = sweep::totals(bundle) {
        let okay = asked.reaches_its_floor(totals.average_gbps).map_or("unchecked".into(), |okay| okay.to_string());
        all["out_of_bounds"] = json!({ "count": totals.wrong, "okay": (totals.wrong == 0).to_string() });
        all["average_bus_bandwidth"] = json!({ "bandwidth": totals.average_gbps, "okay": okay });
    }
    format!("{all}\n")
}

fn config(asked: &SweepRequest, ranks: &[RankDevice]) -> Value {
    let (method, range, sweep) = (&asked.method, asked.range, asked.sweeps.first().cloned().unwrap_or_default());
    let device = |(rank, it): (usize, &RankDevice)| {
        json!({
            "rank": rank, "group": it.group, "pid": it.pid, "hostname": it.host,
            "device": it.ordinal, "device_hex": address(it), "device_info": it.name,
        })
    };
    let (step_key, step) =
        if range.step_factor > 1 { ("step_factor", range.step_factor) } else { ("step_bytes", range.step_bytes) };
    json!({
        "nthreads": method.threads,
        "ngpus": asked.gpus_per_thread(),
        "minimum_bytes": range.min_bytes,
        "maximum_bytes": range.max_bytes,
        step_key: step,
        "warmup_iters": sweep.warmups,
        "iterations": sweep.iterations,
        "aggregated_iterations": method.aggregated,
        "validation": sweep.checks,
        "graph": method.graph_launches,
        "blocking_collectives": (method.blocking != Blocking::Never).to_string(),
        "per_iter_timing": method.per_iteration.to_string(),
        "per_iter_skip": method.skipped_iterations,
        "parallel_init": method.parallel_init.to_string(),
        "devices": ranks.iter().enumerate().map(device).collect_vec(),
    })
}

fn result(asked: &SweepRequest, halves: &[Row]) -> Value {
    let first = &halves[0].result;
    let mut all = json!({
        "size": first.bytes,
        "count": first.count,
        "type": first.operation.data_type.to_string(),
        "redop": reduction(asked, first.operation),
        "root": format!("{:6}", first.operation.root.map_or(-1, i64::from)),
        "actual_iterations": asked.sweeps.first().map(|sweep| sweep.iterations),
        "experiment_name": "",
    });
    for Row { result, iterations_us_by_process, .. } in halves {
        let place = if result.in_place { "in_place" } else { "out_of_place" };
        let (time_key, time) = result.cpu_time_us.map_or(("time", result.time_us), |time| ("cpu_time", time));
        let wrong = result.wrong.map(|wrong| wrong as f64);
        all[place] =
            json!({ time_key: time, "alg_bw": result.algbw_gbps, "bus_bw": result.busbw_gbps, "nwrong": wrong });
        if let Some(summary) = IterationSummary::new(&result.iterations_us, asked.method.skipped_iterations) {
            let mut summary = json!(summary);
            summary["times_us"] = json!(result.iterations_us);
            if iterations_us_by_process.len() > 1 {
                summary["per_process_max_times_us"] = json!(iterations_us_by_process);
            }
            all[format!("{place}_per_iter")] = summary;
        }
    }
    all
}
