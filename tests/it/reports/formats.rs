use std::process::Command;

use itertools::Itertools;
use quick_xml::events::Event;
use serde_json::{Value, json};

use super::{corrupt, facts, folder_with, healthy, on_host};
use crate::support::Folder;

const FORMATS: [&str; 7] = ["text", "json", "line", "markdown", "html", "junit", "prometheus"];
const MARKUP: &str = "<script>\"'&]]> | [a](b) \\ \u{1b}[2J\u{0}\u{9b}\u{202e}\u{ffff}\r\n# injected";

/// A failing bundle with markup in its host name, its logs and whatever else a machine can word.
fn marked_up() -> Value {
    let escaped = json!(MARKUP).to_string();
    let host = &escaped[1..escaped.len() - 1];
    let mut bundle: Value = serde_json::from_str(&corrupt().to_string().replace("node0", host)).unwrap();
    for field in ["message", "rule"] {
        bundle["findings"][0][field] = json!(MARKUP);
    }
    bundle["findings"][0]["next_steps"] = json!([format!("`{MARKUP}`")]);
    bundle["checks"][0]["reason"] = json!(MARKUP);
    bundle["parts"]["gpu:1"]["serial"] = json!(MARKUP);
    bundle["nodes"][0]["attempts"][0]["logs"] = json!([{ "name": MARKUP, "text": MARKUP }]);
    facts(&mut bundle, "gpus")[0]["name"] = json!(MARKUP);
    facts(&mut bundle, "driver")[0]["version"] = json!(MARKUP);
    bundle
}

/// The output of each command that reads bundles.
fn reports(bundle: &Value, format: &str) -> [String; 3] {
    let folder = folder_with(&[("old.json", &on_host(healthy(), "twin")), ("new.json", bundle)]);
    ["report new.json", "diff old.json new.json", "fleet ."].map(|command| {
        let ran = folder.run(&format!("{command} --format {format}"));
        assert_eq!(ran.code, Some(1), "{}", ran.stderr);
        ran.stdout
    })
}

fn elements(xml: &str) -> Vec<String> {
    let mut reader = quick_xml::Reader::from_str(xml);
    let events = std::iter::repeat_with(|| reader.read_event().unwrap()).take_while(|event| *event != Event::Eof);
    let names = events.filter_map(|event| match event {
        Event::Start(tag) | Event::Empty(tag) => Some(tag.name().into_inner().to_owned()),
        _ => None,
    });
    names.collect()
}

#[test]
fn text_stays_text_in_every_format() {
    for format in FORMATS {
        for output in reports(&marked_up(), format) {
            let raw = output.chars().find(|&c| c != '\n' && c.is_control() || c == '\u{202e}' && format != "json");
            assert_eq!(raw, None, "{format}");
            match format {
                "html" | "markdown" => assert!(!output.contains("<script") && output.contains("script"), "{output}"),
                "junit" => assert!(!elements(&output).contains(&"script".into()) && !output.contains('\u{ffff}')),
                _ => {}
            }
            assert!(format == "html" || !output.contains("\n# injected"), "{format}");
            assert!(format != "markdown" || !output.contains("[a](b)") && !output.contains("&gt; |  "), "{output}");
        }
    }
}

#[test]
fn every_format_gives_a_suspects_bus_id() {
    let bundle = corrupt();
    let identity = |field: &str| bundle["parts"]["gpu:1"][field].as_str().unwrap();
    let folder = folder_with(&[("b.json", &bundle)]);
    for format in FORMATS {
        let output = folder.run(&format!("report b.json --format {format}")).stdout;
        assert!(output.contains(identity("bus_id")) && output.contains("simulated"), "{format}: {output}");
        assert!(!["markdown", "html"].contains(&format) || output.contains(identity("serial")), "{format}");
    }
}

#[test]
fn the_page_stands_alone_and_runs_from_the_verdict_to_the_logs() {
    let [page, diff, fleet] = reports(&corrupt(), "html");
    let order = ["<h1>", "Next steps", ">Topology<", ">Copies<", ">Collectives<", ">Attempts", ">Logs<"];
    assert!(order.map(|part| page.find(part).expect(part)).is_sorted());
    assert!(page.contains("<td class=\"fail\"") && page.contains(">wrong</td>") && page.contains(">expected "));
    assert!(diff.contains("Speed against the baseline") && fleet.contains("Nodes, worst first"));
    for outside in ["<script", "src=", "href=", "url(", "@import"] {
        assert!(![&page, &diff, &fleet].iter().any(|page| page.contains(outside)), "{outside}");
    }
}

#[test]
fn junit_has_a_case_for_each_check_and_one_for_the_verdict() {
    let mut bundle = corrupt();
    let [failed, untested] =
        ["fail", "inconclusive"].map(|status| json!({"name": "x", "status": status, "reason": ""}));
    bundle["checks"] = json!([failed, untested, {"name": "y", "status": "skipped", "reason": "needs root"}]);
    let xml = folder_with(&[("b.json", &bundle)]).run("report b.json --format junit").stdout;
    let counts = elements(&xml).into_iter().counts();
    assert_eq!(["testcase", "failure", "error", "skipped"].map(|name| counts[name]), [4, 2, 1, 1]);
    assert!(xml.contains("name=\"x 2\""));
}

#[test]
fn the_extension_picks_the_format() {
    let folder = folder_with(&[("b.json", &healthy())]);
    assert_eq!(folder.run("report b.json --out r.md --out r.html --out r.xml --out r.prom").code, Some(0));
    for (file, start) in [("r.md", "# PASS"), ("r.html", "<!doctype"), ("r.xml", "<?xml"), ("r.prom", "# HELP")] {
        assert!(folder.read(file).starts_with(start), "{file}");
    }
    let metrics = folder.read("r.prom");
    assert!(metrics.contains("\nfabcheck_status{command=\"run\",host=\"node0\",status=\"pass\"} 1\n"), "{metrics}");
    assert!(metrics.lines().map(|line| line.rsplit_once(' ').unwrap().0).all_unique());
    assert_eq!(metrics.matches("\nfabcheck_copy_bytes_per_second{").count(), 4 * (5 + 1) + 12 * 4 + 6);
}

#[test]
#[ignore = "needs promtool on PATH"]
fn promtool_accepts_the_metrics() {
    let folder = Folder::new();
    for metrics in [corrupt(), marked_up()].iter().flat_map(|bundle| reports(bundle, "prometheus")) {
        let file = std::fs::File::open(folder.write("m.prom", &metrics).path("m.prom")).unwrap();
        let checked = Command::new("promtool").args(["check", "metrics"]).stdin(file).output().unwrap();
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
}
