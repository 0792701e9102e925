//! The node's libraries: the CUDA driver, NVML, cuBLASLt, NCCL, verbs, mlx5 and the preload.
//!
//! Each is a stub that exports exactly the symbols of its version and jumps into `libfabsim.so`. So they share one
//! state, an old version lacks the new symbols, and the launcher itself interposes nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::{Context, Result, ensure};

use super::elf::Stub;
use crate::exports::{self, EntryPoint, Library};
use crate::node::{Node, RealDriver};
use crate::process::NODE_VARIABLE;
use crate::spec::Kind;

pub const PRELOAD: &str = "libfabsim-preload.so";

/// Returns the folder.
pub fn write(node: &Node) -> Result<PathBuf> {
    let folder = node.sysroot().join("usr/lib");
    fs::create_dir_all(&folder)?;
    let implementation = implementation()?;
    let stub = |soname: &str, library, version| {
        let entries = exports::FABSIM_ENTRY_POINTS.iter().enumerate();
        let entries = entries.filter(|(_, entry)| entry.library == library && entry.since <= version);
        let symbols = entries.map(|(index, entry)| (entry.name, index * size_of::<EntryPoint>())).collect();
        Stub { soname, needs: &implementation, table: exports::TABLE_SYMBOL, symbols }.to_bytes()
    };
    fs::write(folder.join(PRELOAD), stub(PRELOAD, Library::Libc, 0))?;
    let driver = (!node.has(Kind::NoDriver)).then(|| (node.library_version(), node.driver_branch()));
    let nccl = node.nccl().map(|version| (version.to_string(), version.code()));
    let verbs = node.verbs_ports().next().map(|_| ("1.14.56.0".to_owned(), 0));
    let cuda = node.cuda_version();
    let cublas = node.has_cublaslt().then(|| (format!("{}.{}.0.2", cuda / 1000, cuda % 1000 / 10), 0));
    let cublas_soname = format!("libcublasLt.so.{}", cuda / 1000);
    // Were a file left out, the loader would go on to the host's own. This one fails as if it were missing.
    let write_missing = |soname: &str| {
        let needs = &folder.join("missing").join(soname);
        fs::write(
            folder.join(soname),
            Stub { soname, needs, table: exports::TABLE_SYMBOL, symbols: Vec::new() }.to_bytes(),
        )
    };
    for soname in ["libcublasLt.so.11", "libcublasLt.so.12", "libcublasLt.so.13"] {
        if soname != cublas_soname {
            write_missing(soname)?;
        }
    }
    for (soname, library, version) in [
        ("libcuda.so.1", Library::Cuda, &driver),
        ("libnvidia-ml.so.1", Library::Nvml, &driver),
        (&cublas_soname, Library::CublasLt, &cublas),
        ("libnccl.so.2", Library::Nccl, &nccl),
        ("libibverbs.so.1", Library::Verbs, &verbs),
        ("libmlx5.so.1", Library::Mlx5, &verbs),
    ] {
        let bare = soname.trim_end_matches(|letter: char| letter.is_ascii_digit()).trim_end_matches('.');
        if let Some((text, number)) = version {
            fs::write(folder.join(format!("{bare}.{text}")), stub(soname, library, *number))?;
            symlink(format!("{bare}.{text}"), folder.join(soname))?;
        } else {
            write_missing(soname)?;
        }
        symlink(soname, folder.join(bare))?;
    }
    Ok(folder)
}

/// `cargo test` refreshes only the copy in `deps`, so that comes first.
fn implementation() -> Result<PathBuf> {
    let executable = std::env::current_exe()?;
    let found = ["deps/libfabsim.so", "libfabsim.so"]
        .map(|name| executable.with_file_name(name))
        .into_iter()
        .find(|path| path.exists());
    found.with_context(|| format!("libfabsim.so is not beside {}", executable.display()))
}

pub fn find_real_driver() -> Result<RealDriver> {
    // SAFETY: the names are NUL-terminated, zeros are a valid `Dl_info`, and its file name lives while the library is loaded.
    let path = unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        ensure!(!library.is_null(), "this machine needs a real GPU, and libcuda.so.1 cannot be loaded");
        let mut info: libc::Dl_info = mem::zeroed();
        ensure!(libc::dladdr(libc::dlsym(library, c"cuInit".as_ptr()), &mut info) != 0, "libcuda.so.1 has no cuInit");
        Path::new(OsStr::from_bytes(std::ffi::CStr::from_ptr(info.dli_fname).to_bytes())).canonicalize()?
    };
    let env = ["CUDA_VISIBLE_DEVICES", NODE_VARIABLE].map(|name| (name.to_owned(), std::env::var(name).ok()));
    Ok(RealDriver { path, env: env.into() })
}
