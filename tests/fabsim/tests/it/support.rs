//! Runs part of a test inside fabsim, by starting this same test again there.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

/// Where it is set, a test runs only its program, on whatever libraries the loader finds.
pub const ARGUMENT: &str = "FABSIM_TEST_ARGUMENT";
pub const FABSIM: &str = env!("CARGO_BIN_EXE_fabsim");
const RESULT: &str = "result: ";

pub struct Program {
    pub test: String,
    pub folder: TempDir,
}

/// `body` gets the argument of `run`, and what it returns reaches the test as JSON.
pub fn program<T: serde::Serialize>(body: impl FnOnce(&str) -> T) -> Program {
    if let Ok(argument) = env::var(ARGUMENT) {
        println!("\n{RESULT}{}", serde_json::to_string(&body(&argument)).unwrap());
        std::process::exit(0);
    }
    Program { test: std::thread::current().name().unwrap().into(), folder: TempDir::new().unwrap() }
}

pub fn scenario_file(folder: &Path, name: &str, scenario: &str) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, scenario.replace("; ", "\n")).unwrap();
    path
}

/// Eight H100s, with a fault that has these fields.
pub fn with_fault(fields: &str) -> String {
    format!("machine = 'hgx-h100-8'; fault = [{{ {fields} }}]")
}

/// `fabsim SCENARIO --`, with nothing of this process's environment. In `scenario`, `; ` separates lines.
pub fn fabsim(folder: &Path, scenario: &str) -> Command {
    let mut command = Command::new(FABSIM);
    command.arg(scenario_file(folder, "scenario.toml", scenario)).arg("--").current_dir(folder);
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", folder);
    command
}

pub fn shell(scenario: &str, script: &str) -> Output {
    fabsim(TempDir::new().unwrap().path(), scenario).args(["sh", "-c", script]).output().unwrap()
}

/// What `script` prints when it runs in the made-up tree, with single spaces between the words.
pub fn in_sysroot(scenario: &str, script: &str) -> String {
    let output = shell(scenario, &format!("cd $FABCHECK_SYSROOT; {script}"));
    text(&output.stdout).split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
pub fn result(output: Output) -> Value {
    let stdout = text(&output.stdout);
    assert!(output.status.success(), "{}\n{stdout}\n{}", output.status, text(&output.stderr));
    serde_json::from_str(stdout.lines().find_map(|line| line.strip_prefix(RESULT)).expect("the program ran")).unwrap()
}

impl Program {
    pub fn append_to(&self, mut command: Command, argument: &str) -> Command {
        command.arg(env::current_exe().unwrap()).args(["--exact", &self.test, "--nocapture"]).env(ARGUMENT, argument);
        command
    }

    pub fn command(&self, scenario: &str, argument: &str) -> Command {
        self.append_to(fabsim(self.folder.path(), scenario), argument)
    }

    pub fn output(&self, scenario: &str, argument: &str) -> Output {
        self.command(scenario, argument).output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, scenario: &str, argument: &str) -> Value {
        result(self.output(scenario, argument))
    }
}

/// Within 3%.
#[track_caller]
pub fn assert_near(measured: &Value, expected: f64) {
    let measured = measured.as_f64().unwrap();
    assert!((measured / expected - 1.0).abs() < 0.03, "{measured} is not near {expected}");
}
