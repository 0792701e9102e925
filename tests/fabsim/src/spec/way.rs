//! The ways in which NCCL can carry out a call. A fault may be confined to one of them.

use serde::{Deserialize, Serialize};

/// An enum whose names are read in any case, as NCCL reads them.
macro_rules! named {
    ($kind:ident { $($name:ident = $number:literal),* }) => {
        /// The numbers are NCCL's.
        #[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
        #[serde(try_from = "String")]
        #[allow(clippy::upper_case_acronyms)]
        pub enum $kind { $($name = $number),* }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }
        }

        impl TryFrom<String> for $kind {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let known = Self::ALL.iter().find(|known| known.name().eq_ignore_ascii_case(&text.replace('_', "")));
                known.copied().ok_or_else(|| format!("`{text}` is none of {}", stringify!($($name),*)))
            }
        }
    };
}

named!(Algorithm { Tree = 0, Ring = 1, NVLS = 4, NVLSTree = 5, PAT = 6 });
named!(Protocol { LL = 0, LL128 = 1, Simple = 2 });

/// A window is registered too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Buffers {
    Registered,
    Symmetric,
}

/// The part of NCCL's network traffic that is slow.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Only {
    Alltoall,
    Latency,
}

/// How one call is carried out.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Way {
    /// Sends, receives, the kernels for windows and a rank alone have none.
    pub choice: Option<(Algorithm, Protocol)>,
    pub buffers: Option<Buffers>,
    pub from_graph: bool,
}
