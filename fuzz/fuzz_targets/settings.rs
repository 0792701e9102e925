//! Any bytes are read as each kind of settings file and judged without a panic, and nothing unlisted or secret is kept.

#![no_main]

use std::path::Path;

use fabcheck::model::{Command, Bundle, NcclVersion, Node, Origin, Request};
use fabcheck::parse::settings::{self, Kind, is_recorded, looks_secret};
use fabcheck::report::{self, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Kind::of(Path::new("in"), bytes);
    for kind in [Kind::Conf, Kind::Shell, Kind::Dockerfile, Kind::Yaml, Kind::Dump] {
        let Ok(found) = settings::parse("in", bytes, kind) else { continue };
        let mut node = Node::default();
        for setting in found.settings {
            assert!(is_recorded(&setting.name));
            assert!(!setting.is_literal() || !looks_secret(&setting.name, &setting.value));
            node.facts.add(Origin::Line(setting.source.clone()), setting);
        }
        found.syntax_errors.into_iter().for_each(|error| node.facts.add(Origin::Line(error.source.clone()), error));

        let nccl_version = (bytes.len() % 2 == 1).then_some(NcclVersion::new(2, 20, 5));
        let request = Request { nccl_version, ..Request::default() };
        let mut bundle = Bundle::new(Command::Env, "host".into(), Default::default(), request);
        bundle.nodes.push(node);
        fabcheck::rules::judge(&mut bundle);
        report::render(&bundle, Format::Text, None);
        serde_json::from_str::<Bundle>(&report::render(&bundle, Format::Json, None)).unwrap();
    }
});
