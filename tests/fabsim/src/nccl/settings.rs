//! Settings: the environment first, then the user's conf file, then `/etc/nccl.conf`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use super::log::{self, ENV};
use super::version;
use crate::process::node;

/// Lines are cut at the first `=`, nothing is trimmed and the first value wins.
static FILES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let named = env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty() && version() >= 22304).map(PathBuf::from);
    let in_home = env::var("HOME").ok().map(|home| format!("{home}/.nccl.conf"));
    let in_home =
        in_home.map(|path| Some(node().file(&path)).filter(|made_up| made_up.exists()).unwrap_or(path.into()));
    let mut values = BTreeMap::new();
    for bytes in
        named.or(in_home).into_iter().chain([node().file("/etc/nccl.conf")]).filter_map(|path| fs::read(path).ok())
    {
        for (name, value) in String::from_utf8_lossy(&bytes).split('\n').filter_map(|line| line.split_once('=')) {
            let value = value.strip_suffix('\r').filter(|_| version() >= 23003).unwrap_or(value);
            values.entry(name.to_owned()).or_insert(value.to_owned());
        }
    }
    values
});

pub fn setting(name: &str) -> Option<String> {
    env::var(name).ok().or_else(|| FILES.get(name).cloned())
}

/// A word, logged as NCCL logs it.
pub fn announced(name: &str) -> Option<String> {
    setting(name).inspect(|value| log::info(ENV, format_args!("{name} set by environment to {value}")))
}

/// Read by `strtoll`, so `true` is 0, and only once in a process.
pub fn integer(name: &'static str, default: i64) -> i64 {
    static READ: Mutex<BTreeMap<&str, Option<i64>>> = Mutex::new(BTreeMap::new());
    let read = || {
        let text = CString::new(setting(name).filter(|text| !text.is_empty())?).ok()?;
        // SAFETY: the text is NUL-terminated.
        let value = unsafe { libc::strtoll(text.as_ptr(), std::ptr::null_mut(), 0) };
        log::info(ENV, format_args!("{name} set by environment to {value}."));
        Some(value)
    };
    READ.lock().expect("a panic ends the process").entry(name).or_insert_with(read).unwrap_or(default)
}

/// The grammar of `NCCL_IB_HCA` and `NCCL_SOCKET_IFNAME`. Every device here has only port 1.
pub fn list_admits(list: &str, name: &str) -> bool {
    let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let matches = |entry: &str| {
        let mut parts = entry.split(':');
        let (prefix, port) = (parts.next().unwrap_or(""), parts.next());
        (if is_exact { name == prefix } else { name.starts_with(prefix) }) && port.is_none_or(|port| port.trim() == "1")
    };
    let mut entries = list.split(',').filter(|entry| !entry.is_empty()).peekable();
    excludes != (entries.peek().is_none() || entries.any(matches))
}

/// `NCCL_ALGO` or `NCCL_PROTO`: `[list][;function:list]...`, where a list may start with `^`.
pub struct Choices(String);

impl Choices {
    pub fn of(name: &str) -> Self {
        Self(announced(name).unwrap_or_default().to_lowercase())
    }

    fn parts(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let parts = self.0.split(';').filter(|part| !part.is_empty());
        parts.map(|part| part.split_once(':').map_or((None, part), |(function, list)| (Some(function), list)))
    }

    pub fn unknown_word(&self, known: &[&str]) -> Option<&str> {
        self.parts().flat_map(|(_, list)| list.trim_start_matches('^').split(',')).find(|word| !known.contains(word))
    }

    /// The last one that applies.
    pub fn list_for(&self, function: &str) -> Option<&str> {
        let applies = |(own, _): &(Option<&str>, &str)| own.is_none_or(|own| own.eq_ignore_ascii_case(function));
        self.parts().filter(applies).last().map(|(_, list)| list)
    }

    pub fn allows(&self, function: &str, word: &str) -> bool {
        let names = |list: &str| list.trim_start_matches('^').split(',').any(|own| own.eq_ignore_ascii_case(word));
        self.list_for(function).is_none_or(|list| list.starts_with('^') != names(list))
    }
}
