//! Real child processes that misbehave, played by the shell. The supervisor's socket is their standard input.

use std::path::Path;

use super::*;
use crate::model::{Attempt, Limits, Outcome};

const ANNOUNCE: &str = r#"echo '{"Call":{"name":"cuStuck","phase":"traffic","gpus":[3]}}' >&0"#;

fn attempt(script: &str, limits: Limits, interrupted: bool) -> Attempt {
    let program = Program { path: "/bin/sh".into(), args: vec!["-c".into(), script.into()] };
    let mut supervisor = Supervisor::new(
        program,
        &Request { limits, ..Request::default() },
        Instant::now(),
        Arc::new(interrupted.into()),
    );
    let mut node = Node::default();
    supervisor.run_round(
        vec![Task::new(Purpose::Measure, Job::Enumerate)],
        &mut node,
        &mut Alone::default(),
        &mut |_| {},
    );
    supervisor.finish(&mut node);
    let attempt = node.attempts.remove(0);
    assert!(!Path::new(&format!("/proc/{}", attempt.workers[0].pid.unwrap())).exists(), "the worker is still there");
    attempt
}

fn impatient(script: &str) -> Attempt {
    attempt(script, Limits { stall_s: 0.3, ..Limits::default() }, false)
}

#[track_caller]
fn assert_hung(attempt: &Attempt) {
    assert!(matches!(&attempt.outcome, Outcome::Hung { call, .. } if call.name == "cuStuck"), "{:?}", attempt.outcome);
}

#[test]
fn a_worker_that_finishes_is_let_go() {
    assert_eq!(impatient(r#"echo '"Finished"' >&0; cat >/dev/null"#).outcome, Outcome::Finished);
}

#[test]
fn a_hang_names_its_call_even_if_the_worker_ignores_sigterm() {
    assert_hung(&impatient(&format!("trap '' TERM INT HUP; {ANNOUNCE}; sleep 1000")));
}

#[test]
fn a_stopped_worker_is_a_hang_and_is_marked() {
    let attempt = impatient(&format!("{ANNOUNCE}; kill -STOP $$"));
    assert_hung(&attempt);
    assert!(attempt.workers[0].stopped);
}

#[test]
fn output_is_not_progress_and_a_flood_is_cut() {
    let attempt = impatient(&format!("{ANNOUNCE}; exec yes still working on it >&2"));
    assert_hung(&attempt);
    assert!(attempt.logs[0].text.len() < 10_000 && attempt.logs[0].omitted_lines > 0);
}

#[test]
fn a_predicted_slow_step_gets_longer_than_the_stall_limit() {
    let script =
        r#"echo '{"Call":{"name":"big","phase":"traffic","predicted_s":30}}' >&0; sleep 1; echo '"Finished"' >&0"#;
    assert_eq!(impatient(script).outcome, Outcome::Finished);
}

#[test]
fn a_crash_keeps_the_call_the_signal_and_the_last_words() {
    let attempt = attempt(&format!("{ANNOUNCE}; echo goodbye >&2; kill -SEGV $$"), Limits::default(), false);
    assert!(
        matches!(&attempt.outcome, Outcome::Crashed { call, how } if call.name == "cuStuck" && how.contains("SIGSEGV"))
    );
    assert_eq!(attempt.logs[0].text, "goodbye");
}

#[test]
fn an_exit_without_a_result_and_nonsense_are_crashes() {
    for script in ["exit 0", "echo nonsense >&0; sleep 1000"] {
        assert!(matches!(impatient(script).outcome, Outcome::Crashed { .. }), "{script}");
    }
}

#[test]
fn a_limit_of_the_process_is_no_crash() {
    for script in ["exit 75", "ulimit -c 0; kill -XCPU $$"] {
        assert!(matches!(attempt(script, Limits::default(), false).outcome, Outcome::NotStarted { .. }), "{script}");
    }
}

#[test]
fn the_timeout_ends_a_worker_that_keeps_making_progress() {
    let limits = Limits { timeout_s: 0.5, ..Limits::default() };
    assert!(matches!(
        attempt(&format!("while :; do {ANNOUNCE}; done"), limits, false).outcome,
        Outcome::CutShort { .. }
    ));
}

#[test]
fn an_interrupt_ends_the_workers() {
    assert!(matches!(attempt("sleep 1000", Limits::default(), true).outcome, Outcome::CutShort { .. }));
}
