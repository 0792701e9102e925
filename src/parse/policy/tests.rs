use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const CHECKS: &[&str] = &["memlock"];

/// The starter with its examples switched on.
fn full() -> String {
    source(Path::new(NONE)).unwrap().lines().filter_map(|line| line.strip_prefix("#: ")).join("\n")
}

#[test]
fn built_in_policies_load_and_survive_a_bundle() {
    for text in BUILT_IN.iter().map(|(_, text)| text.to_string()).chain([full()]) {
        let policy = parse("p", &text, CHECKS).unwrap();
        assert_eq!(serde_json::from_value::<Policy>(serde_json::json!(policy)).unwrap(), policy);
    }
    assert_eq!(parse("p", &full(), CHECKS).unwrap().waivers.len(), 1);
}

#[test]
fn mistakes_are_refused_with_their_line() {
    let waiver = "[[waivers]]\nrule = 'gpu-xid'\nreason = 'r'\nexpires = 2027-01-01\n";
    for (text, message) in [
        ("\ngpuz = 8", "p:2: unknown key `gpuz`"),
        ("gpus = 8", "p:1: `gpus` is a table"),
        ("[gpus]\ncount = -1", "p:2: invalid value"),
        ("[floors.nvlink]\ngbps = 1", "p:1: unknown key `nvlink`"),
        ("[floors.peer]\nshare = 80", "p:2: a share must be"),
        ("[floors.peer]\ngbps = nan", "p:2: a floor must be"),
        ("[floors.collective]", "p:1: a floor needs"),
        ("[floors.collective]\ngbps = 1\n[floors.collective.alltoall]", "p:3: a floor needs"),
        ("[floors.collective.all_reduce]\n\ngbps = 'fast'", "p:3: invalid type"),
        ("[floors.net.all_gather]\n\nshare = 80", "p:3: a share must be"),
        ("[floors.collective.AllReduce]\ngbps = 1", "p:1: unknown key `AllReduce` (did you mean `all_reduce`?)"),
        ("[floors.peer.all_reduce]\ngbps = 1", "p:1: unknown key `all_reduce`; the keys here are gbps, share"),
        ("[inventory]\ndriver = 580.10", "p:2: write this number in quotes"),
        ("[inventory]\ndriver = [\n'580',\n'=>570']", "p:4: `=>570` is not a version"),
        ("[inventory]\nnccl = '2.27, 2.28'", "p:2: `2.27, 2.28` asks for several versions"),
        ("[inventory]\ngpu_model = ' '", "p:2: expected a model"),
        ("[inventory]\necc = 'maybe'", "p:2: expected true or false"),
        ("[severity]\nslow = 'warn'", "p:2: there is no rule `slow`"),
        ("[checks]\nrequired = [\n'nope']", "p:3: there is no check `nope`"),
        ("[settings.required]\nNCCL_IB_DISABLE = true", "p:2: expected a string"),
        ("[settings.required]\nPATH = '/'", "p:2: fabcheck does not record PATH"),
        ("[settings.required]\nNCCL_X_TOKEN = 'a'", "p:2: NCCL_X_TOKEN looks like a secret"),
        ("[settings.forbidden]\nNCCL_P2P_DISABLED = 1", "did you mean NCCL_P2P_DISABLE?"),
        ("[[waivers]]\nrule = 'gpu-xid'\nreason = 'r'", "missing field `expires`"),
        (&format!("{waiver}{waiver}subject = 'gpu3'"), "p:9: expected a part"),
        (&format!("{waiver}until = 1"), "p:5: unknown key `until`"),
        (&waiver.replace("2027-01-01", "'01/02/2027'"), "p:4: expected a date"),
    ] {
        let error = parse("p", text, CHECKS).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_policy_loads_or_names_a_line(start in 0..900usize, length in 0..30usize, patch in "[\\[\\]\"=.\na0é]{0,3}") {
        let mut text = full();
        text.replace_range(start.min(text.len())..(start + length).min(text.len()), &patch);
        if let Err(error) = parse("p", &text, CHECKS) {
            let line = error.to_string().split(':').nth(1).unwrap().parse::<usize>().unwrap();
            prop_assert!((1..=text.split('\n').count()).contains(&line));
        }
    }
}
