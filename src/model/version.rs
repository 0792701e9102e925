//! NCCL's release numbers.

use std::fmt;
use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NcclVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}
super::stored_as_string!(NcclVersion);

impl NcclVersion {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// As `ncclGetVersion` gives it: 22803.
    pub fn code(self) -> u64 {
        u64::from(self.major) * 10_000 + u64::from(self.minor) * 100 + u64::from(self.patch)
    }
}

impl fmt::Display for NcclVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl FromStr for NcclVersion {
    type Err = String;

    /// Also `v2.28.3-1` and `2.28.3+cuda13.0`.
    fn from_str(text: &str) -> Result<Self, String> {
        let release = text.trim().trim_start_matches(['v', 'V']).split(['+', '-']).next().unwrap_or_default();
        match release.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self::new(major, minor, patch)),
            _ => Err(format!("{text:?} is not an NCCL version such as 2.28.3")),
        }
    }
}

impl super::Facts {
    /// The version as libnccl or a log wrote it.
    pub fn nccl_version_text(&self) -> Option<&str> {
        self.library(super::Library::NCCL)?.version.as_deref()
    }

    pub fn nccl_version(&self) -> Option<NcclVersion> {
        self.nccl_version_text()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_nccl_and_its_packages_write_them() {
        for text in ["2.28.3", "2.28.3+cuda13.0", "v2.28.3-1"] {
            assert_eq!(text.parse(), Ok(NcclVersion::new(2, 28, 3)));
        }
        assert!("2.9.6".parse::<NcclVersion>().unwrap() < "2.10.3".parse().unwrap());
        assert!("22803".parse::<NcclVersion>().is_err());
    }
}
