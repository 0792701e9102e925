use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::model::{BusId, NcclVersion};

const CLEAN: &str = include_str!("../../../fixtures/topologies/small.xml");

fn at(minor: u32, patch: u32) -> Dialect {
    Dialect(Some(NcclVersion::new(2, minor, patch)))
}

/// Whether NCCL rejects the bytes, and each flaw with its first line.
fn judge_as(bytes: impl AsRef<[u8]>, dialect: Dialect) -> (bool, Vec<(Flaw, usize)>) {
    let file = decode("f", bytes.as_ref());
    let lint = lint(&file, dialect).unwrap();
    let first = |group: &Group| (group.flaw, notes::line_number(lint.document.text, group.spots[0].span.start));
    (lint.rejection.is_some(), lint.flaws.iter().map(first).collect())
}

fn judge(bytes: impl AsRef<[u8]>) -> (bool, Vec<(Flaw, usize)>) {
    judge_as(bytes, Dialect::default())
}

fn with(from: &str, to: &str) -> String {
    assert!(CLEAN.contains(from), "{from}");
    CLEAN.replacen(from, to, 1)
}

fn repaired(text: &str) -> String {
    repair(text, Dialect::default()).unwrap().text
}

#[test]
fn what_nccl_reads_as_meant_has_no_flaw() {
    for text in [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', ""),
        with("version=\"1\"", "version=\"1.0\" name=\"a<b&c\""),
        with("<!-- GPU -->", "<!-- a -- b\t\u{a0} -->"),
        with("<!-- GPU -->", "<!-- <pci busid=\"x\"/> <!-- spare -->"),
        with("32.0 GT/s PCIe", "32 GT/s PCIe/s"),
        with("32.0 GT/s PCIe", "8.0 GT/s"),
        with("32.0 GT/s PCIe", ""),
    ] {
        assert_eq!(judge(&text), (false, vec![]), "{text}");
    }
}

#[test]
fn each_error_is_found_on_its_line_and_mended_exactly() {
    use Flaw::*;
    for (from, to, rejected, flaw, line) in [
        ("  <cpu numaid=\"1\"", "\u{a0}\u{a0}<cpu numaid=\"1\"", true, NoBreakSpace, 9),
        ("  <cpu numaid=\"1\"", "\t<cpu numaid=\"1\"", true, Tab, 9),
        ("<cpu numaid=\"1\"", "<cpu\tnumaid=\"1\"", true, Tab, 9),
        ("<system", "\u{200b}<system", true, OddCharacter, 2),
        ("<!-- A", "<?xml version=\"1.0\"?>\n<!-- A", true, Declaration, 1),
        ("<system", "<!DOCTYPE system>\n<system", true, Declaration, 2),
        ("<!-- A switch with a GPU and a NIC -->", "A switch with a GPU and a NIC", true, StrayText, 1),
        ("far -->", "far", true, UnclosedComment, 10),
        ("GPU -->", "GPU -", true, UnclosedComment, 5),
        ("left -->", "left ->", false, SwallowingComment, 4),
        (" link_width", "\n        link_width", true, BreakInTag, 5),
        (" link_width", "link_width", true, TagSpacing, 5),
        ("</cpu>", "</cpu >", true, TagSpacing, 8),
        ("width=", "width= ", true, TagSpacing, 5),
        ("\"8\"", "8", true, Quotes, 5),
        ("\"8\"", "\u{201c}8\u{201d}", true, Quotes, 5),
        ("1a:00.0\"", "1a:00.0", true, Quotes, 5),
        ("\"8\"/>", "\"8/>", true, Quotes, 5),
        ("</cpu>", "</cpu", true, UnfinishedTag, 8),
        ("\"8\"/>", "\"8\">", true, Unclosed, 5),
        ("    </pci>\n", "", true, Unclosed, 4),
        ("  </cpu>\n", "", true, Unclosed, 3),
        ("</system>\n", "", true, Unclosed, 2),
        ("</cpu>", "</CPU>", true, StrayClose, 8),
        (" version=\"1\"", "", true, Version, 2),
        (" link_width", " \tlink_width", false, LostAttribute, 5),
        ("width=", "width =", false, LostAttribute, 5),
        ("link_width", "linkwidth", false, UnknownAttribute, 5),
        ("0000:1a:00.0", "00000000:1A:00.0", false, BusIdSpelling, 5),
        ("0000:1a:00.0", "1a:00.0", false, BusIdSpelling, 5),
        ("32.0 GT/s PCIe", "32.0 GT/s", false, LinkSpeed, 4),
        ("\"8\"", "\"x8\"", false, Number, 5),
        ("numaid=\"1\"", "numaid=\"01\"", false, Number, 9),
        ("0000ffff", "0-15", false, Affinity, 3),
        ("x86_64", "amd64", false, CpuKind, 3),
        ("0x060400", "0x030200", false, SwitchClass, 4),
        ("\"8\"", "'8'", false, SingleQuotes, 5),
        ("\"8\"/>", "\"8\" />", false, ExtraSpace, 5),
    ] {
        let text = with(from, to);
        assert_eq!(judge(&text), (rejected, vec![(flaw, line)]), "{text}");
        assert_eq!(repaired(&text), CLEAN, "{to}");
    }
}

#[test]
fn what_only_the_author_can_mend_is_left_alone() {
    use Flaw::*;
    let long = format!("\"{}\"", "x".repeat(254));
    for (from, to, rejected, flaw, line) in [
        ("version=\"1\"", "version=\"2\"", true, Version, 2),
        ("<pci busid=\"0000:1b", "pci busid=\"0000:1b", true, StrayText, 6),
        ("PCIe\">", "PCIe\"/>", true, StrayClose, 7),
        ("\"0x020700\"", &long, true, LongValue, 6),
        ("<cpu numaid=\"1\">", "<cpu>", false, MissingAttribute, 9),
        ("arch=\"x86_64\"", "familyid=\"6\"", false, MissingAttribute, 3),
        ("<pci busid=\"0000:1b", "<net busid=\"0000:1b", false, Ignored, 6),
        ("1b:00", "1a:00", false, Duplicate, 6),
        ("link_width", "class", false, RepeatedAttribute, 5),
        ("0000ffff", "00000000", false, Affinity, 3),
        (CLEAN, "", false, NoSystem, 1),
    ] {
        let text = with(from, to);
        assert_eq!(judge(&text), (rejected, vec![(flaw, line)]), "{text}");
        assert_eq!(repaired(&text), text);
    }
    let cut_short = &CLEAN[..CLEAN.find("    </pci>").unwrap()];
    assert!(judge(repaired(cut_short)).0);
}

#[test]
fn any_closing_tag_ends_a_skipped_element() {
    assert!(!judge(with("</system>", "<rack></cpu></system>")).0);
    assert!(judge(with("</system>", "<rack></system>")).0);
}

#[test]
fn one_pass_finds_every_kind_and_groups_repeats() {
    let text = with("far -->", "far").replace("  ", "\u{a0}\u{a0}").replace("1a:", "1A:");
    let found = vec![(Flaw::NoBreakSpace, 3), (Flaw::UnclosedComment, 10), (Flaw::BusIdSpelling, 5)];
    assert_eq!(judge(&text), (true, found));
    assert_eq!(repaired(&text), CLEAN);
}

#[test]
fn an_encoding_is_judged_as_nccl_would_and_the_text_as_well() {
    let text = with("1a:", "1A:");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(judge(format!("\u{feff}{text}")), (true, vec![(Flaw::ByteOrderMark, 1), (Flaw::BusIdSpelling, 5)]));
    assert_eq!(judge(&utf16), (true, vec![(Flaw::Utf16, 1), (Flaw::BusIdSpelling, 5)]));
    assert_eq!(judge(&utf16[2..]), (true, vec![(Flaw::NotText, 1)]));
}

#[test]
fn limits_follow_the_version() {
    let file = |cpus: usize, each: usize| {
        let device = |cpu, n| format!("<pci busid=\"{cpu:04x}:{n:02x}:00.0\"/>\n");
        let cpu =
            |cpu| format!("<cpu numaid=\"{cpu}\">\n{}</cpu>\n", (0..each).map(|n| device(cpu, n)).collect::<String>());
        format!("<system version=\"1\">\n{}</system>", (0..cpus).map(cpu).collect::<String>())
    };
    assert_eq!(judge(file(2, 126)), (false, vec![(Flaw::Crowded, 256)]));
    assert_eq!(judge(file(15, 16)), (true, vec![(Flaw::TooManyElements, 270)]));
    assert_eq!(judge_as(file(15, 16), at(20, 5)), (false, vec![]));
    assert_eq!(judge_as(file(1, 33), at(20, 5)), (true, vec![(Flaw::TooManyChildren, 35)]));
    assert_eq!(judge_as(with("\"8\"", "'8'"), at(26, 6)), (true, vec![(Flaw::Quotes, 5)]));
    assert_eq!(lint(&decode("f", "<a>\n".repeat(65).as_bytes()), Dialect::default()).err(), Some(TooDeep { line: 65 }));
}

#[test]
fn the_bus_id_that_nccl_seeks_follows_the_version() {
    let nic: BusId = "0002:00:19.1".parse().unwrap();
    let sought = |dialect: Dialect, merge| dialect.sought_id(nic, merge).to_string();
    assert_eq!(sought(at(21, 5), true), "0002:00:00.0");
    assert_eq!(sought(at(28, 3), false), "0002:00:19.0");
    assert_eq!(sought(at(25, 1), true), "0002:00:19.1");
    assert_eq!(sought(at(17, 1), false), "0002:00:10.0");
}

#[test]
fn a_dump_gives_the_paths_that_nccl_would_find() {
    let file = decode("f", include_bytes!("../../../fixtures/topologies/bridged.xml"));
    let tree = lint(&file, Dialect::default()).unwrap().document.tree();
    let leaves = tree.leaves();
    let paths: Vec<_> = leaves[1..].iter().map(|to| format!("{} {}", to.device.name, leaves[0].path_to(to))).collect();
    assert_eq!(paths, ["GPU1 NV12", "NIC1 PXB", "mlx5_0 PIX"]);
}

fn damaged() -> impl Strategy<Value = String> {
    let pieces = [
        "", "<", ">", "/", "\"", "'", "=", " ", "\t", "\n", "\u{a0}", "\0", "<!--", "-->", "</pci>", "<pci>", "x",
        "\u{201c}",
    ];
    let change = (0..CLEAN.len(), 0..4usize, proptest::sample::select(pieces.to_vec()));
    proptest::collection::vec(change, 1..4).prop_map(|changes| {
        changes.into_iter().fold(CLEAN.to_owned(), |mut text, (at, cut, piece)| {
            text.replace_range(text.floor_char_boundary(at)..text.floor_char_boundary(at + cut), piece);
            text
        })
    })
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_rejected_file_always_has_a_line_to_blame(text in damaged()) {
        let (rejected, flaws) = judge(&text);
        prop_assert!(!rejected || flaws.iter().any(|(flaw, _)| flaw.wording().effect == Effect::Rejected));
    }

    #[test]
    fn a_repair_settles_and_does_no_harm(text in damaged()) {
        let once = repaired(&text);
        prop_assert_eq!(&repaired(&once), &once);
        prop_assert!(judge(&text).0 || !judge(&once).0, "{}", once);
        prop_assert!(once.matches("0000:").count() >= text.matches("0000:").count());
    }
}
