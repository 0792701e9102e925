//! The verdict in 80 bytes, for a drain reason or a node condition.

use crate::model::{Bundle, Part, Severity};
use crate::text::printable;

const MAX_BYTES: usize = 80;

pub fn render(bundle: &Bundle) -> String {
    let mut line = bundle.verdict.status.to_string().to_uppercase();
    if bundle.simulated {
        line += " (simulated)";
    }
    match bundle.findings.first().filter(|finding| finding.severity > Severity::Info) {
        Some(first) => {
            line += &format!(" {}", first.rule);
            for suspect in &bundle.verdict.suspects {
                let nic = matches!(suspect, Part::Nic(_)).then(|| suspect.clone());
                let ends = suspect.gpus().into_iter().map(Part::Gpu).chain(nic);
                let bus_ids: Vec<_> =
                    ends.filter_map(|end| Some(bundle.parts.get(&end)?.bus_id?.to_string())).collect();
                line += &if bus_ids.is_empty() {
                    format!(" {suspect}")
                } else {
                    format!(" {suspect}[{}]", bus_ids.join(","))
                };
            }
            line += &format!(": {}", first.message);
        }
        None => line += &format!(" {}", bundle.verdict.summary),
    }
    let mut line = printable(&line);
    // The newline counts too.
    if line.len() >= MAX_BYTES {
        line.truncate(line.floor_char_boundary(MAX_BYTES - 4));
        line += "...";
    }
    line + "\n"
}
