//! The folders of `src` import one way, as the table in `docs/architecture.md` says.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::in_repository;

/// A folder may import only from the layers above its own.
const LAYERS: [&[&str]; 9] = [
    &["model"],
    &["text"],
    &["parse"],
    &["analysis"],
    &["plan", "rules", "redact", "sys", "host"],
    &["report", "worker"],
    &["supervise"],
    &["cluster"],
    &["cli"],
];

fn layer(folder: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&folder)).unwrap_or_else(|| panic!("`{folder}` is in no layer"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let files = entries(folder).flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The top-level folders that a file names, through `crate::` or by climbing out of its own with `super::`.
/// `depth` counts the modules from the crate's root down to the file's.
fn imports(source: &str, depth: usize) -> BTreeSet<String> {
    let path = Regex::new(&format!(r"(?:\bcrate::|(?:super::){{{depth}}})(\w+|\{{[^;]*)")).unwrap();
    let first_segments = Regex::new(r"(?:^|[{,]\s*)(\w+)").unwrap();
    let paths = path.captures_iter(source).map(|found| found.get(1).unwrap().as_str());
    let names = paths.flat_map(|path| first_segments.captures_iter(path).map(|found| found[1].to_owned()));
    names.filter(|name| LAYERS.concat().contains(&name.as_str())).collect()
}

#[test]
fn every_folder_imports_only_from_the_layers_above_it() {
    let root = in_repository("src");
    let mut wrong = Vec::new();
    for folder in entries(&root).filter(|path| path.is_dir()) {
        let own = folder.file_name().unwrap().to_str().unwrap();
        for file in sources(&folder) {
            let depth = file.strip_prefix(&root).unwrap().iter().count() - usize::from(file.ends_with("mod.rs"));
            let imported = imports(&std::fs::read_to_string(&file).unwrap(), depth);
            let below = imported.into_iter().filter(|other| other != own && layer(other) >= layer(own));
            wrong.extend(below.map(|other| format!("{} imports {other}", file.display())));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let source = "use crate::rules::Rule;\nuse crate::{plan, report::Format};\nfn f() { super::super::cli::main() }";
    assert_eq!(Vec::from_iter(imports(source, 2)), ["cli", "plan", "report", "rules"]);
    assert_eq!(imports("use super::cluster::Blame;", 2), BTreeSet::new());
}

#[test]
fn the_manual_gives_the_same_layers() {
    let page = std::fs::read_to_string(in_repository("docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| (\d) \| `(\w+)` \|").unwrap();
    let written: Vec<_> = row.captures_iter(&page).map(|it| (it[1].parse().unwrap(), it[2].to_owned())).collect();
    let wanted = LAYERS.concat().into_iter().map(|folder| (layer(folder) + 1, folder.to_owned()));
    assert_eq!(written, Vec::from_iter(wanted));
}
