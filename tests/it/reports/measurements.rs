//! The guards against a false pass, tried on every kind of test. A new kind does not compile until it is listed here.

use fabcheck::model::*;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{MACHINE, facts, folder_with, healthy};
use crate::support::{Folder, Report};

/// Judges a stored bundle again, after a change to its evidence.
fn judged_after(bundle: Value, change: impl FnOnce(&mut Bundle)) -> Report {
    let mut bundle = serde_json::from_value(bundle).unwrap();
    change(&mut bundle);
    folder_with(&[("b.json", &json!(bundle))]).run("report b.json --rejudge --format json").report()
}

#[test]
fn a_run_does_not_pass_without_the_results_of_any_kind() {
    judged_after(healthy(), |_| {}).assert("pass", &[], &[]);
    for kind in TestKind::iter() {
        let report = judged_after(healthy(), |bundle| bundle.nodes[0].facts.clear_results(kind));
        assert_eq!((report.status(), report.rules()), ("inconclusive", vec!["run-incomplete"]), "{kind:?}");
    }
}

#[test]
fn every_stage_with_traffic_has_a_kind_that_guards_it() {
    for stage in <Stage as clap::ValueEnum>::value_variants().iter().filter(|stage| stage.traffic().is_some()) {
        assert!(TestKind::iter().any(|kind| kind.analysis().stage == *stage), "{stage}");
    }
}

#[test]
fn wrong_data_of_any_kind_fails_the_run() {
    let corruption = || Some(Corruption { wrong: 1, first_offset_bytes: 8, bits: 4 });
    for kind in TestKind::iter() {
        let report = judged_after(healthy(), |bundle| {
            let facts = &mut bundle.nodes[0].facts;
            match kind {
                TestKind::Copy => facts.copies[0].corruption = corruption(),
                // The worker records a pointer chase that went astray as a read with wrong data, and with no time.
                TestKind::Latency => {
                    let Sourced { origin, fact: Latency { route, .. } } = facts.latencies.remove(0);
                    let transfer = Transfer { route, direction: Direction::Read, engine: Engine::Sm };
                    facts.add(origin, CopyResult { transfer, corruption: corruption(), ..CopyResult::default() });
                }
                // This row's speed is not judged, and its bytes count all the same.
                TestKind::Collective => facts.collectives.iter_mut().find(|row| row.in_place).unwrap().wrong = Some(1),
                TestKind::Rdma => facts.rdma[0].corruption = corruption(),
                TestKind::Memory => facts.memory[0].corruption = corruption(),
                TestKind::Arithmetic => facts.arithmetic[0].checked.wrong = Some(WrongLaunch::default()),
            }
        });
        let rule = match kind {
            TestKind::Memory => "gpu-memory-error",
            TestKind::Arithmetic => "compute-error",
            _ => "data-corruption",
        };
        assert_eq!((report.status(), report.rules()), ("fail", vec![rule]), "{kind:?}");
    }
}

#[test]
fn a_slow_result_of_any_kind_is_no_pass_until_it_is_measured_again() {
    for kind in TestKind::iter() {
        let report = judged_after(healthy(), |bundle| {
            let facts = &mut bundle.nodes[0].facts;
            match kind {
                TestKind::Copy => facts.copies[0].samples_gbps = vec![1.0; 3],
                TestKind::Latency => facts.latencies.last_mut().unwrap().latency_ns = 20_000.0,
                TestKind::Collective => {
                    facts.collectives.iter_mut().max_by_key(|row| row.bytes).unwrap().busbw_gbps = 1.0
                }
                TestKind::Rdma => facts.rdma[0].samples = vec![1.0; 5],
                TestKind::Memory => facts.memory[0].samples_gbps = vec![1.0; 4],
                TestKind::Arithmetic => facts.arithmetic.last_mut().unwrap().samples_tflops = vec![1.0; 3],
            }
        });
        assert_eq!((report.status(), report.rules().len()), ("inconclusive", 1), "{kind:?}");
    }
}

#[test]
fn a_cluster_does_not_pass_if_a_members_results_are_missing_or_wrong() {
    let scenario = format!("{MACHINE}nodes = 2\ngranted = [0]");
    let cluster = Folder::new().simulate(&scenario, "cluster --format json --no-bundle").report().0;
    let after = |change: fn(&mut MemberResult)| {
        judged_after(cluster.clone(), |bundle| {
            bundle.cluster.as_mut().unwrap().trials.iter_mut().for_each(|trial| change(&mut trial.by_member[1]))
        })
    };
    assert_eq!(after(|_| {}).status(), "pass");
    assert_eq!(after(|sent| sent.results.clear()).rules(), ["run-incomplete"]);
    assert_eq!(after(|sent| sent.results[0].wrong = Some(1)).rules(), ["data-corruption"]);
}

/// A healthy run that also ran its single-process collectives with a forced algorithm, at `factor` of their speed.
fn with_tree(factor: f64) -> Value {
    let mut bundle = healthy();
    let attempts = bundle["nodes"][0]["attempts"].as_array_mut().unwrap();
    let plain = attempts.iter().position(|attempt| attempt["job"]["layout"] == "single-process").unwrap();
    let (mut attempt, forced) = (attempts[plain].clone(), attempts.len());
    attempt["job"]["settings"] = json!({"NCCL_ALGO": "Tree"});
    attempts.push(attempt);
    let rows = facts(&mut bundle, "collectives");
    for mut row in rows.clone().into_iter().filter(|row| row["origin"] == plain) {
        (row["origin"], row["busbw_gbps"]) = (json!(forced), json!(row["busbw_gbps"].as_f64().unwrap() * factor));
        rows.push(row);
    }
    bundle
}

#[test]
fn two_algorithms_do_not_overwrite_each_other() {
    let folder = folder_with(&[("before.json", &with_tree(1.0)), ("after.json", &with_tree(0.8))]);
    let diff = folder.run("diff before.json after.json --format json --out diff.prom").report();
    assert_eq!(diff.rules(), ["regression"]);
    let message = diff.0["findings"][0]["message"].as_str().unwrap();
    assert!(message.contains("(single-process) with NCCL_ALGO=Tree is") && message.contains("; 3 of 9 "), "{message}");
    let metrics = folder.read("diff.prom");
    let series = metrics.lines().filter(|line| line.contains(r#"collective="all_reduce",layout="single-process""#));
    assert_eq!(Vec::from_iter(series.map(|line| line.contains(r#"variant="NCCL_ALGO=Tree""#))), [false, true]);
}

#[test]
fn a_series_keeps_adapters_and_other_nodes_and_stores_gpus_as_before() {
    let test = Test::Copy { path: TrafficPath::Net, direction: Direction::Write, engine: Engine::CopyEngine };
    let far = Endpoint { node: Some("b".into()), device: Device::Nic("mlx5_2".into()) };
    let series = Series::new(test, [Device::Gpu(GpuIndex(3)).into(), far].iter(), "");
    assert_eq!(json!(series.parts()), json!(["gpu:3", "node:b/nic:mlx5_2"]));
    assert_eq!(serde_json::from_value::<Series>(json!(series)).unwrap(), series);
    let to_host = Series::new(test, Route::host(GpuIndex(3)).endpoints().iter(), "");
    assert_eq!(json!(to_host), json!({"test": test, "gpus": [3]}));
}
