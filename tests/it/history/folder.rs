//! The folder of records: what is deleted, and what goes wrong with it.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use super::{HEALTHY, record, records, with};
use crate::support::{FABCHECK, Folder, Ran, fabsim};

#[test]
fn a_damaged_record_is_named_and_the_one_before_it_serves() {
    let folder = Folder::new();
    record(&folder, HEALTHY, "");
    record(&folder, HEALTHY, "");
    let newest = records(&folder, "node0").pop().unwrap();
    std::fs::write(&newest, &std::fs::read(&newest).unwrap()[..900]).unwrap();
    let name = newest.file_name().unwrap().to_str().unwrap();
    let history = folder.run("history log --format json").report();
    history.assert("warn", &["input-unread"], &[]);
    assert!(history.message().contains(name) && history.message().contains("truncated"));

    let report = record(&folder, &with("kind = 'nvlink-errors', when = 'before', gpus = [0]"), "");
    report.assert("fail", &["nvlink-errors"], &["gpu:0"]);
    assert!(report.0["findings"][1]["message"].as_str().unwrap().contains(name));
}

#[test]
fn old_passes_are_thinned_and_nothing_else_is_deleted() {
    let folder = Folder::new();
    record(&folder, HEALTHY, "");
    let mut crc = flate2::Crc::new();
    crc.update(b"{}");
    let name = |second: u32, status: &str| {
        let time = format!("20200101T00{:02}{:02}.000000Z", second / 60, second % 60);
        format!("log/node0/{time}-probe-{status}-00000000-{:08x}.json", crc.sum())
    };
    for second in 0..320 {
        folder.write(&name(second, if (3..6).contains(&second) { "fail" } else { "pass" }), "{}");
    }
    folder.write(&name(10, "pass"), "my notes").write("log/node0/mine.json", "{}");
    for (name, text) in [("log/node0/.fabcheck-left", "{\n  \"schema\": 1"), ("log/node0/.fabcheck-mine", "notes")] {
        let file = std::fs::File::open(folder.write(name, text).path(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(200_000)).unwrap();
    }
    assert_eq!(record(&folder, HEALTHY, "").status(), "pass");
    let exists = |name: &str| folder.path(name).exists();
    let kept = (0..22).filter(|&it| exists(&name(it, "pass")) || exists(&name(it, "fail")));
    assert_eq!(kept.collect::<Vec<_>>(), [0, 3, 4, 5, 6, 10, 21]);
    assert_eq!(
        ["mine.json", ".fabcheck-mine", ".fabcheck-left"].map(|it| exists(&format!("log/node0/{it}"))),
        [true, true, false]
    );
}

#[test]
fn concurrent_runs_each_leave_a_record() {
    let folder = Folder::new();
    let mut command = folder.command(Some(HEALTHY), "probe --record log");
    let children: Vec<_> = (0..4).map(|_| command.stdout(Stdio::null()).spawn().unwrap()).collect();
    assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
    assert_eq!(folder.run("history log --format json").report().0["history"]["hosts"][0]["seen"]["records"], 4);
}

#[test]
fn a_record_that_cannot_be_saved_costs_no_verdict() {
    let folder = Folder::new();
    folder
        .write("file", "")
        .simulate(HEALTHY, "probe --record file")
        .assert_refused("cannot keep records in file/node0");
    let hook = folder.simulate(HEALTHY, "probe --hook --record file");
    assert!(hook.code == Some(0) && hook.stderr.contains("cannot save the record"), "{}", hook.stderr);

    // A limit on the size of files stands for a disk that fills up part-way.
    record(&folder, HEALTHY, "");
    folder.write("risen.toml", with("kind = 'nvlink-errors', when = 'before', gpus = [0]"));
    let mut command = std::process::Command::new(fabsim());
    command.args(["risen.toml", "--", "sh", "-c", "ulimit -f 8; exec \"$0\" probe --record log", FABCHECK]);
    let full = Ran::from(command.current_dir(folder.path("")));
    assert!(full.code == Some(1) && full.stderr.contains("cannot save the record"), "{}{}", full.stdout, full.stderr);
    assert_eq!(records(&folder, "node0").len(), 1);
}
