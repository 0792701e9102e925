//! Whole reports of the stored bundles, judged by today's rules. `FABCHECK_BLESS=1` writes them again.

use crate::support::{Folder, assert_current, in_repository};

const SNAPSHOTS: [(&str, &str, &str); 9] = [
    ("run-pass", "text", "txt"),
    ("run-pass", "prometheus", "prom"),
    ("run-hang", "text", "txt"),
    ("run-hang", "html", "html"),
    ("run-hang", "junit", "xml"),
    ("cluster", "text", "txt"),
    ("diff", "markdown", "md"),
    ("fleet", "text", "txt"),
    ("explain", "text", "txt"),
];

#[test]
fn whole_reports_stay_as_they_are() {
    for (name, format, extension) in SNAPSHOTS {
        let (folder, file) = (Folder::new(), format!("{name}.json"));
        folder.write(&file, std::fs::read(in_repository("fixtures/bundles/schema-1").join(&file)).unwrap());
        let report = folder.run(&format!("report {file} --rejudge --format {format}")).stdout;
        assert_current(&format!("fixtures/reports/{name}.{extension}"), &report);
    }
}
