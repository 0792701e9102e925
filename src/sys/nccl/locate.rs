//! Where libnccl may be. The current folder is never among the places.

use std::path::{Path, PathBuf};

const FILE_NAME: &str = "libnccl.so.2";

/// What to pass to the loader, and how to say where it came from, best first.
pub fn candidates(given: Option<&str>) -> Vec<(PathBuf, &'static str)> {
    if let Some(given) = given.map(Path::new) {
        return vec![(if given.is_dir() { given.join(FILE_NAME) } else { given.into() }, "--nccl-lib")];
    }
    let prefix = |name| std::env::var_os(name).map(PathBuf::from);
    let environments = [
        (prefix("VIRTUAL_ENV"), "pip environment"),
        (prefix("CONDA_PREFIX"), "conda environment"),
        (python_on_path(), "pip environment"),
    ];
    let mut places = vec![(PathBuf::from(FILE_NAME), "loader path")];
    for (prefix, kind) in environments {
        let absolute = prefix.filter(|prefix| prefix.is_absolute());
        places.extend(absolute.iter().flat_map(|prefix| within(prefix)).map(|path| (path, kind)));
    }
    places
}

/// Container images often activate an environment through `PATH` alone.
fn python_on_path() -> Option<PathBuf> {
    let bin = std::env::split_paths(&std::env::var_os("PATH")?)
        .find(|folder| folder.is_absolute() && folder.join("python3").exists())?;
    Some(bin.parent()?.into())
}

fn within(prefix: &Path) -> Vec<PathBuf> {
    let lib = prefix.join("lib");
    let entries = lib.read_dir().into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    let wheels = pythons.flat_map(|python| {
        ["site-packages", "dist-packages"].map(|packages| python.path().join(packages).join("nvidia/nccl/lib"))
    });
    wheels.chain([lib.clone()]).map(|folder| folder.join(FILE_NAME)).filter(|path| path.exists()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_library_of_a_wheel_before_that_of_conda() {
        let prefix = tempfile::tempdir().unwrap();
        let folders = ["lib/python3.12/site-packages/nvidia/nccl/lib", "lib"].map(|folder| prefix.path().join(folder));
        std::fs::create_dir_all(&folders[0]).unwrap();
        let files = folders.map(|folder| folder.join(FILE_NAME));
        files.iter().for_each(|file| std::fs::write(file, "").unwrap());
        assert_eq!(within(prefix.path()), files);
    }
}
