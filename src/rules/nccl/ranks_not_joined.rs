use crate::model::{Action, RuleId};
use crate::rules::Rule;

pub static RULE: Rule = Rule {
    id: RuleId::RanksNotJoined,
    summary: "Ranks that were launched together did not meet",
    explanation: "Under `cluster`, a node did not reach rank 0 within `--join-timeout`; the others go on without it. In \
        nccl-tests' output, each process ran a test of its own, which prints OK although nothing crossed the network.",
    next_steps: &["Build nccl-tests with `MPI=1` against the MPI that launches it, or use `fabcheck nccl`."],
    action: Action::FixConfig,
    checks: &[],
};
