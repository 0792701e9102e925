//! Where results go: standard output and files.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::files::write_under_a_free_name;
pub use super::files::{check_writable, write_atomically};
use super::{Exit, files, redaction, watchdog};
use crate::analysis::compare::blamed::bad_hosts;
use crate::model::{Bundle, Redaction};
use crate::report::{self, Format};
use crate::text::printable;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// What to print on standard output
    #[arg(long, value_name = "F", default_value = "text")]
    pub format: Format,
    /// Also write this file, in the format that its extension names; repeatable
    #[arg(long, value_name = "FILE")]
    pub out: Vec<PathBuf>,
    /// Replace host and user names, addresses, GUIDs and UUIDs with pseudonyms; with =all, serial numbers too
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "identifiers")]
    #[arg(hide_possible_values = true)]
    pub redact: Option<Redaction>,
}

pub struct Output {
    pub format: Format,
    /// A sweep's title and rows were printed while it ran.
    pub has_printed_rows: bool,
    /// Where `--record` has saved the bundle.
    pub record: Option<PathBuf>,
    files: Vec<(PathBuf, Format)>,
    /// The default bundle's name, less its extension, until a free one has been taken.
    default_stem: Option<String>,
    made_default: bool,
    /// What stood under each bundle's name before the first save. An open file outlives its name.
    displaced: Option<Vec<(PathBuf, Option<File>)>>,
}

impl OutputFlags {
    /// Refuses a file that cannot be written now, before any work is spent.
    pub fn open(&self) -> Result<Output> {
        self.open_with(check_writable)
    }

    /// For `--hook`, where a refusal would drain the node.
    pub fn open_unchecked(&self) -> Result<Output> {
        self.open_with(|_| Ok(()))
    }

    fn open_with(&self, check: fn(&Path) -> Result<()>) -> Result<Output> {
        self.redact.into_iter().for_each(redaction::start);
        let file = |path: &PathBuf| {
            let format = format_of(path)?;
            check(path)?;
            Ok((path.clone(), format))
        };
        let files = self.out.iter().map(file).collect::<Result<_>>()?;
        Ok(Output {
            format: self.format,
            has_printed_rows: false,
            record: None,
            files,
            default_stem: None,
            made_default: false,
            displaced: None,
        })
    }
}

impl Output {
    pub fn keeps_a_bundle(&self) -> bool {
        self.default_stem.is_some() || self.bundle_path().is_some()
    }

    fn bundle_path(&self) -> Option<&PathBuf> {
        self.files.iter().find(|(_, format)| *format == Format::Json).map(|(path, _)| path)
    }

    pub fn name_default_bundle(&mut self, bundle: &Bundle) {
        let host = files::file_name_of(&redaction::text(&bundle.host));
        self.default_stem =
            self.bundle_path().is_none().then(|| format!("fabcheck-{host}-{}", bundle.time.strftime("%Y%m%dT%H%M%SZ")));
    }

    pub fn keep_no_bundle(&mut self) {
        self.default_stem = None;
        self.files.retain(|(_, format)| *format != Format::Json);
    }

    /// For a run that turns out to be bad usage.
    pub fn withdraw_bundles(&mut self) {
        let default = self.bundle_path().filter(|_| self.made_default).map(|path| (path.clone(), None));
        for (path, earlier) in self.displaced.take().into_iter().flatten().chain(default) {
            let mut bytes = Vec::new();
            match earlier.map(|mut file| file.read_to_end(&mut bytes)) {
                Some(Ok(_)) => drop(write_atomically(&path, &bytes)),
                _ => drop(std::fs::remove_file(path)),
            }
        }
    }

    pub fn save_bundle(&mut self, bundle: &Bundle) -> Result<()> {
        if !self.keeps_a_bundle() {
            return Ok(());
        }
        let bundles = self.files.iter().filter(|(_, format)| *format == Format::Json);
        let hold = |(path, _): &(PathBuf, _)| (path.clone(), path.is_file().then(|| File::open(path).ok()).flatten());
        self.displaced.get_or_insert_with(|| bundles.map(hold).collect());
        self.write_bundle(&*redaction::bundle(bundle)?)
    }

    fn write_bundle(&mut self, bundle: &Bundle) -> Result<()> {
        let json = report::render(bundle, Format::Json, None);
        if let Some(stem) = self.default_stem.take() {
            let hint =
                "cannot write a bundle in the current folder: name another place with --out, or pass --no-bundle";
            let names = [format!("{stem}.json")].into_iter().chain((2..).map(|number| format!("{stem}-{number}.json")));
            self.files.push((
                write_under_a_free_name(names.map(PathBuf::from), json.as_bytes()).context(hint)?,
                Format::Json,
            ));
            self.made_default = true;
            return Ok(());
        }
        let mut bundles = self.files.iter().filter(|(_, format)| *format == Format::Json);
        bundles.try_for_each(|(path, _)| write_atomically(path, json.as_bytes()))
    }

    /// Writes the files, prints the report and gives the verdict's exit code.
    pub fn finish(mut self, bundle: &Bundle) -> Result<Exit> {
        let bundle = &*redaction::bundle(bundle)?;
        let saved = if self.keeps_a_bundle() { self.write_bundle(bundle) } else { Ok(()) };
        let saved_as = self.bundle_path().filter(|_| saved.is_ok()).map(|path| path.display().to_string());
        let saved_as = saved_as.map(|path| if self.made_default { path } else { redaction::text(&path) });
        let saved_as = saved_as.or_else(|| Some(redaction::text(&self.record.as_ref()?.display().to_string())));
        let render = |format| report::render(bundle, format, saved_as.as_deref());
        let others = self.files.iter().filter(|(_, format)| *format != Format::Json);
        let written = others.map(|(path, format)| write_atomically(path, render(*format).as_bytes())).collect_vec();
        // The verdict is printed even if the disk is full.
        let rest = self.has_printed_rows.then(|| report::text::after_the_rows(bundle, saved_as.as_deref()));
        print(&rest.unwrap_or_else(|| render(self.format)))?;
        saved.and(written.into_iter().collect()).map(|()| bundle.verdict.status.into())
    }
}

/// The file of `--bad-nodes`. It holds real names even under `--redact`, since a scheduler reads it.
pub struct BadNodes(PathBuf);

impl BadNodes {
    /// Removes an earlier list, which must not pass for this one however the command ends.
    pub fn open(path: PathBuf) -> Result<Self> {
        files::remove(&path).map(|()| Self(path))
    }

    /// `bundle` is judged, and not redacted.
    pub fn write(&self, bundle: &Bundle) -> Result<()> {
        let hosts = bad_hosts(bundle).join(",");
        write_atomically(&self.0, if hosts.is_empty() { hosts } else { hosts + "\n" }.as_bytes())
    }
}

fn format_of(path: &Path) -> Result<Format> {
    let extension = path.extension().unwrap_or_default();
    match Format::EXTENSIONS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)) {
        Some(&(_, format)) => Ok(format),
        None => bail!(
            "cannot tell the format of {}: end its name in {}",
            path.display(),
            Format::EXTENSIONS.iter().map(|(known, _)| format!(".{known}")).join(", ")
        ),
    }
}

/// Strips colour where it is unwanted. A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    print_to_a_reader(text).map(drop)
}

/// Also says whether the reader was still there.
pub fn print_to_a_reader(text: &str) -> Result<bool> {
    let mut stdout = anstream::stdout().lock();
    match watchdog::writing(|| stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        other => Ok(other.is_ok()),
    }
}

pub fn complain(error: &anyhow::Error) {
    for line in format!("fabcheck: {error:#}").lines() {
        let line = printable(&redaction::text(line));
        let _ = watchdog::writing(|| writeln!(std::io::stderr(), "{line}"));
    }
}
