use itertools::Itertools;

use super::are_complete;
use super::keywords::is_among;
use super::note::{self, Note, remark};
use crate::model::{Action, Finding, Part, Policy, Request, RuleId, Setting, Severity, Values};
use crate::parse::settings::names::{self, Form};
use crate::parse::settings::{DeviceList, integer};
use crate::rules::{Check, CheckOutcome, Rule, Scope};
use crate::text::shorten;

pub static RULE: Rule = Rule {
    id: RuleId::EnvPolicy,
    summary: "The site requires another setting",
    explanation: "A required setting that is missing or differs fails, as does a forbidden one, or another network than \
        the required one. A recommended one warns. Values are compared as NCCL reads them.",
    next_steps: &["Change each setting as shown; `fabcheck policy NAME` prints the policy."],
    action: Action::FixConfig,
    checks: &[Check { name: "site-settings", run }],
};

fn run(scope: &Scope, findings: &mut Vec<Finding>) -> CheckOutcome {
    let Some(policy) = scope.request.policy.as_ref() else { return CheckOutcome::Unlisted };
    findings.extend(network_used(scope, policy));
    if !are_complete(scope) {
        return CheckOutcome::Unlisted;
    }
    let in_force = scope.facts.settings.iter().filter(|it| !it.shadowed).into_group_map_by(|it| it.name.as_str());
    let set = |name: &str| in_force.get(name).map_or(&[][..], Vec::as_slice);
    let (demands, site) = (&policy.settings, &policy.name);
    let mut notes: Vec<Note> = Vec::new();
    for (severity, verb, wanted) in
        [(Severity::Fail, "requires", &demands.required), (Severity::Warn, "recommends", &demands.recommended)]
    {
        for (name, values) in wanted {
            let first = values.0.first().map_or("", |first| if first == Values::ANY { "..." } else { first });
            let (asked, fix) = (format!("{site} {verb} {}", describe(values)), format!("Set {name}={first}."));
            if set(name).is_empty() && !default_will_do(name, values) {
                notes.extend(remark(severity, format!("is not set, and {asked}"), &fix).map(|it| it.on_unset(name)));
            }
            let will_do = |setting| matches(values, setting) == Some(true) || selects_alike(scope, values, setting);
            for setting in set(name).iter().filter(|setting| !will_do(setting)) {
                let found = match setting.is_literal() {
                    true => remark(severity, format!("differs: {asked}"), &fix),
                    false => {
                        remark(Severity::Warn, format!("cannot be checked before the job runs, and {asked}"), &fix)
                    }
                };
                notes.extend(found.map(|it| it.on_value(setting)));
            }
        }
    }
    for (name, values) in &demands.forbidden {
        let banned = set(name).iter().filter(|setting| matches(values, setting) == Some(true));
        notes.extend(banned.filter_map(|it| {
            Some(remark(Severity::Fail, format!("is forbidden by {site}"), "Remove it.")?.on_value(it))
        }));
    }
    if let Some(setting) = scope.facts.literal_setting("NCCL_NET")
        && let Some((severity, asked)) = other_network(policy, &setting.value)
    {
        let differs = remark(severity, format!("differs: {asked}"), "Name that network, or unset it.");
        notes.extend(differs.map(|it| it.on_value(setting)));
    }
    findings.extend(note::findings(scope, &RULE, notes));
    let (required, recommended, forbidden) =
        (demands.required.len(), demands.recommended.len(), demands.forbidden.len());
    CheckOutcome::Seen(format!("{site}: {required} required, {recommended} recommended, {forbidden} forbidden"))
}

/// Whether the policy requires, recommends or allows this very value.
pub fn asks_for(request: &Request, setting: &Setting) -> bool {
    let Some(Policy { settings, network, .. }) = &request.policy else { return false };
    let names_network = |wanted: &String| setting.name == "NCCL_NET" && is_same_network(wanted, &setting.value);
    let tables = [&settings.required, &settings.recommended, &settings.allowed];
    tables.iter().filter_map(|table| table.get(&setting.name)).any(|values| matches(values, setting) == Some(true))
        || network.required.iter().chain(&network.recommended).any(names_network)
}

/// `None` if the value is not known yet.
fn matches(values: &Values, setting: &Setting) -> Option<bool> {
    if values.0.iter().any(|value| value == Values::ANY) {
        return Some(true);
    }
    setting.is_literal().then(|| values.0.iter().any(|wanted| means_the_same(&setting.name, wanted, &setting.value)))
}

fn means_the_same(name: &str, wanted: &str, value: &str) -> bool {
    let entries = |list: &'_ str| list.split(',').map(str::to_owned).sorted().collect_vec();
    match name {
        "NCCL_NET" => is_same_network(wanted, value),
        "NCCL_ALGO" | "NCCL_PROTO" | "NCCL_DEBUG" => wanted.eq_ignore_ascii_case(value),
        "NCCL_IB_HCA" | "NCCL_SOCKET_IFNAME" if !wanted.contains(['^', '=']) => entries(wanted) == entries(value),
        _ if names::variable(name).is_some_and(|variable| variable.form == Form::Integer) => {
            integer(wanted) == integer(value)
        }
        _ => wanted == value,
    }
}

/// Whether a list that is spelt otherwise picks the very devices on this machine that a wanted one does.
fn selects_alike(scope: &Scope, values: &Values, setting: &Setting) -> bool {
    let facts = scope.facts;
    let devices = match setting.name.as_str() {
        "NCCL_IB_HCA" => facts.nics.iter().map(|nic| (nic.name.as_str(), Some(nic.port))).collect_vec(),
        "NCCL_SOCKET_IFNAME" => facts.interfaces.iter().map(|interface| (interface.name.as_str(), None)).collect(),
        _ => return false,
    };
    let selected = |value: &str| {
        let list = DeviceList::hcas(value);
        devices.iter().filter(|(name, port)| list.selects(name, *port)).collect_vec()
    };
    let own = selected(&setting.value);
    setting.is_literal() && !own.is_empty() && values.0.iter().any(|wanted| selected(wanted) == own)
}

fn default_will_do(name: &str, values: &Values) -> bool {
    let default = names::variable(name).and_then(|variable| variable.default);
    default.is_some_and(|default| values.0.contains(&default.to_string()))
}

fn describe(values: &Values) -> String {
    let show = |value: &String| if value == Values::ANY { "a value".into() } else { shorten(value) };
    values.0.iter().take(8).map(show).join(" or ")
}

/// Plugins for one network go by several names.
fn is_same_network(a: &str, b: &str) -> bool {
    let is_verbs = |name: &str| name.eq_ignore_ascii_case("IB") || name.to_lowercase().starts_with("ibext");
    let is_libfabric = |name| is_among(&["AWS Libfabric", "Libfabric", "OFI"], name);
    a.eq_ignore_ascii_case(b) || is_verbs(a) && is_verbs(b) || is_libfabric(a) && is_libfabric(b)
}

fn other_network(policy: &Policy, used: &str) -> Option<(Severity, String)> {
    let demands = [
        (Severity::Fail, "requires", &policy.network.required),
        (Severity::Warn, "recommends", &policy.network.recommended),
    ];
    demands.into_iter().find_map(|(severity, verb, wanted)| {
        let wanted = wanted.as_ref().filter(|wanted| !is_same_network(wanted, used))?;
        Some((severity, format!("{} {verb} {wanted}", policy.name)))
    })
}

/// NCCL picks its network on one node too, which shows what a larger job would get.
fn network_used(scope: &Scope, policy: &Policy) -> Option<Finding> {
    scope.facts.transports.iter().find_map(|transport| {
        let used = transport.network.as_ref()?;
        let (severity, asked) = other_network(policy, used)?;
        let on_one_node = scope.bundle.nodes.len() == 1 && transport.nodes.is_none_or(|nodes| nodes == 1);
        let severity = if severity == Severity::Warn && on_one_node { Severity::Info } else { severity };
        let finding =
            RULE.finding(severity, format!("NCCL chose the network {used}, and {asked}")).about([Part::Config]);
        let step = "Install that network's libraries or plugin, and name it in NCCL_NET so that NCCL cannot fall back.";
        Some(finding.only_step(step).citing([scope.cite(&transport.origin)]))
    })
}
