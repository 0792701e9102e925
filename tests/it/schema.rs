//! Holds every bundle that any test prints or saves to the JSON Schema.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Value, json};

static SCHEMA: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
    let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
    compiler.add_resource("urn:bundle", schemars::schema_for!(fabcheck::model::Bundle).to_value()).unwrap();
    let index = compiler.compile("urn:bundle", &mut schemas).unwrap();
    (schemas, index)
});

fn validate(bundle: &Value) -> Result<(), String> {
    SCHEMA.0.validate(bundle, SCHEMA.1).map_err(|error| format!("{error:#}"))
}

/// Checks any JSON object that has a `schema` field, however it is laid out. Other output passes.
pub fn check_if_bundle(text: &str) {
    match serde_json::from_str::<Value>(text) {
        Ok(json) if json.get("schema").is_some() => validate(&json).unwrap_or_else(|error| panic!("{error}")),
        Err(error) if text.trim_start().starts_with('{') && text.contains("\"schema\"") => panic!("{error}"),
        _ => {}
    }
}

/// Taken before and after a command, these tell which files it wrote.
pub fn json_files(folder: &Path) -> BTreeSet<(PathBuf, SystemTime)> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let named = paths.filter(|path| path.is_file() && path.extension().is_some_and(|extension| extension == "json"));
    named.filter_map(|path| Some((path.clone(), path.metadata().ok()?.modified().ok()?))).collect()
}

#[test]
fn the_schema_refuses_a_wrong_bundle() {
    let bundle =
        fabcheck::model::Bundle::new(fabcheck::model::Command::Run, "a".into(), Default::default(), Default::default());
    let mut bundle = serde_json::to_value(bundle).unwrap();
    assert_eq!(validate(&bundle), Ok(()));
    bundle["verdict"]["status"] = json!("fine");
    for text in [format!("{bundle}"), format!("\n{bundle:#}")] {
        assert!(std::panic::catch_unwind(|| check_if_bundle(&text)).is_err());
    }
}
