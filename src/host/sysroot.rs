//! Where the system's own files are. Under a simulator they stand below `FABCHECK_SYSROOT`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

fn sysroot() -> Option<OsString> {
    std::env::var_os("FABCHECK_SYSROOT").filter(|root| !root.is_empty())
}

pub fn is_simulated() -> bool {
    sysroot().is_some()
}

/// For fixed system paths only. A path that the user supplies is never re-rooted.
pub fn system_path(path: &str) -> PathBuf {
    sysroot().map_or_else(|| path.into(), |root| Path::new(&root).join(path.trim_start_matches('/')))
}

/// The reverse of [`system_path`], so that two runs on one simulated machine record the same path.
pub fn without_sysroot(path: String) -> String {
    let inside = sysroot().and_then(|root| Path::new(&path).strip_prefix(Path::new(&root).canonicalize().ok()?).ok());
    inside.map(|inside| format!("/{}", inside.display())).unwrap_or(path)
}

/// A one-value file, as in sysfs. `None` if it is missing, unreadable or empty.
pub fn read_trimmed(path: impl AsRef<Path>) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn read_number<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read_trimmed(path)?.parse().ok()
}

/// A folder's entries with their names, shorter names first so that `mlx5_9` comes before `mlx5_10`.
pub fn entries(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let listed = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<(String, _)> =
        listed.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    entries
}

pub fn host_name() -> String {
    nix::unistd::gethostname().map_or_else(|_| "unknown".into(), |name| name.to_string_lossy().into_owned())
}

/// Builds a made-up sysfs for the tests of its readers.
#[cfg(test)]
pub struct TestTree(pub tempfile::TempDir);

#[cfg(test)]
impl TestTree {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, folder: &str, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = self.path(folder).join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
    }

    pub fn link(&self, path: &str, target: &str) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(self.path(target), self.path(path)).unwrap();
    }
}
