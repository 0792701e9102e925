//! NCCL's log, of any version.

mod choice;
mod line;
mod transport;

pub use line::{Level, Line};
pub use transport::{TransportReader, version_in};

use super::signature;
use crate::model::{Fact, LogEvent, RuleId};

/// Different events kept from one attempt.
const MAX_EVENTS: usize = 32;

pub fn is_warning(line: &str) -> bool {
    Line::parse(line).is_some_and(|line| line.level == Level::Warn)
}

/// One transport, and each different event once, from the logs of all ranks of a live attempt.
pub fn facts(text: &str) -> Vec<Fact> {
    let mut transport = TransportReader::default();
    let mut events: Vec<(String, LogEvent)> = Vec::new();
    for text in text.lines().map(str::trim) {
        let Some(line) = Line::parse(text) else {
            transport.version(text);
            continue;
        };
        let Some(event) = read(text, &line, &mut transport).filter(adds_to_a_live_run) else { continue };
        let key = event.key();
        match events.iter().position(|(known, _)| *known == key) {
            Some(known) => events[known].1.count += 1,
            None if events.len() < MAX_EVENTS => events.push((key, event)),
            None => {}
        }
    }
    std::iter::once(transport.finish().into()).chain(events.into_iter().map(|(_, event)| event.into())).collect()
}

/// The attempt's outcome already says that it failed, and NVML says more of the fabric than NCCL does.
fn adds_to_a_live_run(event: &LogEvent) -> bool {
    !event.consequence && event.rule != Some(RuleId::FabricUnhealthy)
}

/// Notes what `line`, parsed from `text`, says about the transport, and gives its event if it has one.
pub fn read(text: &str, line: &Line, transport: &mut TransportReader) -> Option<LogEvent> {
    let routine = transport.read(line.message);
    match line.level {
        Level::Warn => Some(signature::warning_event(text, line.message)),
        Level::Info if routine => None,
        Level::Info => signature::info_event(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Facts, Origin, RuleId};

    fn read_all(text: &str) -> Facts {
        let mut all = Facts::default();
        facts(text).into_iter().for_each(|fact| all.add(Origin::Attempt(0), fact));
        all
    }

    #[test]
    fn a_healthy_log_gives_its_transport_and_no_fault() {
        let facts = read_all(
            "NCCL version 2.28.3+cuda13.0
             a:1:1 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so.
             a:1:1 [0] NCCL INFO Failed to initialize NET plugin IB
             a:1:1 [0] NCCL INFO NET/Socket : Using [0]lo:127.0.0.1<0>
             a:1:1 [0] NCCL INFO Using network Socket
             a:1:1 [0] NCCL INFO comm 0x1 rank 0 nRanks 2 nNodes 1 localRanks 2 localRank 0 MNNVL 0
             a:1:1 [0] NCCL INFO Channel 00/02 : 0 1
             a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM
             a:1:1 [0] NCCL INFO Channel 01/0 : 0[0] -> 1[1] [send] via NET/Socket/0
             a:1:1 [0] NCCL INFO 2 coll channels, 2 collnet channels, 0 nvls channels, 2 p2p channels
             a:1:1 [0] NCCL INFO ncclCommInitRank comm 0x1 rank 0 nranks 2 cudaDev 0 - Init COMPLETE",
        );
        let transport = &facts.transports[0];
        assert_eq!(transport.nccl_version.as_deref(), Some("2.28.3"));
        assert_eq!((transport.ranks, transport.nodes, transport.p2p, transport.net), (Some(2), Some(1), 1, 1));
        assert_eq!((transport.nvls, transport.init_complete), (Some(false), true));
        assert!(transport.devices.contains("lo"));
        assert!(facts.log_events.iter().all(|event| event.rule.is_none()));
    }

    #[test]
    fn repeats_are_counted_and_consequences_dropped() {
        let facts = read_all(
            "a:1:1 [0] init.cc:9 NCCL WARN Odd thing on rank 0
             a:2:2 [1] init.cc:9 NCCL WARN Odd thing on rank 1
             a:3:3 [2] misc/socket.cc:9 NCCL WARN socketProgress: Connection closed by remote peer a<4>",
        );
        let events: Vec<_> = facts.log_events.iter().map(|event| (event.rule.clone(), event.count)).collect();
        assert_eq!(events, [(Some(RuleId::NcclError), 2)]);
    }
}
