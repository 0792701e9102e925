//! `systemctl status` of the services that NVLink needs. The journal lines below it are read as any log.

use super::{Reader, Sheet, event};
use crate::model::{RuleId, Severity};

/// A unit's name, its rule, and what it is called.
type Service = (&'static str, RuleId, &'static str);

const SERVICES: [Service; 3] = [
    ("nvidia-fabricmanager.service", RuleId::FabricManagerDown, "the fabric manager"),
    ("nvidia-nvlsm.service", RuleId::FabricManagerDown, "the NVLink subnet manager"),
    ("nvidia-imex.service", RuleId::ImexChannel, "the IMEX daemon"),
];

#[derive(Default)]
pub struct Status {
    service: Option<Service>,
}

impl Reader for Status {
    fn tool(&self) -> &'static str {
        "systemctl status"
    }

    fn read(&mut self, line: &str, sheet: &mut Sheet) -> bool {
        let named_in =
            |text: &str| SERVICES.into_iter().find(|(unit, ..)| text.contains(unit.trim_end_matches(".service")));
        if line.starts_with("Loaded: ")
            || line.split(' ').take(2).any(|word| word.ends_with(".service")) && line.contains(" - ")
        {
            self.service = named_in(line);
            return self.service.is_some();
        }
        let Some(state) = line.strip_prefix("Active: ") else { return false };
        let Some((_, rule, name)) = self.service.take().or_else(|| named_in(&sheet.command)) else { return false };
        if state.starts_with("failed") {
            sheet.event(event(rule, Severity::Fail, &format!("{name} has failed"), line));
        } else if state.starts_with("inactive") {
            sheet.event(event(rule, Severity::Warn, &format!("{name} is not running"), line));
        }
        true
    }
}
