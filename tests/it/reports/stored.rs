//! The schema file, and bundles of every schema, which all later releases must open.

use std::path::Path;

use serde_json::json;

use super::{MACHINE, facts, folder_with, healthy};
use crate::support::{FABCHECK, Folder, assert_current, blessing, in_repository};

/// Each fixture's name, the further lines of its scenario, and its command. Later ones read earlier ones.
const RECIPES: [(&str, &str, &str); 6] = [
    ("run-pass", "granted = [0, 1]", "run"),
    (
        "run-hang",
        "host = 1\ngranted = [0, 1]\ndriver = '575.57.08'\nfault = [{ kind = 'hang', in = 'collective', layout = 'single-process' }]",
        "run --stall 2s --startup 10s --skip isolate",
    ),
    ("cluster", "nodes = 2\ngranted = [0]", "cluster"),
    ("diff", "", "diff run-pass.json run-hang.json"),
    ("fleet", "", "fleet run-pass.json run-hang.json"),
    ("explain", "", "explain paste.txt"),
];

#[test]
fn the_committed_schema_is_current() {
    let derived = format!("{:#}\n", schemars::schema_for!(fabcheck::model::Bundle).as_value());
    assert_current("docs/bundle.schema.json", &derived);
    // The binary holds the file as it was when the build began.
    assert!(crate::support::blessing() || Folder::new().run("schema").stdout == derived);
}

/// Only for a schema that has none: bundles that a release wrote are never replaced.
fn make_fixtures(place: &Path) {
    let folder = Folder::new();
    folder.write("paste.txt", "NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus.\n");
    std::fs::create_dir_all(place).unwrap();
    let binaries = Path::new(FABCHECK).parent().unwrap().to_str().unwrap();
    for (name, lines, command) in RECIPES {
        let file = format!("{name}.json");
        folder.simulate(&format!("{MACHINE}{lines}"), &format!("{command} --out {file}"));
        std::fs::write(place.join(&file), folder.read(&file).replace(binaries, "/usr/bin")).unwrap();
    }
}

#[test]
fn bundles_of_every_schema_open_and_keep_their_verdict() {
    let current = in_repository(&format!("fixtures/bundles/schema-{}", fabcheck::model::SCHEMA));
    if blessing() && !current.exists() {
        make_fixtures(&current);
    }
    assert_eq!(std::fs::read_dir(current).unwrap().count(), RECIPES.len());
    let schemas = std::fs::read_dir(in_repository("fixtures/bundles")).unwrap();
    for file in schemas.flat_map(|schema| std::fs::read_dir(schema.unwrap().path()).unwrap()) {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let stored: serde_json::Value = serde_json::from_str(&text).unwrap();
        let folder = Folder::new();
        let flags = "--rejudge --format json --out r.html --out r.md --out r.xml --out r.prom";
        let again = folder.write("b.json", text).run(&format!("report b.json {flags}")).report().0;
        for field in ["status", "suspects"] {
            assert_eq!(again["verdict"][field], stored["verdict"][field], "{}", stored["command"]);
        }
    }
}

#[test]
fn a_bundle_opens_however_it_was_saved() {
    let text = format!("{:#}", healthy());
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    let folder = Folder::new();
    let clean = folder.write("b.json", &text).run("report b.json").stdout;
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes();
    for saved in [windows, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(folder.write("b.json", saved).run("report b.json").stdout, clean);
    }
}

#[test]
fn judging_flags_are_never_ignored() {
    let folder = folder_with(&[("b.json", &healthy())]);
    folder.write("site.toml", "[gpus]\ncount = 8\n");
    for flags in ["--expect-gpus 8", "--rejudge --policy site.toml"] {
        assert_eq!(folder.run(&format!("report b.json --format json {flags}")).report().rules(), ["gpu-count"]);
    }
}

#[test]
fn figures_that_no_machine_gives_break_no_report() {
    let mut odd = healthy();
    for (copy, samples) in facts(&mut odd, "copies").iter_mut().zip([json!([]), json!([0]), json!([-1, 1e308, 1e308])])
    {
        copy["samples_gbps"] = samples;
    }
    for (result, bytes) in facts(&mut odd, "collectives").iter_mut().zip([0, 1, u64::MAX]) {
        (result["bytes"], result["busbw_gbps"]) = (json!(bytes), json!(1e308));
    }
    let folder = folder_with(&[("a.json", &odd), ("b.json", &odd), ("c.json", &healthy())]);
    for command in ["diff a.json c.json", "diff c.json a.json", "fleet a.json b.json c.json"] {
        let ran =
            folder.run(&format!("{command} --redact --out r.json --out r.html --out r.md --out r.xml --out r.prom"));
        assert_ne!(ran.code, Some(2), "{}", ran.stderr);
        assert_eq!(folder.run("report r.json").code, ran.code);
    }
}

#[test]
fn a_healthy_bundle_of_eight_gpus_stays_under_a_megabyte_even_with_a_baseline() {
    let folder = Folder::new();
    assert_eq!(folder.simulate("machine = 'hgx-h100-8'", "run --out b.json").code, Some(0));
    let size = folder.run("diff b.json b.json --format json").stdout.len();
    assert!((folder.read("b.json").len()..1_000_000).contains(&size), "{size}");
}
