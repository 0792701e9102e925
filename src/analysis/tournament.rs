//! Every pair once, in as few rounds of disjoint pairs as there can be.

/// n - 1 rounds for an even n, and n for an odd one.
pub fn rounds<T: Copy + Ord>(players: &[T]) -> Vec<Vec<(T, T)>> {
    let seats = players.len().next_multiple_of(2);
    let round = |turn: usize| {
        // The last seat stays put while the others turn.
        let player =
            |seat: usize| players.get(if seat == seats - 1 { seat } else { (seat + turn) % (seats - 1) }).copied();
        (0..seats / 2)
            .filter_map(|seat| player(seat).zip(player(seats - 1 - seat)))
            .map(|(a, b)| (a.min(b), a.max(b)))
            .collect()
    };
    if players.len() < 2 { Vec::new() } else { (0..seats - 1).map(round).collect() }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn every_pair_meets_once_and_nobody_plays_twice_in_a_round() {
        for count in 2..=17usize {
            let rounds = rounds(&(0..count).collect_vec());
            assert_eq!(rounds.len(), count.next_multiple_of(2) - 1);
            assert_eq!(rounds.concat().into_iter().unique().count(), count * (count - 1) / 2);
            assert!(rounds.iter().all(|round| round.iter().flat_map(|&(a, b)| [a, b]).all_unique()));
        }
    }
}
