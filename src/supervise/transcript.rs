//! A worker's output in bounded memory: its head, its tail and the warnings between.

use std::collections::VecDeque;

use itertools::Itertools;

use crate::model::Log;
use crate::parse::nccl_log::is_warning;

const LONGEST_LINE: usize = 2048;
/// Room for NCCL's start-up on eight GPUs, which is read for facts before it is cut further.
const HEAD_BYTES: usize = 1 << 20;
const STORED_HEAD_LINES: usize = 40;
const TAIL_LINES: usize = 30;
const MAX_WARNINGS: usize = 100;

#[derive(Default)]
pub struct Transcript {
    head: String,
    warnings: Vec<String>,
    tail: VecDeque<String>,
    partial: Vec<u8>,
    lines: u64,
    previous: String,
    /// The lines that have yet to be passed on to the user, if they are wanted.
    pub unshown: Option<Vec<String>>,
}

impl Transcript {
    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_LINE.saturating_sub(self.partial.len());
            self.partial.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.partial)).trim_end().to_owned();
        if line.is_empty() {
            return;
        }
        self.lines += 1;
        self.unshown.iter_mut().for_each(|lines| lines.push(line.clone()));
        // NCCL logs its choice for every call.
        if std::mem::replace(&mut self.previous, line.clone()) == line && !is_warning(&line) {
            return;
        }
        if self.head.len() < HEAD_BYTES {
            self.head.extend([&line, "\n"]);
            return;
        }
        self.tail.push_back(line);
        if self.tail.len() > TAIL_LINES {
            let dropped = self.tail.pop_front();
            self.warnings.extend(dropped.filter(|line| self.warnings.len() < MAX_WARNINGS && is_warning(line)));
        }
    }

    /// Everything that was kept, and the number of lines that were written.
    pub fn finish(mut self) -> (String, u64) {
        self.end_line();
        self.head.extend(self.warnings.iter().chain(&self.tail).flat_map(|line| [line, "\n"]));
        (self.head, self.lines)
    }
}

/// What a bundle keeps of a log of `written` lines.
pub fn excerpt(name: String, text: &str, written: u64) -> Log {
    let tail_start = text.lines().count().saturating_sub(TAIL_LINES);
    let mut warnings = 0..MAX_WARNINGS;
    let wanted = |&(number, line): &(usize, &str)| {
        number < STORED_HEAD_LINES || number >= tail_start || is_warning(line) && warnings.next().is_some()
    };
    let kept = text.lines().enumerate().filter(wanted).map(|(_, line)| line).collect_vec();
    Log { name, text: kept.join("\n"), omitted_lines: written - kept.len() as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_head_its_tail_and_its_warnings() {
        let mut transcript = Transcript::default();
        for number in 0..40_000 {
            let kind = if number % 10_000 == 5_000 { "WARN" } else { "INFO" };
            transcript.push(format!("host:1:1 [0] NCCL {kind} line number {number} of a very long log\n").as_bytes());
        }
        let (text, written) = transcript.finish();
        assert!(text.len() < 2 * HEAD_BYTES);
        let log = excerpt("log".into(), &text, written);
        for number in [0, 5_000, 35_000, 39_999] {
            assert!(log.text.contains(&format!("number {number} of")), "{number}");
        }
        assert_eq!(log.omitted_lines, 40_000 - 74);
    }
}
