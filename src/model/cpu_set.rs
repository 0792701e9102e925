//! Sets of CPUs, as lists (`0-23,48-71`) and as masks (`ff,ffff0000,00ffffff`).

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct CpuSet(BTreeSet<u32>);

impl CpuSet {
    /// The size of the C library's `cpu_set_t`, which NCCL uses.
    const MAX: u32 = 1024;

    pub fn from_list(list: &str) -> Option<Self> {
        let mut cpus = BTreeSet::new();
        for (count, range) in (0..).zip(list.split(',')) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            if first > last || last >= Self::MAX || count >= Self::MAX {
                return None;
            }
            cpus.extend(first..=last);
        }
        Some(Self(cpus))
    }

    /// From hex words of 32 bits, highest first.
    pub fn from_mask(mask: &str) -> Option<Self> {
        let mut cpus = BTreeSet::new();
        for (index, word) in (0..).zip(mask.rsplit(',')) {
            let word = u32::from_str_radix(word.trim().trim_start_matches("0x"), 16).ok()?;
            if index >= Self::MAX / 32 {
                return None;
            }
            cpus.extend((0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| index * 32 + bit));
        }
        Some(Self(cpus))
    }

    pub fn mask(&self) -> String {
        let word = |index: u32| self.0.range(index * 32..(index + 1) * 32).map(|cpu| 1 << (cpu % 32)).sum::<u32>();
        (0..=self.0.last().map_or(0, |last| last / 32)).rev().map(|index| format!("{:08x}", word(index))).join(",")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.is_disjoint(&other.0)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.iter().map(|&cpu| (cpu, cpu));
        let runs = runs.coalesce(|run, next| if run.1 + 1 == next.0 { Ok((run.0, next.1)) } else { Err((run, next)) });
        let mut runs =
            runs.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") });
        f.write_str(&runs.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_masks_convert_both_ways() {
        let (list, mask) = ("0-23,31,48-71", "000000ff,ffff0000,80ffffff");
        assert_eq!(CpuSet::from_list(list).unwrap().mask(), mask);
        assert_eq!(CpuSet::from_mask(mask).unwrap().to_string(), list);
        assert_eq!(CpuSet::from_mask("0-15"), None);
        assert_eq!(CpuSet::from_mask("1ffffffff"), None);
        assert_eq!(CpuSet::from_list("0-4000000000"), None);
    }
}
