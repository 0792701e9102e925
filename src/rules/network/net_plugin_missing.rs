use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::NetPluginMissing,
    summary: "NCCL's network plugin is missing",
    explanation: "NCCL reaches EFA and Slingshot only through the libfabric plugin (aws-ofi-nccl). Without it NCCL uses \
        TCP, or stops if NCCL_NET names the plugin's network. A plugin on some nodes only makes jobs hang.",
    next_steps: &[
        "Put the same libnccl-net.so, and libfabric, on LD_LIBRARY_PATH on every node; check NCCL_NET_PLUGIN.",
        "Set NCCL_NET=\"AWS Libfabric\", which turns the fallback into an error.",
    ],
    action: Action::FixConfig,
    checks: &[],
};
