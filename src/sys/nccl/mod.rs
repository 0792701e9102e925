//! A safe layer over libnccl, which is bound at run time.

mod api;
mod communicator;
mod registered;

use std::path::Path;

use api::EntryPoints;
pub use api::UniqueId;
pub use communicator::Communicator;
pub use registered::MessageBuffer;

use super::cuda::Result;
use super::locate;
use crate::model::Library;

const FILE_NAME: &str = "libnccl.so.2";

pub struct Nccl {
    api: EntryPoints,
    pub library: Library,
}

impl Nccl {
    /// Makes no CUDA context. The error is that of the first place tried.
    pub fn open(given: Option<&str>) -> Result<&'static Self> {
        let places = match given.map(Path::new) {
            Some(given) => vec![(if given.is_dir() { given.join(FILE_NAME) } else { given.into() }, "--nccl-lib")],
            None => locate::candidates(FILE_NAME, &["nccl"]),
        };
        locate::first_that_loads(places, |path, found_by| {
            let api = EntryPoints::load(path.as_os_str())?;
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            let loaded = super::loaded::path_of(&file_name).or(given.map(String::from));
            let (version, found_by) = (Some(version(&api)?), Some(found_by.into()));
            let library = Library { name: Library::NCCL.into(), path: loaded, version, found_by };
            Ok(&*Box::leak(Box::new(Self { api, library })))
        })
    }

    /// The id holds the address of a listener in this process, which must live until every rank has joined.
    pub fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: the pointer is to a live id.
        self.api.check("ncclGetUniqueId", unsafe { (self.api.ncclGetUniqueId)(&mut id) })?;
        Ok(id)
    }

    /// The calls that `enqueue` makes start together, as they must when one thread drives several ranks.
    pub fn group(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the call takes no arguments.
        self.api.check("ncclGroupStart", unsafe { (self.api.ncclGroupStart)() })?;
        enqueue()?;
        // SAFETY: the call takes no arguments.
        self.api.check("ncclGroupEnd", unsafe { (self.api.ncclGroupEnd)() })
    }
}

fn version(api: &EntryPoints) -> Result<String> {
    let mut code = 0;
    // SAFETY: the pointer is to a live integer.
    api.check("ncclGetVersion", unsafe { (api.ncclGetVersion)(&mut code) })?;
    Ok(format!("{}.{}.{}", code / 10000, code % 10000 / 100, code % 100))
}
