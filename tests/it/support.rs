//! Runs fabcheck in an empty folder, on this machine or on a simulated one.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::schema;

pub const FABCHECK: &str = env!("CARGO_BIN_EXE_fabcheck");

pub fn fabsim() -> PathBuf {
    let path = Path::new(FABCHECK).with_file_name("fabsim");
    assert!(path.exists(), "fabsim is not built: run `cargo test --workspace`");
    path
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn blessing() -> bool {
    std::env::var_os("FABCHECK_BLESS").is_some()
}

/// Holds a committed file to what the product writes now. `FABCHECK_BLESS=1` writes the file again.
#[track_caller]
pub fn assert_current(path: &str, current: &str) {
    if blessing() {
        std::fs::write(in_repository(path), current).unwrap();
    }
    let stored = std::fs::read_to_string(in_repository(path)).unwrap();
    let first = stored.lines().zip(current.lines()).find(|(stored, current)| stored != current);
    assert!(stored == current, "{path} is stale, first at {first:?}: run the tests with FABCHECK_BLESS=1");
}

pub struct Folder(tempfile::TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// With a bare environment. `scenario` is the text of a fabsim scenario; `args` is split at spaces.
    pub fn command(&self, scenario: Option<&str>, args: &str) -> Command {
        self.command_as(FABCHECK.into(), scenario, args)
    }

    /// The first word of `line` is the name of a link to fabcheck.
    pub fn linked(&self, scenario: &str, line: &str) -> Command {
        let (name, args) = line.split_once(' ').unwrap_or((line, ""));
        if !self.path(name).exists() {
            std::os::unix::fs::symlink(FABCHECK, self.path(name)).unwrap();
        }
        self.command_as(self.path(name), Some(scenario), args)
    }

    fn command_as(&self, program: PathBuf, scenario: Option<&str>, args: &str) -> Command {
        let mut command = Command::new(scenario.map_or(program.clone(), |_| fabsim()));
        if let Some(scenario) = scenario {
            self.write("scenario.toml", scenario);
            command.args(["scenario.toml", "--"]).arg(program);
        }
        command.args(args.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", self.0.path());
        command
    }

    pub fn run(&self, args: &str) -> Ran {
        Ran::from(&mut self.command(None, args))
    }

    pub fn simulate(&self, scenario: &str, args: &str) -> Ran {
        Ran::from(&mut self.command(Some(scenario), args))
    }
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let folder = command.get_current_dir().map(Path::to_owned).unwrap_or_default();
        let before = schema::json_files(&folder);
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let ran = Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) };
        assert!(!ran.stderr.contains("panicked at"), "{}", ran.stderr);
        schema::check_if_bundle(&ran.stdout);
        for (written, _) in schema::json_files(&folder).difference(&before) {
            schema::check_if_bundle(&std::fs::read_to_string(written).unwrap_or_default());
        }
        ran
    }
}

impl Ran {
    /// What `--format json` printed.
    pub fn report(&self) -> Report {
        Report(
            serde_json::from_str(&self.stdout)
                .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr)),
        )
    }

    #[track_caller]
    pub fn assert_refused(&self, message: &str) {
        assert_eq!(self.code, Some(2), "{}{}", self.stdout, self.stderr);
        assert!(self.stderr.contains(message), "{}", self.stderr);
    }
}

pub struct Report(pub Value);

impl Report {
    pub fn status(&self) -> &str {
        self.0["verdict"]["status"].as_str().unwrap()
    }

    pub fn suspects(&self) -> Vec<&str> {
        self.0["verdict"]["suspects"].as_array().unwrap().iter().map(|part| part.as_str().unwrap()).collect()
    }

    /// Of the first node.
    pub fn facts(&self, kind: &str) -> &[Value] {
        self.0["nodes"][0]["facts"][kind].as_array().map_or(&[], Vec::as_slice)
    }

    /// The check's status and reason.
    pub fn check(&self, name: &str) -> (&str, &str) {
        let check = self.0["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        (check["status"].as_str().unwrap(), check["reason"].as_str().unwrap())
    }

    /// Of the first finding.
    pub fn message(&self) -> &str {
        self.0["findings"][0]["message"].as_str().unwrap()
    }

    /// The rules of the findings above `info`, in order.
    pub fn rules(&self) -> Vec<&str> {
        let raised = self.0["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "info");
        raised.map(|finding| finding["rule"].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert(&self, status: &str, rules: &[&str], suspects: &[&str]) {
        assert_eq!(
            (self.status(), &self.rules()[..], &self.suspects()[..]),
            (status, rules, suspects),
            "{:#}",
            self.0["findings"]
        );
    }
}

/// The same cases on every run, and no file of past failures.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 16,
        ..Default::default()
    }
}
