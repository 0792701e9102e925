//! An incident as a finding: what failed, what the reruns showed, and how to see it again.

use itertools::Itertools;

use super::{Rule, Scope, nccl, worker_failure};
use crate::analysis::{Incident, Speed, Symptom};
use crate::model::{
    Action, Attempt, Choice, CollectiveJob, DataType, Finding, NcclPath, Origin, Outcome, Part, Reduction, Severity,
    Sweep,
};
use crate::text::{gpu_list, shell_quoted};

/// Makes a finding of `what` happened, and adds where, what the reruns showed, and how to see it again.
pub fn finding(incident: &Incident, scope: &Scope, rule: &Rule, severity: Severity, what: &str) -> Finding {
    let cures =
        incident.settings.iter().filter(|&&(_, passed)| passed).map(|(job, _)| job.describe_settings()).collect_vec();
    let needs_nvls =
        incident.settings.iter().any(|&(job, passed)| passed && job.settings.contains_key("NCCL_NVLS_ENABLE"));
    let is_nvls = (needs_nvls || incident.job.path == Some(NcclPath::Nvls)) && incident.symptom != Symptom::Wrong;
    let rule = if is_nvls { &nccl::nvls_failure::RULE } else { rule };
    let culprits = incident.culprits();
    let avoided = (!cures.is_empty()).then(|| format!("; {} avoids it", cures.join(" or ")));
    let how = [Some(incident.job.layout.to_string()), incident.choice().map(Choice::to_string)];
    let with = incident.job.path.map(|path| format!(", only with {path}")).unwrap_or_default();
    let place = format!("{} ({}){with}", gpu_list(&incident.job.gpus), how.iter().flatten().join(", "));
    let message = format!("{what} on {place}{}{}", conclusion(incident, &culprits), avoided.unwrap_or_default());
    let attempts = std::iter::once(incident.index).chain(incident.reruns().map(|(index, _)| index));
    let evidence = attempts.map(|index| scope.cite(&Origin::Attempt(index)));
    let mut finding = rule.finding(severity, message).about(culprits).citing(evidence);
    if matches!(incident.symptom, Symptom::Hang | Symptom::Crash) {
        finding = worker_failure::with_brief(finding, &incident.attempt.outcome);
    }
    finding.details = attempt_lines(incident);
    let is_everywhere = incident.search().fails_everywhere();
    let finding = match incident.job.path {
        Some(path) if is_everywhere && !path.uses_switches() && !incident.search().by_omission => {
            in_software(finding, &path.to_string())
        }
        // Jobs take this path unasked, and a set that lacks one GPU may still hold another bad one.
        _ if is_everywhere && incident.telling_choice().is_some_and(Choice::is_ll128) => finding
            .detail("the other protocols work over the same links, which points to software, or to more than one GPU")
            .first_step("Set NCCL_PROTO=^LL128 until another release of NCCL or of the driver passes."),
        _ => finding,
    };
    finding.first_step(format!("Reproduce it with: {}", command(incident)))
}

/// For a failure that follows a path through NCCL to every GPU or node.
pub fn in_software(finding: Finding, path: &str) -> Finding {
    Finding { subjects: vec![Part::Config], ..finding }
        .action(Action::FixConfig)
        .detail("other paths work over the same links and this one fails everywhere, which points to software")
        .only_step(format!("Try another release of NCCL or of the driver, and keep jobs off {path} until one passes."))
}

fn conclusion(incident: &Incident, culprits: &[Part]) -> String {
    let search = incident.search();
    let (rest, smallest) = (search.rest(), search.smallest_failing().len());
    let name = |part: &Part| gpu_list(&part.gpus().iter().filter_map(|gpu| gpu.index()).collect_vec());
    let named = culprits.iter().map(name).join(" or ");
    let others = if rest.len() > 1 && incident.passed_together(&rest) {
        format!(", and {} pass together", gpu_list(&rest))
    } else {
        String::new()
    };
    match culprits {
        _ if incident.subsets.is_empty() && incident.job.gpus.len() == 2 && !incident.job.shares_gpus() => {
            "; two GPUs cannot be told apart from each other or from their link".into()
        }
        _ if incident.subsets.is_empty() => String::new(),
        _ if !search.is_decided() => {
            format!("; the search for the cause stopped early, with {smallest} GPUs as the smallest failing set")
        }
        [] if !search.seen_to_fail => others,
        [] if incident.subsets.iter().any(|it| !it.passed) => "; it came back in only some of the reruns".into(),
        [] => "; it did not come back in reruns".into(),
        [Part::Fabric] if search.by_omission => "; it fails whichever GPU is left out".into(),
        [.., Part::Fabric] if smallest == 2 => "; every pair that was tried fails too".into(),
        [.., Part::Fabric] => {
            format!("; every pair passes, and {} fail together", gpu_list(search.smallest_failing()))
        }
        _ => format!("; every failing set holds {named}{others}"),
    }
}

/// One line for each round of reruns, then one for each other layout.
fn attempt_lines(incident: &Incident) -> Vec<String> {
    let speed = Speed::new(incident.request, incident.node);
    let result = |index: usize, attempt: &Attempt| match (&attempt.outcome, incident.symptoms_of(&speed, index).first())
    {
        (Outcome::Hung { .. }, _) => "hung",
        (Outcome::Crashed { .. }, _) => "crashed",
        (Outcome::CutShort { .. }, _) => "cut short",
        (_, Some(Symptom::Wrong)) => "wrong",
        (_, Some(Symptom::Slow)) => "slow",
        (Outcome::Finished, _) => "passed",
        _ => "failed",
    };
    let rerun = |(index, attempt): (usize, &Attempt)| {
        let settings = attempt.job.collective().map(CollectiveJob::describe_settings).filter(|text| !text.is_empty());
        let with = settings.map(|text| format!(" with {text}")).unwrap_or_default();
        format!("{}{with} {}", attempt.job.gpus().iter().join(","), result(index, attempt))
    };
    let rounds = incident.reruns().chunk_by(|(_, attempt)| attempt.round);
    let mut lines =
        rounds.into_iter().map(|(_, round)| format!("rerun: {}", round.map(rerun).join("; "))).collect_vec();
    for (index, attempt) in
        incident.node.attempts.iter().enumerate().filter(|(_, attempt)| attempt.purpose == incident.attempt.purpose)
    {
        if let Some(other) =
            attempt.job.collective().filter(|other| other.span.is_none() && other.layout != incident.job.layout)
        {
            lines.push(format!("as {}: {}", other.layout, rerun((index, attempt))));
        }
    }
    lines
}

fn command(incident: &Incident) -> String {
    let shrunk = incident.dead.is_empty() && incident.subsets.iter().any(|subset| !subset.passed);
    let job =
        incident.job_on(if shrunk { incident.search().smallest_failing().into() } else { incident.job.gpus.clone() });
    let algorithm = job.path.filter(|path| path.algorithm().is_some()).map(|path| path.to_string());
    let mut words = algorithm.into_iter().chain(["fabcheck nccl".into()]).collect_vec();
    for Sweep { operation, sizes_bytes, checks, .. } in &job.sweeps {
        words.push(format!("{} -b {1} -e {1}", operation.collective, sizes_bytes[0]));
        words.extend((*checks > 1).then(|| format!("-c {checks}")));
        words.extend((operation.data_type != DataType::Float).then(|| format!("-d {}", operation.data_type)));
        let is_default = matches!(operation.reduction, Reduction::Sum | Reduction::None);
        words.extend((!is_default).then(|| format!("-o {}", operation.reduction)));
        words.extend(operation.root.filter(|&root| root > 0).map(|root| format!("-r {root}")));
    }
    words.extend(job.method.flags());
    words.push(format!("--gpus {} --layout {}", job.gpus.iter().unique().join(","), job.layout));
    words.extend(incident.request.ranks_per_gpu.map(|ranks| format!("--ranks-per-gpu {ranks}")));
    words.extend(incident.request.nccl_lib.iter().map(|path| format!("--nccl-lib {}", shell_quoted(path))));
    words.join(" ")
}
