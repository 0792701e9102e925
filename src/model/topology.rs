//! An NCCL topology file, kept so that it can be judged again.

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TopologyFile {
    pub path: String,
    /// The source of the `NCCL_TOPO_FILE` setting that names it.
    pub named_by: Option<String>,
    /// `None` if there is no file, or it was not kept.
    pub text: Option<String>,
    /// The encoding that the file's byte order mark names, if it has one.
    pub byte_order_mark: Option<String>,
    /// Why there is no text. `None` if no file is named and the default one does not exist.
    pub unread: Option<String>,
    /// The text was not kept, and NCCL cannot load it.
    pub rejected: bool,
}

impl TopologyFile {
    pub const SETTING: &str = "NCCL_TOPO_FILE";
    pub const DEFAULT_PATH: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";
}
