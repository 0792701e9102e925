//! A delivery against its order: the inventory, floors for one collective, and the record for the vendor.

use crate::support::{Folder, Report, in_repository};

const A100: &str = "machine = 'a100-sxm-4'";

fn judge(scenario: &str, policy: &str, command: &str) -> (Folder, Report) {
    let folder = Folder::new();
    folder.write("order.toml", policy);
    let ran = folder.simulate(scenario, &format!("{command} --policy order.toml --out b.json --format json"));
    (folder, ran.report())
}

#[test]
fn each_part_that_differs_from_the_order_is_named() {
    let order = "[inventory]\ngpu_model = 'A100 80GB'\ndriver = '>=570'\nvbios = '>=92.00.9E'\necc = true\n\
        nic_firmware = '28.43'\nnccl = '2.25'";
    let delivered = format!("{A100}\ndriver = '570.172.08'\nnccl = '2.25.1'");
    judge(&delivered, order, "probe").1.assert("pass", &[], &[]);
    let faults = "fault = [{ kind = 'firmware', gpus = [2], version = '92.00.45.00.06' }, { kind = 'ecc-off', gpus = [3] }, \
        { kind = 'firmware', nics = ['mlx5_1'], version = '28.39.1002' }]";
    let (_, report) = judge(&format!("{delivered}\n{faults}"), order, "probe");
    report.assert("fail", &["inventory-policy"; 3], &["gpu:2", "gpu:3", "nic:mlx5_1"]);
    assert_eq!(report.message(), "VBIOS is 92.00.45.00.06, and order.toml orders >=92.00.9E");
    assert_eq!(report.0["parts"]["gpu:2"]["position"], "module 4");
    assert_eq!(report.0["parts"]["nic:mlx5_1"]["part_number"], "MCX653105A-HDAT");
}

#[test]
fn nccl_is_looked_for_by_any_command_and_its_absence_is_no_pass() {
    let order = "inventory.nccl = '>=2.27'";
    let old = "machine = 'h200-vm-1'\nnccl = '2.25.1'";
    judge(old, order, "p2p").1.assert("fail", &["inventory-policy"], &["config"]);
    let absent = format!("{old}\nfault = [{{ kind = 'no-nccl' }}]");
    judge(&absent, order, "probe").1.assert("inconclusive", &["inventory-policy"], &[]);
}

#[test]
fn a_stored_bundle_is_judged_on_what_it_holds() {
    let (folder, old) = (Folder::new(), in_repository("fixtures/bundles/schema-1/run-pass.json"));
    std::fs::copy(old, folder.path("old.json")).unwrap();
    for (order, status) in [("driver = '>=525'", "pass"), ("driver = '<525'", "fail"), ("ecc = true", "inconclusive")] {
        folder.write("order.toml", format!("[inventory]\n{order}"));
        for command in ["report", "fleet"] {
            let report = folder.run(&format!("{command} old.json --policy order.toml --format json")).report();
            assert_eq!(report.status(), status, "{command}: {order}");
        }
    }
}

#[test]
fn pasted_text_is_judged_on_what_it_shows() {
    let folder = Folder::new();
    folder.write("order.toml", "[inventory]\ndriver = '>=580'\nvbios = '96.00.99'\necc = true\nnccl = '2.28'");
    let query = "Driver Version : 570.172.08\nGPU 00000000:19:00.0\nProduct Name : NVIDIA H100 80GB HBM3\n\
        VBIOS Version : 96.00.74.00.0D\nECC Mode\nCurrent : Disabled\nPending : Enabled\n";
    let table = "driver_version, vbios_version, ecc.mode.current\n570.172.08, 96.00.74.00.0D, Disabled\n";
    for text in [query, table] {
        let report = folder.write("smi.txt", text).run("explain smi.txt --policy order.toml --format json").report();
        assert_eq!(report.rules(), ["inventory-policy"; 3], "{text}");
        assert!(report.check("inventory").1.ends_with("not known: NCCL"));
    }
}

#[test]
fn a_pasted_sweep_is_held_to_its_collectives_floor() {
    let folder = Folder::new();
    let log = folder.simulate(A100, "nccl all_reduce -b 1G -e 1G").stdout;
    folder.write("all_reduce_perf.log", log);
    for (gbps, status) in [(9000, "fail"), (100, "pass")] {
        folder.write("order.toml", format!("floors.collective.all_reduce.gbps = {gbps}"));
        let report = folder.run("explain all_reduce_perf.log --policy order.toml --format json").report();
        assert_eq!((report.status(), report.check("collective-floors").0), (status, status));
    }
}

#[test]
fn a_collectives_own_floor_replaces_that_of_its_path() {
    let floors = "[floors.collective]\ngbps = 9000\n[floors.collective.all_reduce]\ngbps = 100\n\
        [floors.collective.all_gather]\nshare = 0.3\n[floors.collective.alltoall]\ngbps = 100\n";
    let (folder, report) = judge(A100, floors, "run --skip gpu,p2p,rdma");
    report.assert("pass", &[], &[]);
    assert_eq!(report.check("collective-floors").0, "pass");
    folder.run("report b.json --rejudge --format json").report().assert("pass", &[], &[]);
    // That run did not time a broadcast.
    folder.write("later.toml", "floors.collective.broadcast.gbps = 100");
    let later = folder.run("report b.json --policy later.toml --format json").report();
    later.assert("inconclusive", &["run-incomplete"], &[]);
    assert!(later.message().contains("[floors.collective.broadcast] was not checked"));
}

#[test]
fn a_run_times_every_collective_that_has_a_floor() {
    let floor = "floors.collective.broadcast.gbps = 9000";
    let (_, report) = judge(A100, floor, "run --skip gpu,p2p,rdma,isolate");
    assert_eq!((report.status(), report.rules()), ("fail", vec!["low-bandwidth"]));
    assert!(
        report.message().contains("broadcast") && report.message().contains("floor is 9000"),
        "{}",
        report.message()
    );
    let (_, status_only) = judge(A100, floor, "probe");
    assert_eq!((status_only.status(), status_only.check("collective-floors").0), ("pass", "skipped"));
}

#[test]
fn a_floor_across_nodes_is_timed_and_judged() {
    let scenario = format!("{A100}\nnodes = 2");
    let (folder, report) = judge(&scenario, "floors.net.all_reduce.gbps = 9000", "cluster --skip gpu,p2p,rdma");
    assert_eq!((report.status(), report.rules()), ("fail", vec!["low-bandwidth"]));
    assert!(report.message().starts_with("all_reduce"), "{}", report.message());
    folder.write("less.toml", "floors.net.all_reduce.gbps = 1");
    folder.run("report b.json --policy less.toml --format json").report().assert("pass", &[], &[]);
}

#[test]
fn the_ticket_of_a_sound_node_lists_its_parts_and_redaction_hides_their_serials() {
    let folder = Folder::new();
    let report = folder.simulate("machine = 'gb200-4'\nhost = 9", "probe --out b.json --format json").report();
    let (system, gpu) = (&report.facts("system")[0], &report.facts("gpus")[0]);
    let serials = [&system["serial"], &system["chassis_serial"], &system["board_serial"], &gpu["rack"]["serial"]];
    let [ticket, kept, hidden] = ["--format markdown", "--format markdown --redact", "--format json --redact=all"]
        .map(|flags| folder.run(&format!("report b.json {flags}")).stdout);
    for serial in serials.map(|serial| serial.as_str().unwrap()) {
        assert!(ticket.contains(serial) && kept.contains(serial) && !hidden.contains(serial), "{serial}");
    }
    assert!(ticket.contains("| slot 19, tray 9, module 2 |") && hidden.contains("900-2G548-A801-000"), "{ticket}");
    assert!(!hidden.contains(system["boot_id"].as_str().unwrap()));
}

#[test]
fn serials_that_are_unread_or_unset_are_said_to_be() {
    let ticket = |scenario: &str| Folder::new().simulate(scenario, "probe --format markdown").stdout;
    let old_driver = ticket(&format!("{A100}\nunprivileged = true\ndriver = '525.147.05'"));
    assert!(old_driver.contains("not read: reading it needs root") && !old_driver.contains("module 2"), "{old_driver}");
    let unset = ticket(&format!("{A100}\nfiles.'/sys/class/dmi/id/chassis_serial' = 'To be filled by O.E.M.'"));
    assert!(unset.contains("| Main board |") && !unset.contains("| Chassis |"), "{unset}");
}
