use super::{MAX_SNIPPETS, flat_vm};
use crate::model::{Action, Command, Facts, Finding, Part, Role, RuleId, Severity, Sourced, TopologyFile};
use crate::parse::topology::{self, Dialect, Effect, Group, Lint};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::plural;

pub static RULE: Rule = Rule {
    id: RuleId::TopoFile,
    summary: "NCCL will miss, reject or misread the topology file",
    explanation: "NCCL loads the file that NCCL_TOPO_FILE names, or else \
        /var/run/nvidia-topologyd/virtualTopology.xml. Its reader is not an XML parser: a tab, a no-break space or a \
        prolog stops every job with an internal error and no line number, which fails here. A missing file, a misspelt \
        bus id or an unknown link speed gives no error at all, only slower jobs, which warns. So does a VM that shows \
        RDMA adapters but no PCIe switches and has no file, since NCCL will not use GPUDirect RDMA there.",
    next_steps: &["Run `fabcheck topo lint FILE` to see each fault with its line, and add `--fix` to mend them."],
    action: Action::FixConfig,
    checks: &[Check { name: "topo-file", run }],
};

const NO_FILE: &str = "has no topology file";

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(file) = scope.facts.topology_files.last() else { return CheckOutcome::Unlisted };
    // `env` asks only whether the setting in force leads to a file.
    let source = scope.facts.setting(TopologyFile::SETTING).map(|setting| &setting.source);
    let is_named = source.is_some() && source == file.named_by.as_ref();
    if scope.bundle.command == Command::Env && (file.unread.is_none() || !is_named) {
        return CheckOutcome::Unlisted;
    }
    let dialect = Dialect(scope.facts.nccl_version());
    let (found, outcome) = match (&file.text, &file.unread) {
        (None, None) => {
            (Vec::from_iter(flat_vm::finding(scope, NO_FILE)), "none, in a VM that hides the PCIe switches".into())
        }
        (None, Some(why)) => (vec![unread(scope, file, why)], format!("{}: {why}", file.path)),
        (Some(_), _) => match topology::lint(file, dialect) {
            Ok(lint) => {
                let found = flaws(scope.facts, file, &lint).into_iter().chain(as_flat_as_the_vm(scope, file, &lint));
                (found.collect(), outcome(file, &lint, dialect))
            }
            Err(deep) => (vec![unread(scope, file, &deep.to_string())], format!("{}: {deep}", file.path)),
        },
    };
    if found.is_empty() && file.text.is_none() {
        return CheckOutcome::Unlisted;
    }
    let of_the_machine = scope.node.is_live().then(|| scope.cite(&file.origin));
    findings.extend(found.into_iter().map(|finding| finding.about([Part::Config]).citing(of_the_machine.clone())));
    CheckOutcome::Seen(outcome)
}

/// A file that was generated inside such a VM fits it, and tells NCCL nothing.
fn as_flat_as_the_vm(scope: &Scope, file: &TopologyFile, lint: &Lint) -> Option<Finding> {
    let entries = || lint.document.named("pci");
    let fits = entries().filter_map(|pci| pci.bus_id()).any(|id| scope.facts.pci_device(id).is_some());
    let is_flat = entries().all(|pci| lint.document.role(pci) != Role::Switch);
    let applies = scope.node.is_live() && lint.rejection.is_none() && fits && is_flat;
    flat_vm::finding(scope, &format!("{} lists none either", file.path)).filter(|_| applies)
}

fn outcome(file: &TopologyFile, lint: &Lint, dialect: Dialect) -> String {
    let nccl = dialect.0.map_or("NCCL".into(), |version| format!("NCCL {version}"));
    let with_role = |role| lint.document.named("pci").filter(|pci| lint.document.role(pci) == role).count();
    match (&lint.rejection, with_role(Role::Gpu), with_role(Role::Nic)) {
        (Some(rejection), ..) => format!("{nccl} rejects {}: {:.80}", file.path, rejection.words),
        (None, 0, 0) => format!("{nccl} loads {}", file.path),
        (None, gpus, nics) => format!("{nccl} loads {}: {}, {}", file.path, plural(gpus, "GPU"), plural(nics, "NIC")),
    }
}

fn unread(scope: &Scope, file: &Sourced<TopologyFile>, why: &str) -> Finding {
    let named = match &file.named_by {
        Some(source) => format!("{}={} ({source})", TopologyFile::SETTING, file.path),
        None => file.path.clone(),
    };
    let finding = if file.rejected {
        RULE.finding(Severity::Fail, format!("NCCL will reject {named}: {why}"))
    } else {
        RULE.finding(Severity::Warn, format!("{named} gives no topology: {why}"))
            .detail("NCCL goes on without a file that it cannot open, and says so only in its debug log")
            .only_step("Put the file there; in a container, mount it. If none is needed, remove the setting.")
    };
    let in_a_conf = file.named_by.clone().filter(|source| source.contains(':'));
    let finding = finding.citing(in_a_conf);
    match flat_vm::finding(scope, NO_FILE).filter(|_| !file.rejected) {
        Some(flat) => finding.detail(flat.message),
        None => finding,
    }
}

fn flaws(facts: &Facts, file: &TopologyFile, lint: &Lint) -> Vec<Finding> {
    let is_here = |id| facts.pci_device(id).is_some() || facts.gpus.iter().any(|gpu| gpu.bus_id == Some(id));
    let in_use = facts.gpus.is_empty() || lint.document.named("pci").filter_map(|pci| pci.bus_id()).any(is_here);
    let finding = |group: &Group| {
        let (severity, outcome) = match group.flaw.wording().effect {
            Effect::Rejected if lint.rejection.is_some() => (Severity::Fail, "will reject"),
            Effect::Breaks => (if in_use { Severity::Fail } else { Severity::Warn }, "will fail to start with"),
            Effect::Rejected | Effect::Misread => (Severity::Warn, "will misread"),
            Effect::Harmless => (Severity::Info, "can read"),
        };
        let places = if group.count > 1 { format!(" ({} places)", group.count) } else { String::new() };
        let message = format!("NCCL {outcome} {}: it has {}{places}", file.path, group.flaw.wording().what);
        with_lines(RULE.finding(severity, message), file, lint, group)
    };
    lint.flaws.iter().map(finding).collect()
}

fn with_lines(mut finding: Finding, file: &TopologyFile, lint: &Lint, group: &Group) -> Finding {
    for (index, spot) in group.spots.iter().enumerate() {
        let snippet = topology::snippet(&file.path, lint.document.text, &spot.span, &spot.label);
        let repeats = |first: &topology::Spot| index > 0 && first.label == spot.label && first.fix == spot.fix;
        finding = if finding.snippets.len() < MAX_SNIPPETS && !group.spots.first().is_some_and(repeats) {
            finding.showing(snippet.fix(&spot.fix))
        } else {
            finding.citing([snippet.place])
        };
    }
    finding.only_step(if group.mendable >= group.count && !lint.document.elements.is_empty() {
        "`fabcheck topo lint FILE --fix --out FILE` mends this.".into()
    } else {
        format!("Edit the file: {}.", group.flaw.wording().fix)
    })
}
