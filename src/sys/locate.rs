//! Where a library of the CUDA toolkit may be. The current folder is never among the places.

use std::path::{Path, PathBuf};

use crate::model::VendorError;

/// The error is that of the first place tried.
pub fn first_that_loads<T>(
    places: impl IntoIterator<Item = (PathBuf, &'static str)>,
    load: impl Fn(&Path, &str) -> Result<T, VendorError>,
) -> Result<T, VendorError> {
    let mut first_error = None;
    for (path, found_by) in places {
        match load(&path, found_by) {
            Ok(library) => return Ok(library),
            Err(error) => first_error = first_error.or(Some(VendorError { call: VendorError::LOAD.into(), ..error })),
        }
    }
    Err(first_error.unwrap_or_default())
}

/// What to pass to the loader, and how to say where it came from, best first. `wheels` are the folders under `nvidia` in
/// which pip puts the library.
pub fn candidates(file_name: &str, wheels: &[&str]) -> Vec<(PathBuf, &'static str)> {
    let prefix = |name| std::env::var_os(name).map(PathBuf::from);
    let environments = [
        (prefix("VIRTUAL_ENV"), "pip environment"),
        (prefix("CONDA_PREFIX"), "conda environment"),
        (python_on_path(), "pip environment"),
    ];
    let mut places = vec![(PathBuf::from(file_name), "loader path")];
    for (prefix, kind) in environments {
        let absolute = prefix.filter(|prefix| prefix.is_absolute());
        places.extend(absolute.iter().flat_map(|prefix| within(prefix, file_name, wheels)).map(|path| (path, kind)));
    }
    places
}

/// Container images often activate an environment through `PATH` alone.
fn python_on_path() -> Option<PathBuf> {
    let bin = std::env::split_paths(&std::env::var_os("PATH")?)
        .find(|folder| folder.is_absolute() && folder.join("python3").exists())?;
    Some(bin.parent()?.into())
}

fn within(prefix: &Path, file_name: &str, wheels: &[&str]) -> Vec<PathBuf> {
    let lib = prefix.join("lib");
    let entries = lib.read_dir().into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    let packages = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|it| python.path().join(it)));
    let wheels = packages.flat_map(|it| wheels.iter().map(move |wheel| it.join(format!("nvidia/{wheel}/lib"))));
    wheels.chain([lib.clone()]).map(|folder| folder.join(file_name)).filter(|path| path.exists()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_library_of_a_wheel_before_that_of_conda() {
        let prefix = tempfile::tempdir().unwrap();
        let folders = ["lib/python3.12/site-packages/nvidia/nccl/lib", "lib"].map(|folder| prefix.path().join(folder));
        std::fs::create_dir_all(&folders[0]).unwrap();
        let files = folders.map(|folder| folder.join("libnccl.so.2"));
        files.iter().for_each(|file| std::fs::write(file, "").unwrap());
        assert_eq!(within(prefix.path(), "libnccl.so.2", &["nccl"]), files);
    }
}
