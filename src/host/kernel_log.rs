//! Follows `/dev/kmsg`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::model::LogEvent;

pub struct KernelLog {
    reader: BufReader<File>,
    /// What the first reading finds was logged before the run.
    read_before: bool,
}

impl KernelLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        /// The kernel gives one whole record to each read, and refuses a buffer that is too small for it.
        const LONGEST_RECORD: usize = 8192;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        Ok(Self { reader: BufReader::with_capacity(LONGEST_RECORD, file), read_before: false })
    }

    /// The lines since the last call that `recognise` knows. Repeats are counted, and have the age of the latest.
    pub fn new_events(
        &mut self,
        uptime_s: Option<f64>,
        recognise: impl Fn(&str) -> Option<LogEvent>,
    ) -> io::Result<Vec<LogEvent>> {
        let during_run = std::mem::replace(&mut self.read_before, true);
        let mut found: Vec<(LogEvent, f64)> = Vec::new();
        let mut newest_s = 0.0;
        while let Some(line) = self.next_line()? {
            let Some((logged_s, text)) = parse_record(&line) else { continue };
            newest_s = logged_s.max(newest_s);
            let Some(event) = recognise(&text) else { continue };
            match found.iter_mut().find(|(known, _)| same_event(known, &event)) {
                Some((known, latest_s)) => {
                    known.count_repeat(&event);
                    *latest_s = logged_s;
                }
                None => found.push((LogEvent { count: 1, during_run, ..event }, logged_s)),
            }
        }
        // A container may be shown its own uptime, which is shorter than the kernel's.
        let now_s = uptime_s.map(|uptime_s| uptime_s.max(newest_s)).filter(|_| !during_run);
        let aged = |(event, at_s): (_, f64)| LogEvent { age_s: now_s.map(|now_s| now_s - at_s), ..event };
        Ok(found.into_iter().map(aged).collect())
    }

    fn next_line(&mut self) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        loop {
            match self.reader.read_until(b'\n', &mut line) {
                Ok(0) => return Ok(None),
                Ok(_) => return Ok(Some(String::from_utf8_lossy(&line).into())),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                // Records were overwritten. The next read goes on from the oldest that is left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(error) => return Err(error),
            }
        }
    }
}

fn same_event(a: &LogEvent, b: &LogEvent) -> bool {
    (&a.rule, &a.subject, a.xid, a.severity, &a.meaning) == (&b.rule, &b.subject, b.xid, b.severity, &b.meaning)
        && a.device == b.device
}

/// `priority,sequence,microseconds,flags;text`, with the line breaks of the text escaped.
fn parse_record(line: &str) -> Option<(f64, String)> {
    let (header, text) = line.split_once(';').filter(|_| !line.starts_with(' '))?;
    let microseconds: u64 = header.split(',').nth(2)?.parse().ok()?;
    Some((microseconds as f64 / 1e6, text.trim_end().replace("\\x0a", " ")))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn recognise(text: &str) -> Option<LogEvent> {
        let meaning = text.get(..6).filter(|_| text.starts_with("NVRM"))?.parse().unwrap();
        Some(LogEvent { meaning, text: text.into(), ..LogEvent::default() })
    }

    #[test]
    fn old_lines_have_an_age_and_later_ones_belong_to_the_run() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(b"4,1,10000000,-;NVRM a\\x0afirst\n DEVICE=1,2,3;NVRM b\n6,2,11000000,-;\xff\n").unwrap();
        file.write_all(b"4,3,70000000,-,caller=T1;NVRM a again\n").unwrap();
        let mut log = KernelLog::open(file.path()).unwrap();
        let mut read = || {
            let events = log.new_events(Some(100.0), recognise).unwrap();
            events.into_iter().map(|event| (event.text, event.count, event.age_s, event.during_run)).collect::<Vec<_>>()
        };
        assert_eq!(read(), [("NVRM a first".into(), 2, Some(30.0), false)]);
        file.write_all(b"4,4,101000000,-;NVRM a later\n").unwrap();
        assert_eq!(read(), [("NVRM a later".into(), 1, None, true)]);
        assert_eq!(read(), []);
    }

    #[test]
    fn the_two_lines_of_one_pcie_error_count_once_and_for_their_own_device() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        for device in ["0000:3b:00.0", "0000:5d:00.0", "0000:3b:00.0"] {
            writeln!(file, "4,1,1,-;pcieport 0000:3a:00.0: AER: Corrected error received: {device}").unwrap();
            writeln!(file, "4,2,2,-;nvidia {device}: PCIe Bus Error: severity=Corrected, type=Physical Layer").unwrap();
        }
        let events = KernelLog::open(file.path()).unwrap().new_events(None, crate::parse::signature::kernel_event);
        assert_eq!(Vec::from_iter(events.unwrap().iter().map(|event| event.count)), [2, 1]);
    }
}
