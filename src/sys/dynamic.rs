//! Vendor libraries, loaded at run time and never unloaded.

use std::error::Error;
use std::ffi::OsStr;

use crate::model::{Api, VendorError};

pub struct Dynamic {
    api: Api,
    library: &'static libloading::Library,
}

impl Dynamic {
    pub fn open(api: Api, name: &OsStr) -> Result<Self, VendorError> {
        // SAFETY: loading runs the library's initialisers, which is why only workers do it.
        let library =
            unsafe { libloading::Library::new(name) }.map_err(|error| missing(api, VendorError::LOAD, &error))?;
        Ok(Self { api, library: Box::leak(Box::new(library)) })
    }

    /// # Safety
    /// `F` must be the symbol's own function pointer type.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F, VendorError> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        unsafe { self.library.get::<F>(name) }.map(|symbol| *symbol).map_err(|error| missing(self.api, name, &error))
    }
}

fn missing(api: Api, call: &str, error: &libloading::Error) -> VendorError {
    let message = error.source().unwrap_or(error).to_string();
    VendorError { api, call: call.into(), message, ..VendorError::default() }
}
