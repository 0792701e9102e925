//! The manual is held to the product.
//!
//! Every fabcheck command in a code block must parse; in a `console` block, only the lines after `$ ` are commands.
//! A block that opens with "```sh run" is also run, on a healthy simulated machine, and "```sh run=NAME" on
//! `fixtures/scenarios/NAME.toml`. A page's blocks share one folder. Each line must exit with 0, or with N if its
//! comment ends in `exits N`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;
use regex::Regex;

use crate::shell::{invocations, objection};
use crate::support::{FABCHECK, Folder, Ran, fabsim};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const HEALTHY: &str = "machine = 'a100-sxm-4'";

/// The files that examples take for granted, and the fixtures that stand for them.
const PROPS: [(&str, &str); 5] = [
    ("ticket.txt", "pastes/fail.gpu-lost.behind-a-timeout.txt"),
    ("job.log", "pastes/fail.shm-too-small.in-vllm.txt"),
    ("job.sh", "settings/job.sbatch"),
    ("nccl.conf", "settings/nccl.conf"),
    ("Dockerfile", "settings/image.dockerfile"),
];

struct Page {
    path: PathBuf,
    prose: String,
    blocks: Vec<Block>,
}

struct Block {
    language: String,
    mark: String,
    text: String,
}

impl Page {
    fn read(path: &Path) -> Self {
        let mut page = Self { path: path.into(), prose: String::new(), blocks: Vec::new() };
        let mut open = None;
        for line in std::fs::read_to_string(path).unwrap().lines() {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(info), None) => {
                    let (language, mark) = info.split_once(' ').unwrap_or((info, ""));
                    open = Some(Block { language: language.into(), mark: mark.into(), text: String::new() });
                }
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
                (None, Some(block)) => block.text += &format!("{line}\n"),
                (None, None) => page.prose += &format!("{line}\n"),
            }
        }
        assert!(open.is_none(), "{}: a code block is not closed", path.display());
        page
    }

    /// As GitHub makes them from the headings.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let words = headings.map(|line| line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-"));
        words.map(|words| words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")).collect()
    }
}

impl Block {
    fn commands(&self) -> Vec<String> {
        let joined = self.text.replace("\\\n", " ");
        let lines = joined.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let commands = lines.filter_map(|line| match self.language.as_str() {
            "" | "sh" | "bash" | "shell" => line.strip_prefix("$ ").or(Some(line)),
            _ => line.strip_prefix("$ "),
        });
        commands.map(String::from).collect()
    }

    fn scenario(&self) -> Option<PathBuf> {
        match (self.mark.as_str(), self.mark.strip_prefix("run=")) {
            ("", _) => None,
            ("run", _) => Some("healthy.toml".into()),
            (_, Some(name)) => Some(format!("{ROOT}/fixtures/scenarios/{name}.toml").into()),
            (mark, None) => panic!("a code block has the unknown mark {mark:?}"),
        }
    }
}

fn pages() -> Vec<Page> {
    let files = ["", "docs", "contrib"].iter().flat_map(|folder| Path::new(ROOT).join(folder).read_dir().unwrap());
    let paths = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md"));
    paths.sorted().map(|path| Page::read(&path)).collect()
}

#[test]
fn every_command_parses() {
    let mut found = Vec::new();
    for page in pages() {
        for line in page.blocks.iter().flat_map(Block::commands) {
            let place = format!("{}: {line}", page.path.display());
            found.extend(invocations(&line).iter().map(|args| objection(args).map(|why| format!("{place}\n{why}"))));
        }
    }
    assert!(found.len() > 40, "only {} commands were found", found.len());
    assert!(found.iter().all(Option::is_none), "{}", found.iter().flatten().join("\n"));
}

#[test]
fn marked_examples_run() {
    let lines: usize = pages().iter().map(run_examples).sum();
    assert!(lines > 20, "only {lines} lines were run");
}

fn run_examples(page: &Page) -> usize {
    let folder = Folder::new();
    folder.write("healthy.toml", HEALTHY);
    for (name, fixture) in PROPS {
        std::fs::copy(format!("{ROOT}/fixtures/{fixture}"), folder.path(name)).unwrap();
    }
    let path = format!("{}:{}", Path::new(FABCHECK).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut count = 0;
    for (block, scenario) in page.blocks.iter().filter_map(|block| Some((block, block.scenario()?))) {
        for line in block.commands() {
            let mut command = Command::new(fabsim());
            command.arg(&scenario).args(["--", "bash", "-o", "pipefail", "-c", &line]).stdin(Stdio::null());
            command.current_dir(folder.path("")).env_clear().env("PATH", &path).env("HOME", folder.path(""));
            let ran = Ran::from(&mut command);
            let expected = line.rsplit_once(" exits ").and_then(|(_, code)| code.parse().ok()).unwrap_or(0);
            assert_eq!(ran.code, Some(expected), "{}: {line}\n{}{}", page.path.display(), ran.stdout, ran.stderr);
            count += 1;
        }
    }
    count
}

#[test]
fn relative_links_resolve() {
    let link = Regex::new(r"\]\(([^):#\s]*)(?:#([^)\s]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in pages() {
        for found in link.captures_iter(&page.prose) {
            let target = if found[1].is_empty() { page.path.clone() } else { page.path.with_file_name(&found[1]) };
            let has_anchor = |anchor: regex::Match| Page::read(&target).anchors().iter().any(|a| a == anchor.as_str());
            if !(target.exists() && found.get(2).is_none_or(has_anchor)) {
                broken.push(format!("{}: {}", page.path.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn the_stored_rules_page_is_current() {
    crate::support::assert_current("docs/rules.md", &Folder::new().run("rules --format markdown").stdout);
}
