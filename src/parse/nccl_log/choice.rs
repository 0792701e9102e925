//! The `TUNING` line in which NCCL names a call's algorithm and protocol.

use crate::model::{Choice, Collective};

/// By NCCL's numbers, which it logged until 2.24.
const ALGORITHMS: [&str; 7] = ["Tree", "Ring", "CollnetDirect", "CollnetChain", "NVLS", "NVLSTree", "PAT"];
const PROTOCOLS: [&str; 3] = ["LL", "LL128", "Simple"];
const FUNCTIONS: [(&str, Collective); 5] = [
    ("AllReduce", Collective::AllReduce),
    ("AllGather", Collective::AllGather),
    ("ReduceScatter", Collective::ReduceScatter),
    ("Broadcast", Collective::Broadcast),
    ("Reduce", Collective::Reduce),
];
const LONGEST_KERNEL_NAME: usize = 64;

#[derive(PartialEq)]
pub struct Logged {
    choice: Choice,
    /// From 2.24 on, the size is that of one rank's piece.
    counts_a_piece: bool,
}

impl Logged {
    pub fn among(self, ranks: u32) -> Choice {
        let (sent, received) =
            self.choice.collective.filter(|_| self.counts_a_piece).map_or((1, 1), |it| it.pieces(ranks));
        Choice { bytes: self.choice.bytes.saturating_mul(sent.max(received)), ..self.choice }
    }
}

pub fn parse(message: &str) -> Option<Logged> {
    let (call, how) = message.split_once(" Bytes -> ")?;
    let (function, bytes) = call.rsplit_once(": ").map_or((None, call), |(function, bytes)| (Some(function), bytes));
    let collective = match function.and_then(|function| function.split(' ').next()) {
        Some(name) => Some(FUNCTIONS.iter().find(|(known, _)| *known == name)?.1),
        None => None,
    };
    let mut words = how.split(' ');
    let (algorithm, protocol, counts_a_piece) = match (words.next()?, words.next()?) {
        ("Algo", algorithm) => {
            (spelled(&ALGORITHMS, algorithm)?, spelled(&PROTOCOLS, words.nth(1)?)?, algorithm.parse::<u8>().is_err())
        }
        ("Kernel", name) if name.len() <= LONGEST_KERNEL_NAME => (Choice::SYMMETRIC, name, true),
        _ => return None,
    };
    let choice =
        Choice { collective, bytes: bytes.parse().ok()?, algorithm: algorithm.into(), protocol: protocol.into() };
    Some(Logged { choice, counts_a_piece })
}

fn spelled(names: &[&'static str], word: &str) -> Option<&'static str> {
    let by_name = || names.iter().find(|name| name.eq_ignore_ascii_case(&word.replace('_', "")));
    word.parse().map_or_else(|_| by_name(), |number: usize| names.get(number)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_names_the_choice_in_its_own_way() {
        let gather = Some(Collective::AllGather);
        for (message, collective, bytes, name) in [
            ("4096 Bytes -> Algo 1 proto 0 time 15.1", None, 4096, "Ring/LL"),
            ("AllGather: 4096 Bytes -> Algo 5 proto 2 time 9.0", gather, 4096, "NVLSTree/Simple"),
            (
                "AllGather: 512 Bytes -> Algo NVLS_TREE proto LL128 channel{Lo..Hi}={0..3}",
                gather,
                4096,
                "NVLSTree/LL128",
            ),
            ("AllGather [Symmetric]: 8 Bytes -> Kernel AllGather_LL nchannels 1", gather, 64, "Symmetric/AllGather_LL"),
        ] {
            let choice = parse(message).unwrap().among(8);
            assert_eq!((choice.collective, choice.bytes, choice.to_string()), (collective, bytes, name.into()));
        }
        assert!(parse("AllGather [Copy Engine]: 8 Bytes -> cudaMemcpy").is_none());
    }
}
