//! What differs between NCCL's releases in how they read a topology file.

use crate::model::{BusId, NcclVersion};

/// With no version, that of the latest release whose source was read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Dialect(pub Option<NcclVersion>);

impl Dialect {
    pub const MAX_ATTRIBUTES: usize = 16;
    pub const LONGEST_VALUE: usize = 253;
    pub const LONGEST_WORD: usize = 253;
    /// In any release.
    pub const MAX_ELEMENTS_EVER: usize = 1023;

    fn since(self, minor: u32, patch: u32) -> bool {
        self.0.is_none_or(|version| version >= NcclVersion::new(2, minor, patch))
    }

    pub fn takes_single_quotes(self) -> bool {
        self.since(27, 3)
    }

    /// Older releases overrun their buffer instead.
    pub fn checks_value_length(self) -> bool {
        self.since(27, 3)
    }

    pub fn max_elements(self) -> usize {
        if self.since(21, 5) { 255 } else { Self::MAX_ELEMENTS_EVER }
    }

    pub fn max_children(self) -> usize {
        match (self.since(29, 7), self.since(21, 5)) {
            (true, _) => 640,
            (_, true) => 128,
            _ => 32,
        }
    }

    /// The elements that NCCL reads inside `parent`, or at the top of the file. It skips all others.
    pub fn children_of(self, parent: Option<&str>) -> &'static [&'static str] {
        match parent {
            None => &["system"],
            Some("system") => &["cpu"],
            Some("cpu") => &["pci", "nic"],
            Some("pci") if self.since(22, 3) => &["pci", "gpu", "nic", "pcilink"],
            Some("pci") => &["pci", "gpu", "nic"],
            Some("gpu") if self.since(19, 1) => &["nvlink", "c2c"],
            Some("gpu") => &["nvlink"],
            Some("nic") => &["net"],
            Some(_) => &[],
        }
    }

    /// The spellings of `link_speed` that NCCL knows, as prefixes, each with its PCIe generation.
    pub fn speeds(self) -> impl DoubleEndedIterator<Item = (&'static str, u32)> {
        let short = [("2.5 GT/s", 1), ("5 GT/s", 2), ("8 GT/s", 3), ("16 GT/s", 4)];
        let long = [
            ("2.5 GT/s PCIe", 1),
            ("5.0 GT/s PCIe", 2),
            ("8.0 GT/s PCIe", 3),
            ("16.0 GT/s PCIe", 4),
            ("32.0 GT/s PCIe", 5),
            ("64.0 GT/s PCIe", 6),
        ];
        let fifth = self.since(12, 12).then_some(("32 GT/s", 5));
        short.into_iter().chain(fifth).chain(long.into_iter().filter(move |_| self.since(11, 4)))
    }

    pub fn generation_of(self, speed: &str) -> Option<u32> {
        self.speeds().find(|(prefix, _)| speed.starts_with(prefix)).map(|(_, generation)| generation)
    }

    pub fn spell_speed(self, generation: u32) -> Option<&'static str> {
        self.speeds().rfind(|&(_, known)| known == generation).map(|(spelling, _)| spelling)
    }

    /// The bus id under which NCCL looks up an InfiniBand or RoCE adapter. `merge_vfs` is `NCCL_IB_MERGE_VFS`.
    pub fn sought_id(self, nic: BusId, merge_vfs: bool) -> BusId {
        let device = if self.since(24, 3) && !self.since(27, 3) {
            return nic;
        } else if self.since(18, 1) && !merge_vfs || !self.since(11, 4) {
            nic.device
        } else if self.since(18, 3) {
            0
        } else {
            nic.device & 0xf0
        };
        BusId { device, function: 0, ..nic }
    }
}
