//! Any bytes are linted, repaired, drawn and read as a map without a panic, and a repair never stops a file from loading.

#![no_main]

use fabcheck::model::{Command, Bundle, NcclVersion, Node, Origin, Request, TopologyFile};
use fabcheck::parse::topology::{self, Dialect, map};
use fabcheck::report::{self, Format};

fn judge(file: TopologyFile) {
    let mut bundle =
        Bundle::new(Command::TopoLint, "host".into(), Default::default(), Request::default());
    let mut node = Node::default();
    node.facts.add(Origin::line(&file.path, 1), file);
    bundle.nodes.push(node);
    fabcheck::rules::judge(&mut bundle);
    report::render(&bundle, Format::Text, None);
    serde_json::from_str::<Bundle>(&report::render(&bundle, Format::Json, None)).unwrap();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = topology::decode("in.xml", bytes);
    let text = file.text.as_deref().unwrap();
    let dialect = Dialect((bytes.len() % 2 == 1).then_some(NcclVersion::new(2, 20, 5)));
    topology::is_topology(text);
    let guest = map::parse("in.map", text);
    let Ok(lint) = topology::lint(&file, dialect) else { return };

    let mut tree = lint.document.tree();
    report::topology::text(&tree, &[]);
    report::topology::standalone(&tree, &[]);
    if let Ok(guest) = guest {
        let _ = map::apply("in.map", &guest, &mut tree);
    }
    if let Ok(repair) = topology::repair(text, dialect)
        && let Ok(again) = topology::lint(&topology::decode("out.xml", repair.text.as_bytes()), dialect)
    {
        assert!(lint.rejection.is_some() || again.rejection.is_none());
    }
    judge(file.clone());
});
