//! `history`, on copies of one run that are changed and dated as each case needs.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{HEALTHY, facts};
use crate::support::{Folder, Report};

static RUN: LazyLock<Value> =
    LazyLock::new(|| Folder::new().simulate(HEALTHY, "run --no-bundle --format json").report().0);

type Edit<'a> = &'a dyn Fn(&mut Value);

fn pass(_: &mut Value) {}

fn fails(part: &str) -> impl Fn(&mut Value) {
    move |bundle| {
        bundle["verdict"]["status"] = json!("fail");
        bundle["findings"] = json!([{
            "rule": "data-corruption", "severity": "fail", "subjects": [part], "message": "wrong <b>bytes",
            "evidence": [], "next_steps": [], "action": "repair",
        }]);
    }
}

fn probe(bundle: &mut Value) {
    (bundle["command"], bundle["request"]["stages"]) = (json!("probe"), json!([]));
}

fn reboot(bundle: &mut Value) {
    facts(bundle, "system")[0]["boot_id"] = json!("another");
}

/// Another GPU stands in slot 1.
fn swap(bundle: &mut Value) {
    let gpu = &mut facts(bundle, "gpus")[1];
    (gpu["serial"], gpu["uuid"]) = (json!("777"), json!("GPU-777"));
}

/// One record a day, each with its edits.
fn history(days: &[&[Edit]]) -> (Folder, Report) {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("log")).unwrap();
    for (day, edits) in (10..).zip(days) {
        let mut bundle = RUN.clone();
        bundle["time"] = json!(format!("2027-01-{day}T00:00:00Z"));
        edits.iter().for_each(|edit| edit(&mut bundle));
        folder.write(&format!("log/{}.json", 99 - day), bundle.to_string());
    }
    let report = folder.run("history log --format json --out history.html --out history.json").report();
    (folder, report)
}

#[test]
fn one_failure_among_passes_is_no_pass_and_a_lasting_one_counts_once() {
    let bad = fails("gpu:1");
    history(&[&[&pass], &[&pass]]).1.assert("pass", &[], &[]);
    history(&[&[&pass], &[&bad], &[&pass]]).1.assert("warn", &["data-corruption"], &["gpu:1"]);
    // A probe moves no data, so it cannot show that the fault is gone.
    history(&[&[&bad], &[&probe], &[&bad], &[&probe]]).1.assert("fail", &["data-corruption"], &["gpu:1"]);
    let fewer_stages = |bundle: &mut Value| bundle["request"]["stages"] = json!(["gpu", "nccl"]);
    let fewer_gpus = |bundle: &mut Value| bundle["request"]["gpus"] = json!(["1"]);
    let ended_early = |bundle: &mut Value| bundle["nodes"][0]["ending"] = json!("convicted");
    history(&[&[&bad], &[&fewer_stages], &[&fewer_gpus], &[&ended_early]]).1.assert(
        "fail",
        &["data-corruption"],
        &["gpu:1"],
    );
    let long_ago = |bundle: &mut Value| bundle["time"] = json!("2026-01-01T00:00:00Z");
    history(&[&[&bad, &long_ago], &[&pass]]).1.assert("pass", &[], &[]);
}

#[test]
fn a_second_fault_beside_a_lasting_one_is_followed_but_not_counted_and_can_be_waived() {
    let link_down = |bundle: &mut Value| {
        let mut finding = json!({"rule": "nvlink-down", "severity": "fail", "subjects": ["gpu:1"], "message": "down"});
        (finding["evidence"], finding["next_steps"], finding["action"]) = (json!([]), json!([]), json!("reset"));
        bundle["findings"].as_array_mut().unwrap().push(finding);
    };
    let (folder, report) = history(&[&[&probe, &link_down], &[&fails("gpu:1"), &link_down], &[&probe, &reboot]]);
    report.assert("fail", &["data-corruption", "nvlink-down"], &["gpu:1"]);
    let bus_id = report.0["parts"]["gpu:1"]["bus_id"].as_str().unwrap();
    let waiver = format!(
        "rule = 'data-corruption'\nsubject = 'node:node0/gpu:{bus_id}'\nreason = 'known'\nexpires = 2999-01-01"
    );
    folder.write("site.toml", format!("[[waivers]]\n{waiver}"));
    assert_eq!(folder.run("history log --policy site.toml --format json").report().rules(), ["nvlink-down"]);
}

#[test]
fn a_fault_that_comes_back_makes_a_repeat_offender() {
    let (bad, adapter) = (fails("gpu:1"), fails("nic:mlx5_1"));
    history(&[&[&adapter], &[&adapter, &reboot], &[&reboot]]).1.assert("warn", &["repeat-offender"], &["nic:mlx5_1"]);
    let (folder, report) = history(&[&[&bad], &[], &[&fails("pair:1-2")], &[], &[&bad], &[]]);
    assert_eq!((report.status(), report.rules()[0], report.suspects()), ("fail", "repeat-offender", vec!["gpu:1"]));
    let serial = RUN["nodes"][0]["facts"]["gpus"][1]["serial"].as_str().unwrap();
    assert_eq!(report.0["parts"]["gpu:1"]["serial"], serial);
    assert_eq!(folder.run("report history.json --rejudge --format json").report().0["findings"], report.0["findings"]);
    let (page, text) = (folder.read("history.html"), folder.run("history log").stdout);
    assert!(
        page.contains("<polyline") && page.contains("gpu:1: data-corruption on 2027-01-10") && !page.contains("<b>")
    );
    assert!(text.contains(serial) && folder.run("history log --format csv").stdout.contains(serial));
}

#[test]
fn a_part_is_followed_to_another_host_and_its_successor_is_not_blamed() {
    let bad = fails("gpu:1");
    let (_, replaced) = history(&[&[&bad], &[], &[&bad], &[&swap, &reboot]]);
    replaced.assert("pass", &[], &[]);
    assert_eq!(replaced.0["history"]["hosts"][0]["changes"][0]["after"], "777");

    let moved = |bundle: &mut Value| {
        bundle["nodes"][0]["name"] = json!("kestrel-9");
        facts(bundle, "system")[0]["boot_id"] = json!("its own");
        let gpus = facts(bundle, "gpus");
        let traveller = gpus[1].clone();
        for (index, gpu) in gpus.iter_mut().enumerate() {
            (gpu["serial"], gpu["uuid"]) = (json!(format!("8{index}")), json!(format!("GPU-8{index}")));
        }
        (gpus[3]["serial"], gpus[3]["uuid"]) = (traveller["serial"].clone(), traveller["uuid"].clone());
    };
    let (folder, report) = history(&[&[&bad], &[&swap, &reboot], &[&moved, &fails("gpu:3")], &[&moved]]);
    report.assert("fail", &["repeat-offender"], &["node:kestrel-9"]);
    assert_eq!(report.0["findings"][0]["subjects"], json!(["node:kestrel-9/gpu:3"]));
    assert!(!folder.run("history log --redact --format json").stdout.contains("kestrel"));
}

#[test]
fn a_slow_decline_and_a_new_driver_are_shown() {
    let slower = |factor: f64| {
        move |bundle: &mut Value| {
            let copies = facts(bundle, "copies")
                .iter_mut()
                .filter(|it| it["transfer"]["route"] == json!({"gpu": 2, "peer": null}));
            for sample in copies.flat_map(|copy| copy["samples_gbps"].as_array_mut().unwrap()) {
                *sample = json!(sample.as_f64().unwrap() * factor);
            }
        }
    };
    let upgrade = |bundle: &mut Value| facts(bundle, "driver")[0]["version"] = json!("999.1");
    let (_, report) = history(&[&[], &[&slower(0.97)], &[&slower(0.94), &upgrade], &[&slower(0.91), &upgrade]]);
    report.assert("warn", &["regression"], &["gpu:2"]);
    assert!(report.0["findings"][1]["message"].as_str().unwrap().ends_with("to 999.1 on 2027-01-12 00:00"));
    history(&[&[], &[&slower(0.9)], &[&slower(0.99)]]).1.assert("pass", &[], &[]);
    let other_partners = |bundle: &mut Value| bundle["request"]["gpus"] = json!(["2", "3"]);
    history(&[&[], &[], &[&slower(0.5), &other_partners]]).1.assert("pass", &[], &[]);
}

#[test]
fn a_folder_without_a_record_is_refused() {
    let folder = Folder::new();
    folder.run("history .").assert_refused("there is no node's bundle in .");
    folder.write("a.json", "[").run("history .").assert_refused("a.json");
}
