//! Finds the wrong blocks of a launch. Like hardware gives the same bits, so there is no tolerance.

use itertools::Itertools;

use crate::sys::cuda::BlockReport;

/// The hash of most of the blocks whose known answers were right. `None` if no hash has such a majority.
pub fn majority(blocks: &[BlockReport]) -> Option<u64> {
    let voters = || blocks.iter().filter(|block| block.mismatches.is_none()).map(|block| block.hash);
    if let Ok(hash) = voters().all_equal_value() {
        return Some(hash);
    }
    voters().counts().into_iter().find(|&(_, votes)| 2 * votes > voters().count()).map(|(hash, _)| hash)
}

pub fn wrong_blocks(blocks: &[BlockReport]) -> Vec<&BlockReport> {
    let majority = majority(blocks);
    blocks.iter().filter(|block| block.mismatches.is_some() || Some(block.hash) != majority).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Corruption;

    /// Each block is its hash, and whether a known answer was wrong.
    fn wrong_sms(blocks: &[(u64, bool)]) -> Vec<u32> {
        let report = |(sm, &(hash, wrong)): (u32, &(u64, bool))| BlockReport {
            sm: Some(sm),
            mismatches: wrong.then(Corruption::default),
            hash,
            cycles: 1,
        };
        wrong_blocks(&(0..).zip(blocks).map(report).collect_vec()).iter().filter_map(|block| block.sm).collect()
    }

    #[test]
    fn the_odd_block_is_wrong_and_so_is_any_that_misses_a_known_answer() {
        assert_eq!(wrong_sms(&[(7, false), (7, false), (7, false)]), [0; 0]);
        assert_eq!(wrong_sms(&[(7, false), (8, false), (7, false)]), [1]);
        assert_eq!(wrong_sms(&[(7, true), (7, true), (7, true)]), [0, 1, 2]);
    }

    #[test]
    fn blocks_that_are_known_to_be_wrong_cannot_outvote_a_right_one() {
        assert_eq!(wrong_sms(&[(8, true), (8, true), (7, false)]), [0, 1]);
    }

    #[test]
    fn without_a_majority_no_block_is_cleared() {
        assert_eq!(wrong_sms(&[(7, false), (8, false)]), [0, 1]);
    }
}
