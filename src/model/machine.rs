//! The server and its software.

use super::*;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct System {
    pub vendor: Option<String>,
    pub product: Option<String>,
    pub bios: Option<String>,
    /// The number on the server's label. Only root may read this and the next two.
    pub serial: Option<String>,
    pub chassis_serial: Option<String>,
    /// Of the main board.
    pub board_serial: Option<String>,
    pub cpu: Option<String>,
    pub cpu_vendor: Option<String>,
    pub arch: Option<String>,
    pub os: Option<String>,
    pub kernel: Option<String>,
    pub kernel_command_line: Option<String>,
    pub virtual_machine: Option<bool>,
    pub uptime_s: Option<f64>,
    /// The kernel makes a new one at each boot.
    pub boot_id: Option<String>,
    pub numa_nodes: Vec<NumaNode>,
    /// How many CPUs this process may use, by its affinity and its container's quota.
    pub cpus_allowed: Option<u32>,
}

impl System {
    /// The `source` of serial numbers that were not read, and the usual reason.
    pub const SERIALS: &str = "server-serials";
    pub const NEEDS_ROOT: &str = "reading it needs root";

    pub fn identity(&self) -> Option<Identity> {
        let serial = [&self.serial, &self.chassis_serial, &self.board_serial].into_iter().flatten().next()?;
        Some(Identity { serial: Some(serial.clone()), ..Identity::default() })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NumaNode {
    pub id: u32,
    /// As sysfs lists them: `0-23,48-71`.
    pub cpus: String,
}

/// What else used the CPUs while one attempt's copies ran.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostLoad {
    pub cpus: u32,
    /// How many of them other processes kept busy, on average.
    pub busy_cpus: f64,
    /// The share of their time that a hypervisor gave to other guests.
    pub steal: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Driver {
    /// The loaded kernel module's version.
    pub version: Option<String>,
    /// Why NVML could not be used, if it could not.
    pub nvml_error: Option<VendorError>,
    /// How many IMEX channels this process can see.
    pub imex_channels: Option<u32>,
}

/// A vendor library that a worker loaded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Library {
    /// [`Library::CUDA`], [`Library::NVML`] or [`Library::NCCL`].
    pub name: String,
    pub path: Option<String>,
    pub version: Option<String>,
    /// How it was found, where there is a choice.
    pub found_by: Option<String>,
}

impl Library {
    pub const CUDA: &str = "libcuda";
    pub const NVML: &str = "libnvidia-ml";
    pub const NCCL: &str = "libnccl";
    pub const CUBLAS: &str = "libcublasLt";
    pub const VERBS: &str = "libibverbs";
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Api {
    Nvml,
    Cuda,
    Nccl,
    Verbs,
    Cublas,
    #[default]
    #[serde(other)]
    Other,
}

/// A vendor call that failed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VendorError {
    pub api: Api,
    pub call: String,
    /// The vendor's result code. `None` if the library or the symbol is missing.
    pub code: Option<i32>,
    pub message: String,
    /// NCCL's last warning, which the message quotes. The worker hands it to the supervisor, and it is not stored.
    #[serde(skip)]
    pub last_warning: Option<String>,
}

impl VendorError {
    /// The `call` of a library that could not be loaded.
    pub const LOAD: &str = "dlopen";
    /// The `call` of a GPU that was left alone, since NVML had hung on it.
    pub const SKIPPED: &str = "NVML";

    /// Memory or the GPU was taken, which is no fault of the machine.
    pub fn is_shortage(&self) -> bool {
        const OUT_OF_MEMORY: i32 = 2;
        const DEVICE_UNAVAILABLE: i32 = 46;
        match self.api {
            Api::Cuda => matches!(self.code, Some(OUT_OF_MEMORY | DEVICE_UNAVAILABLE)),
            _ => self.message.contains("out of memory"),
        }
    }

    /// The driver cannot compile PTX here: its compiler library is missing, or turned off.
    pub fn lacks_jit(&self) -> bool {
        const JIT_COMPILER_NOT_FOUND: i32 = 221;
        const JIT_COMPILATION_DISABLED: i32 = 223;
        self.api == Api::Cuda && matches!(self.code, Some(JIT_COMPILER_NOT_FOUND | JIT_COMPILATION_DISABLED))
    }

    /// CUDA waits for the NVSwitches to be set up.
    pub fn is_not_ready(&self) -> bool {
        self.api == Api::Cuda && self.code == Some(802)
    }

    /// NCCL reports only that another rank has gone.
    pub fn is_remote(&self) -> bool {
        self.api == Api::Nccl && self.code == Some(6)
    }
    pub const NVML_NO_PERMISSION: i32 = 4;
}

impl std::fmt::Display for VendorError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.code {
            Some(code) => write!(f, "{} returned {code} ({})", self.call, self.message),
            None => write!(f, "{}: {}", self.call, self.message),
        }
    }
}

impl std::error::Error for VendorError {}
