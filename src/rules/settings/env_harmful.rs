use super::note::{Note, remark};
use super::{env_policy, is_effective, is_verbs};
use crate::model::{Action, FarEnd, Nic, NicKind, NvLink, RuleId, Setting, Severity};
use crate::parse::settings::integer;
use crate::rules::{Rule, Scope};

pub static RULE: Rule = Rule {
    id: RuleId::EnvHarmful,
    summary: "A setting turns off a fast path",
    explanation: "Such settings are often left over from working round a fault. On a machine, one counts only if the \
        hardware has the path that it turns off. One that the policy requires, recommends or allows is never harmful.",
    next_steps: &["Remove each setting, or list it under [settings.allowed] in the policy if the site needs it."],
    action: Action::FixConfig,
    checks: &[],
};

/// Which fast paths there are to lose. With no GPU in sight the job runs elsewhere, and any of them may be there.
struct Paths {
    peer: bool,
    shared_memory: bool,
    nvls: bool,
    multi_node_nvlink: bool,
    verbs: bool,
    plugin: bool,
    rdma: bool,
}

impl Paths {
    fn of(scope: &Scope) -> Self {
        let facts = scope.facts;
        let unknown = scope.gpus.is_empty();
        let several = scope.gpus.len() > 1;
        let links = || facts.gpu_states.iter().flat_map(|state| &state.links);
        let has_port =
            |test: fn(&Nic) -> bool| facts.nics.iter().any(|nic| nic.up != Some(false) && !nic.management && test(nic));
        let needs_plugin = has_port(|nic| matches!(nic.kind, NicKind::Efa | NicKind::Slingshot));
        // With a network named, NCCL does not fall back to TCP.
        let names_network = facts.literal_setting("NCCL_NET").is_some();
        let switched = links().any(|link| link.far_end == FarEnd::Switch);
        let all_linked = links().any(NvLink::is_up) && facts.peer_access.iter().all(|access| access.allowed);
        let fabrics = facts.gpu_states.iter().filter_map(|state| state.fabric.as_ref());
        Self {
            peer: unknown || several && facts.peer_access.iter().any(|access| access.allowed),
            shared_memory: unknown || several && !(all_linked && has_direct_links(scope)),
            nvls: unknown || several && switched && scope.gpus.iter().any(|gpu| gpu.compute_capability >= Some(90)),
            multi_node_nvlink: unknown || fabrics.into_iter().any(|fabric| fabric.cluster_uuid.is_some()),
            verbs: !names_network && (has_port(is_verbs) || unknown && !needs_plugin),
            plugin: needs_plugin,
            rdma: unknown || has_port(|_| true),
        }
    }
}

/// Whether each GPU reaches all the others over NVLink, as bridged pairs do not.
fn has_direct_links(scope: &Scope) -> bool {
    scope.gpus.iter().all(|gpu| {
        let links = || scope.facts.states_of(gpu.id).flat_map(|state| &state.links).filter(|link| link.is_up());
        let mut others = scope.gpus.iter().filter(|other| other.id != gpu.id);
        links().any(|link| link.far_end == FarEnd::Switch)
            || others.all(|other| links().any(|link| link.far_bus_id == other.bus_id))
    })
}

pub fn notes<'a>(scope: &Scope<'a>) -> Vec<Note<'a>> {
    let paths = Paths::of(scope);
    let settings = scope.facts.settings.iter();
    let unasked =
        settings.filter(|setting| is_effective(scope, setting) && !env_policy::asks_for(scope.request, setting));
    let note = |setting| {
        let (severity, harm) = harm(&paths, setting)?;
        remark(severity, harm, "Remove it, or allow it in the policy if the site needs it.")
    };
    unasked.filter_map(|setting| Some(note(setting)?.on_value(setting))).collect()
}

fn harm(paths: &Paths, setting: &Setting) -> Option<(Severity, &'static str)> {
    const NO_PEER: &str = "turns off NVLink and PCIe peer access, so traffic between GPUs goes through the host";
    let value = setting.value.as_str();
    let is_level = |name, digit| value == name || value.starts_with(digit) && !value.starts_with("0x");
    let is = |word| value.eq_ignore_ascii_case(word);
    let (warn, info) = (|harm| Some((Severity::Warn, harm)), |harm| Some((Severity::Info, harm)));
    match (setting.name.as_str(), integer(value)?) {
        ("NCCL_P2P_DISABLE", 1) if paths.peer => warn(NO_PEER),
        ("NCCL_P2P_LEVEL", _) if paths.peer && is_level("LOC", '0') => warn(NO_PEER),
        ("NCCL_SHM_DISABLE", 1) if paths.shared_memory => {
            warn("sends traffic through the network stack wherever GPUs lack peer access")
        }
        ("NCCL_NVLS_ENABLE", 0) if paths.nvls => warn("turns off reduction in the NVSwitches (NVLink SHARP)"),
        ("NCCL_MNNVL_ENABLE", 0) if paths.multi_node_nvlink => warn("turns off NVLink between nodes"),
        ("NCCL_IB_DISABLE", number) if number != 0 && paths.verbs => {
            warn("turns off InfiniBand and RoCE, so nodes talk over TCP")
        }
        ("NCCL_NET", _) if paths.rdma && is("socket") => warn("makes nodes talk over TCP, not RDMA"),
        ("NCCL_NET_PLUGIN", _) if paths.plugin && is("none") => {
            warn("turns off the plugin that these adapters need, so nodes talk over TCP")
        }
        ("NCCL_NET_GDR_LEVEL", _) if paths.rdma && (is_level("LOC", '0') || matches!(value, "NVL" | "NVB")) => {
            warn("turns off GPUDirect RDMA")
        }
        ("NCCL_NET_GDR_LEVEL", _) if paths.rdma && is_level("PIX", '1') => {
            info("is stricter than the default: no GPUDirect RDMA across two PCIe switches")
        }
        ("NCCL_NET_GDR_READ", 0) if paths.rdma => warn("turns off GPUDirect RDMA for sending"),
        ("FI_EFA_USE_DEVICE_RDMA", 0) if paths.rdma && is("0") => warn("turns off RDMA on EFA"),
        ("NCCL_IGNORE_DISABLED_P2P", 1) if paths.peer => {
            warn("hides broken NVLink peer access, so a job runs slowly instead of failing")
        }
        ("NCCL_PROTO", _) if is("LL") || is("^Simple,LL128") || is("^LL128,Simple") => {
            warn("leaves only the protocol for small messages, which at least halves the bandwidth")
        }
        ("NCCL_MAX_NCHANNELS" | "NCCL_MAX_NRINGS" | "NCCL_MAX_CTAS", 1..=2) if paths.peer => {
            warn("leaves too few channels to fill the links")
        }
        ("NCCL_ALGO", _) if paths.nvls && is("ring") => {
            info("rules out NVLink SHARP and trees, which are often faster")
        }
        ("CUDA_LAUNCH_BLOCKING", 1) => warn("makes every kernel launch wait, so nothing overlaps"),
        _ => None,
    }
}
