//! The versions that a policy orders: `580.65.06`, `580`, `>=580.65` or `>=580.65, <590`.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::model::Values;

/// The longer of two that start alike comes first.
const COMPARISONS: [(&str, &[Ordering]); 10] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("\u{2265}", &[Greater, Equal]),
    ("\u{2264}", &[Less, Equal]),
    ("!=", &[Less, Greater]),
    ("==", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
    ("=", &[Equal]),
    ("", &[Equal]),
];

/// A version's numbers. All are read as hexadecimal, as a VBIOS needs: that keeps the order of decimal ones too.
#[derive(Debug, Clone, PartialEq)]
pub struct Version(Vec<u64>);

impl Version {
    /// As a driver or a library reports it, less any suffix such as `+cuda13.0`.
    pub fn found(text: &str) -> Option<Self> {
        Self::of_numbers(text.trim().trim_start_matches('v').split([' ', '+', '-']).next()?, 16)
    }

    fn of_numbers(text: &str, radix: u32) -> Option<Self> {
        let number =
            |digits: &str| u64::from_str_radix(digits, 16).ok().filter(|_| digits.chars().all(|c| c.is_digit(radix)));
        text.split('.').map(number).collect::<Option<_>>().map(Self)
    }

    /// The first number. In an adapter's firmware it tells the kind of chip.
    pub fn major(&self) -> Option<u64> {
        self.0.first().copied()
    }

    /// Compares only as many numbers as `ordered` has, so that 580.65.06 equals 580.
    fn compare(&self, ordered: &Self) -> Ordering {
        self.0.iter().copied().chain(std::iter::repeat(0)).take(ordered.0.len()).cmp(ordered.0.iter().copied())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    Decimal,
    Hexadecimal,
    /// Decimal, and perhaps with the suffix of its package, as in `2.28.3-1+cuda13.0`.
    Nccl,
}

/// Comparisons that must all hold.
pub struct Requirement(Vec<(&'static [Ordering], Version)>);

impl Requirement {
    pub fn parse(text: &str, notation: Notation) -> Result<Self, String> {
        if text.trim() == Values::ANY {
            return Ok(Self(Vec::new()));
        }
        let example = match notation {
            Notation::Decimal => "580.65.06",
            Notation::Hexadecimal => "96.00.A5.00.1A",
            Notation::Nccl => "2.28.3",
        };
        let all = text.split(',').map(|part| comparison(part.trim(), notation)).collect::<Option<Vec<_>>>();
        let all = all.ok_or_else(|| {
            format!(
                "`{text}` is not a version such as \"{example}\", or one after >=, >, <=, < or !=; \
                 join comparisons with a comma"
            )
        })?;
        if all.len() > 1 && all.iter().all(|(allowed, _)| *allowed == [Equal]) {
            return Err(format!(
                "`{text}` asks for several versions at once; for a choice, write a list: [\"a\", \"b\"]"
            ));
        }
        Ok(Self(all))
    }

    pub fn allows(&self, found: &Version) -> bool {
        self.0.iter().all(|(allowed, ordered)| allowed.contains(&found.compare(ordered)))
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.0.iter().map(|(_, version)| version)
    }
}

fn comparison(text: &str, notation: Notation) -> Option<(&'static [Ordering], Version)> {
    let (allowed, rest) = COMPARISONS.iter().find_map(|&(sign, allowed)| Some((allowed, text.strip_prefix(sign)?)))?;
    let rest = rest.trim_start().to_ascii_lowercase();
    // NVIDIA calls a driver's branch R580.
    let mut numbers = rest.strip_prefix(['v', 'r']).unwrap_or(&rest).trim_end_matches(".*").trim_end_matches(".x");
    if let (Notation::Nccl, Some((release, suffix))) = (notation, numbers.split_once(['+', '-'])) {
        // A range such as 2.27.3-2.28.3 must not pass for its first version.
        let revision = suffix.split("cuda").next()?.trim_end_matches('+');
        numbers = Some(release)
            .filter(|_| release.split('.').count() == 3 && revision.bytes().all(|it| it.is_ascii_digit()))?;
    }
    Some((allowed, Version::of_numbers(numbers, if notation == Notation::Hexadecimal { 16 } else { 10 })?))
}

#[cfg(test)]
mod tests {
    use super::Notation::*;
    use super::*;

    #[test]
    fn only_the_numbers_that_are_ordered_are_compared() {
        for (ordered, notation, allowed, refused) in [
            ("580.65.06", Decimal, "580.65.6", "580.65.07"),
            ("580", Decimal, "580.95.05", "58.0.1"),
            ("R580.x", Decimal, "580.95.05", "590.44.01"),
            ("580.6", Decimal, "580.6.1", "580.65.06"),
            (">=580.65", Decimal, "580.105.08", "570.172.08"),
            (" >= 580.65 ", Decimal, "580.65", "580.9.99"),
            (">580", Decimal, "590.44.01", "580.95.05"),
            ("<=580", Decimal, "580.95.05", "590.44.01"),
            (">=570, <590, !=575", Decimal, "580.65.06", "575.57.08"),
            (">=96.00.9f", Hexadecimal, "96.00.A5.00.1A", "96.00.99.00.01"),
            ("2.28.3-1+cuda13.0", Nccl, "2.28.3+cuda12.9", "2.28.7"),
            ("v2.28", Nccl, "2.28.9", "2.27.7"),
        ] {
            let requirement = Requirement::parse(ordered, notation).unwrap();
            let allows = |found| requirement.allows(&Version::found(found).unwrap());
            assert_eq!((allows(allowed), allows(refused)), (true, false), "{ordered}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["", ">=", "=>580", "~580", "570-580", "580,65", "580.65.", "58a", "latest", ">=570 <590", "5.*.1"]
        {
            assert!(Requirement::parse(text, Decimal).is_err(), "{text}");
        }
        assert!(Requirement::parse("2.27.3-2.28.3", Nccl).is_err());
        assert_eq!(Version::found("N/A"), None);
    }
}
