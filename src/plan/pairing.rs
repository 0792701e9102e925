//! Chooses the next round of pairs among nodes or ports, so that a bad one is told from its partners.

use crate::analysis::PairResults;

/// Without a good one to test against, a suspect meets this many others, and is then left undecided.
const MAX_BLIND_PARTNERS: usize = 3;

/// Pairs the untested with each other and each suspect with a good one. None is in two pairs.
pub fn pair_up(results: &PairResults<usize>, members: &[usize]) -> Vec<[usize; 2]> {
    let (mut good, open): (Vec<usize>, Vec<usize>) = members.iter().partition(|it| results.good.contains(it));
    let (untested, mut suspects): (Vec<usize>, Vec<usize>) =
        open.into_iter().filter(|&it| !results.convicts(it)).partition(|&it| results.failures(it).is_empty());
    let (fresh, odd) = untested.as_chunks::<2>();
    let mut pairs: Vec<[usize; 2]> = fresh.into();
    suspects.splice(..0, odd.iter().copied());
    let has_met = |a: usize, b: usize| results.failures(a).iter().any(|&(_, partner)| partner == b);
    let blind = good.is_empty();
    for &suspect in suspects.iter().take(good.len()) {
        let partner = good.iter().position(|&other| !has_met(suspect, other)).unwrap_or(0);
        pairs.push([suspect, good.remove(partner)]);
    }
    while blind && !suspects.is_empty() {
        let suspect = suspects.remove(0);
        let tries = results.failures(suspect).len();
        let stranger = suspects.iter().position(|&other| !has_met(suspect, other));
        let again = (members.len() == 2 && tries < 2 && !suspects.is_empty()).then_some(0);
        if let Some(partner) = stranger.filter(|_| tries < MAX_BLIND_PARTNERS).or(again) {
            pairs.push([suspect, suspects.remove(partner)]);
        }
    }
    pairs
}
