//! The topology drawing: the marks on faulty parts, and the state of each link.

use regex::Regex;
use serde_json::json;

use crate::support::Folder;

/// A folder that holds the probe of a machine with these faults, as `b.json`.
fn probed(machine: &str, faults: &str) -> Folder {
    let folder = Folder::new();
    folder.simulate(&format!("machine = '{machine}'\nfault = [{faults}]"), "probe --out b.json");
    folder
}

fn drawing(folder: &Folder) -> String {
    folder.run("topo show b.json --format svg").stdout
}

/// Each tag as its severity and its text: `fail: NV10`.
fn tags(svg: &str) -> Vec<String> {
    let tag = Regex::new(r#"<g class="(fail|warn|inconclusive)"><rect[^>]*><text[^>]*>([^<]*)<"#).unwrap();
    tag.captures_iter(svg).map(|found| format!("{}: {}", &found[1], &found[2])).collect()
}

#[test]
fn faulty_parts_are_marked_and_links_show_their_present_state() {
    let faults = "{ kind = 'pcie-link', width = 8, gpus = [2] }, { kind = 'nic-down', nics = ['mlx5_5'] }, \
        { kind = 'nvlink-down', gpus = [4], links = 2 }";
    let folder = probed("hgx-h100-8", faults);
    let on_parts = [
        "fail: FAIL pcie-degraded",
        "fail: PCIe 5 x8 (of x16)",
        "fail: FAIL nvlink-down",
        "warn: WARN ib-port-down",
        "fail: NV16",
    ];
    for picture in [drawing(&folder), folder.run("report b.json --format html").stdout] {
        assert_eq!(tags(&picture), [&on_parts[..], &["fail: FAIL", "fail: FAIL", "warn: WARN"]].concat());
        assert!(picture.contains("mlx5_5 · InfiniBand down<") && picture.contains("2 NVLinks down<"), "{picture}");
        assert_eq!((picture.matches("<rect class=\"fail\"").count(), picture.matches(">NV18<").count()), (2, 7));
    }
    let text = folder.run("topo show b.json").stdout;
    let line = |part: &str| text.lines().find(|line| line.contains(&format!("- {part} "))).unwrap();
    assert!(line("GPU2").contains("x8 (of x16)") && line("GPU2").ends_with("<- FAIL pcie-degraded"), "{text}");
    assert!(line("mlx5_5").contains("down") && !line("mlx5_5").contains("Gb/s") && !line("GPU3").contains("<-"));

    let shown = folder.run("topo show b.json --format json").report().0;
    assert_eq!(shown["present"]["0000:4c:00.0"]["pcie"], json!({ "generation": 5, "width": 8 }));
    assert_eq!(shown["faults"][0], json!({ "severity": "fail", "rule": "nvlink-down", "parts": ["GPU4"] }));

    // NCCL's file describes the machine as it should be.
    let file = folder.run("topo generate b.json").stdout;
    assert_eq!(file, Folder::new().simulate("machine = 'hgx-h100-8'", "topo generate").stdout);
    assert!(file.contains("link_width=\"16\""));
}

#[test]
fn a_degraded_link_above_a_switch_is_marked_there() {
    let scenario = "machine = 'hgx-a100-8'\nfault = [{ kind = 'pcie-link', gen = 3, at = 'upstream', gpus = [2] }]";
    let svg = Folder::new().simulate(scenario, "topo show --format svg").stdout;
    let on_links = tags(&svg).into_iter().filter(|tag| tag.contains("PCIe")).collect::<Vec<_>>();
    assert_eq!(on_links, ["warn: PCIe 3 x16 (of PCIe 4)"]);
    assert!(svg.contains(">pcie-degraded: GPU2, GPU3<"), "{svg}");
}

#[test]
fn a_pair_is_marked_on_its_link_and_the_fabric_on_its_switch() {
    let mesh = drawing(&probed("a100-sxm-4", "{ kind = 'nvlink-down', gpus = [1], links = 2 }"));
    assert_eq!(tags(&mesh), ["fail: FAIL NV2", "fail: FAIL"]);
    assert!(mesh.contains(">nvlink-down: between GPU0 and GPU1<") && !mesh.contains("<rect class="), "{mesh}");

    let switched = drawing(&probed("hgx-h100-8", "{ kind = 'fabric-manager-down' }"));
    assert!(switched.contains(">fabric-manager-down: the fabric as a whole<"), "{switched}");
    assert_eq!(["<rect class=\"fail\"", "<path class=\"fail\""].map(|shape| switched.matches(shape).count()), [1, 1]);
}

#[test]
fn idle_links_and_unused_nvlinks_are_no_fault() {
    let [idle, bridged] = ["l40s-8", "h100-bridged-4"].map(|machine| drawing(&probed(machine, "")));
    assert_eq!(idle.matches(">PCIe 1 x16, idle<").count(), 8);
    assert!(idle.contains("That is no fault.") && bridged.contains(">NV12<"));
    for svg in [idle, bridged] {
        assert!(!["class=", "(of ", "down"].iter().any(|sign| svg.contains(sign)), "{svg}");
    }
}

#[test]
fn the_page_tells_a_technician_where_the_part_is() {
    let folder = probed("hgx-h100-8", "{ kind = 'pcie-link', width = 8, gpus = [2] }");
    let bundle = folder.run("report b.json --format json").report();
    let page = folder.run("report b.json --format html").stdout;
    let table =
        |title: &str| page.split_once(&format!("<h2>{title}<")).expect(title).1.split_once("</table>").unwrap().0;
    for field in ["position", "part_number", "serial"] {
        let cell = format!(">{}<", bundle.0["parts"]["gpu:2"][field].as_str().unwrap());
        assert!(table("Suspect parts").contains(&cell) && table("Inventory").contains(&cell), "{cell}");
    }
    assert!(table("Inventory").contains(bundle.facts("system")[0]["chassis_serial"].as_str().unwrap()));
}
