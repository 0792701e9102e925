//! Any bytes are refused, or give a policy that can be applied and that survives a bundle.

#![no_main]

use fabcheck::model::{Command, Bundle, Node, Request};
use fabcheck::parse::{input, policy};
use fabcheck::report::{self, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(policy) = policy::parse("in.toml", &input::decode(bytes), &fabcheck::rules::check_names()) else { return };
    let request = Request { policy: Some(policy), ..Request::default() };
    let mut bundle = Bundle::new(Command::Env, "host".into(), Default::default(), request);
    bundle.nodes.push(Node::default());
    fabcheck::rules::judge(&mut bundle);
    report::render(&bundle, Format::Text, None);
    let stored: Bundle = serde_json::from_str(&report::render(&bundle, Format::Json, None)).unwrap();
    assert_eq!(stored.request.policy.map(|it| it.waivers), bundle.request.policy.map(|it| it.waivers));
});
