//! Every pair once, in as few rounds of disjoint pairs as there can be.

/// Gives n - 1 rounds for an even number n of players, and n rounds for an odd one.
pub fn rounds<T: Copy + Ord>(players: &[T]) -> Vec<Vec<(T, T)>> {
    let places = players.len().next_multiple_of(2);
    let round = |turn: usize| {
        // The last place stays put while the others turn.
        let player = |place: usize| {
            players.get(if place == places - 1 { place } else { (place + turn) % (places - 1) }).copied()
        };
        let pairs = (0..places / 2).filter_map(|place| player(place).zip(player(places - 1 - place)));
        pairs.map(|(a, b)| (a.min(b), a.max(b))).collect()
    };
    if players.len() < 2 { Vec::new() } else { (0..places - 1).map(round).collect() }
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
