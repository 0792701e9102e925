//! The driver's numbered errors: Xids for GPUs and SXids for NVSwitches.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::RuleId::{self, *};
use crate::model::Severity::{Fail, Warn};
use crate::model::{GpuId, LogEvent, Meaning, Part, Severity};

/// Codes, their rule and severity (none for a harmless one), and their meaning.
type Row = (&'static [u32], Option<(&'static RuleId, Severity)>, &'static str);

/// Every line that `find` knows holds this, in any case.
pub const WORD: &str = "xid";

const CLEAN_UP: u32 = 45;
const RECOVERY_ACTION: u32 = 154;

const XIDS: &[Row] = &[
    (&[13], None, "a program's kernel faulted"),
    (&[31], None, "a program used a bad GPU address"),
    (&[43], None, "a program was stopped after its own fault"),
    (&[CLEAN_UP], None, "the driver cleaned up after a program"),
    (&[32], Some((&GpuXid, Warn)), "a corrupt command stream, from the driver or PCIe"),
    (&[61], Some((&GpuXid, Warn)), "a microcontroller hit a breakpoint"),
    (&[62, 169], Some((&GpuXid, Fail)), "a microcontroller halted"),
    (&[110], Some((&GpuXid, Fail)), "a security fault, which needs a power cycle"),
    (&[158], Some((&GpuXid, Fail)), "a fatal timeout inside the GPU"),
    (&[173], Some((&GpuXid, Fail)), "the link between CPU and GPU failed"),
    (&[109], Some((&GpuXid, Warn)), "a context switch timed out"),
    (&[121], Some((&GpuXid, Warn)), "errors on the link between CPU and GPU"),
    (&[137], Some((&GpuXid, Warn)), "a forbidden access over NVLink, usually by a program"),
    (&[RECOVERY_ACTION], Some((&GpuNeedsReset, Fail)), "the driver asks for a reset or a reboot"),
    (&[119], Some((&GspTimeout, Fail)), "the GPU's system processor (GSP) stopped answering the driver"),
    (&[120], Some((&GspTimeout, Fail)), "the GPU's system processor (GSP) crashed"),
    (&[48, 171, 172], Some((&GpuMemoryError, Fail)), "an uncorrectable memory error"),
    (&[63], Some((&GpuMemoryError, Warn)), "a memory row is to be remapped at the next reset"),
    (&[64], Some((&GpuMemoryError, Fail)), "a bad memory row could not be remapped"),
    (&[156, 160], Some((&GpuMemoryError, Warn)), "a faulty part of the GPU is to be retired at the next reset"),
    (&[157, 161], Some((&GpuMemoryError, Fail)), "a faulty part of the GPU could not be retired"),
    (&[92], Some((&GpuMemoryError, Warn)), "many corrected memory errors"),
    (&[94], Some((&GpuMemoryError, Fail)), "a memory error, contained to one program"),
    (&[95, 140], Some((&GpuMemoryError, Fail)), "a memory error that was not contained"),
    (&[74, 144, 145, 146, 147, 148, 149, 150, 155], Some((&NvlinkErrors, Fail)), "an NVLink error"),
    (&[136], Some((&NvlinkDown, Fail)), "an NVLink did not train"),
    (&[167], Some((&PcieErrors, Fail)), "a fatal timeout on the GPU's PCIe link"),
    (&[79], Some((&GpuLost, Fail)), "the GPU has fallen off the PCI bus"),
    (&[143], Some((&GpuLost, Fail)), "the GPU failed to initialise"),
];
const OTHER_XID: Row = (&[], Some((&GpuXid, Warn)), "the driver reported a GPU error");

/// For lines that are not marked `Fatal`.
const SXIDS: &[Row] = &[
    (&[10001, 10002, 22013], None, "an NVSwitch notice"),
    (
        &[12023, 15008, 15011, 19049, 19055, 19057, 19059, 19062, 19065, 19068, 19071, 24001, 24002, 24003],
        None,
        "an NVSwitch corrected a memory error",
    ),
    (&[10004, 10005], Some((&NvswitchError, Warn)), "an NVSwitch overheated"),
    (&[20001, 20009, 20012], Some((&NvswitchError, Warn)), "an NVSwitch port has a poor connection"),
    (&[12028], Some((&NvswitchError, Warn)), "an NVSwitch refused an access, which can stall traffic"),
    (&[10003, 12020, 19084, 20034, 22003, 22011], FATAL_SXID.1, FATAL_SXID.2),
];
const FATAL_SXID: Row = (&[], Some((&NvswitchError, Fail)), "a fatal NVSwitch error");
const OTHER_SXID: Row = (&[], Some((&NvswitchError, Warn)), "an NVSwitch error");

pub fn find(line: &str) -> Option<LogEvent> {
    static XID: LazyLock<Regex> = LazyLock::new(|| {
        // The second form is the Kubernetes device plugin's.
        Regex::new(r"(?i-u)\b(S?)Xid(?: ?\((?:PCI:)?([0-9a-f:.]*)[ -(*-~]{0,32}\) ?: ?|CriticalError: Xid=)([0-9]+)")
            .expect("the pattern is tested")
    });
    let groups = XID.captures(line)?;
    let (code, rest) = (groups[3].parse().ok()?, line[groups.get(0)?.end()..].to_ascii_lowercase());
    if !groups[1].is_empty() {
        return sxid(code, &rest).map(|row| event("SXid", code, row, line));
    }
    let earlier = || rest.split_once("previous xid ")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let code = if code == CLEAN_UP { earlier().unwrap_or(code) } else { code };
    let subject = groups.get(2).and_then(|bus| bus.as_str().parse().ok()).map(|bus| Part::Gpu(GpuId::Bus(bus)));
    Some(LogEvent { subject, xid: Some(code), ..event("Xid", code, xid(code, &rest), line) })
}

fn xid(code: u32, rest: &str) -> Row {
    match row(XIDS, code).unwrap_or(OTHER_XID) {
        _ if code == RECOVERY_ACTION && rest.contains("to 0x0 (none)") => (&[], None, "the GPU needs no recovery"),
        (codes, Some((rule, _)), meaning) if says_non_fatal(rest) => (codes, Some((rule, Warn)), meaning),
        row => row,
    }
}

/// `None` for the lines of register values that follow an error.
fn sxid(code: u32, rest: &str) -> Option<Row> {
    let words = rest.trim_start_matches([',', ' ']);
    match row(SXIDS, code).unwrap_or(OTHER_SXID) {
        _ if words.starts_with("data") || words.starts_with("severity") => None,
        _ if words.starts_with("fatal") => Some(FATAL_SXID),
        (_, Some((_, Fail)), _) if says_non_fatal(words) => Some(OTHER_SXID),
        row => Some(row),
    }
}

fn says_non_fatal(text: &str) -> bool {
    text.contains("nonfatal") || text.contains("non-fatal")
}

fn row(table: &[Row], code: u32) -> Option<Row> {
    table.iter().find(|(codes, ..)| codes.contains(&code)).copied()
}

fn event(kind: &str, code: u32, (_, verdict, meaning): Row, line: &str) -> LogEvent {
    let (rule, severity) = verdict.map(|(rule, severity)| (rule.clone(), severity)).unzip();
    LogEvent { rule, severity, meaning: Meaning::Known(format!("{kind} {code}, {meaning}")), ..super::event_of(line) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(line: &str) -> Option<(RuleId, Severity)> {
        let event = find(line).unwrap();
        event.rule.zip(event.severity)
    }

    #[test]
    fn every_code_gives_its_row() {
        for (table, prefix) in [(XIDS, "NVRM: Xid (PCI:0000:3b:00)"), (SXIDS, "SXid (PCI:0000:07:00.0)")] {
            for (codes, expected, _) in table {
                for code in *codes {
                    let expected = expected.map(|(rule, severity)| (rule.to_owned(), severity));
                    assert_eq!(verdict(&format!("{prefix}: {code}, text")), expected, "{code}");
                }
            }
        }
    }

    #[test]
    fn the_lines_own_words_outrank_its_code() {
        let of = |rule, severity| Some((rule, severity));
        assert_eq!(verdict("Xid (PCI:0000:3b:00): 45, Ch 1 caused by previous Xid 149"), of(NvlinkErrors, Fail));
        assert_eq!(verdict("Xid (PCI:0000:3b:00): 145, RLW_RXPIPE Nonfatal XC0"), of(NvlinkErrors, Warn));
        assert_eq!(verdict("Xid (PCI:0000:3b:00): 154, changed from 0x1 (GPU Reset Required) to 0x0 (None)"), None);
        assert_eq!(verdict("XidCriticalError: Xid=48 on Device=GPU-1"), of(GpuMemoryError, Fail));
        assert_eq!(verdict("SXid (PCI:0000:07:00.0): 11001, Fatal, Link 3"), of(NvswitchError, Fail));
        assert_eq!(verdict("SXid (PCI:0000:07:00.0): 20034, Non-fatal, Link 3"), of(NvswitchError, Warn));
    }
}
