//! Adapters and their ports.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::ptr::NonNull;
use std::rc::Rc;

use nix::errno::Errno;

use super::abi;
use super::api::{Result, Verbs, done, error, made, mlx5, verbs};

/// An open adapter with its protection domain.
pub struct Device {
    pub(super) api: &'static Verbs,
    pub(super) context: NonNull<abi::Context>,
    pub(super) domain: *mut c_void,
    is_mlx5: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct PortInfo {
    pub number: u8,
    pub is_ethernet: bool,
    pub needs_global_route: bool,
    pub lid: u16,
    pub mtu_bytes: u32,
    pub gid_count: u32,
}

/// Calls `visit` with each adapter that has a provider and a device file.
fn with_list<T>(visit: impl FnOnce(Vec<(String, *mut c_void)>) -> T) -> Result<T> {
    let (api, mut count) = (verbs()?, 0);
    // SAFETY: the list holds `count` devices, each with a name, until it is freed. An open device outlives it.
    unsafe {
        let list = made("ibv_get_device_list", (api.ibv_get_device_list)(&mut count))?.as_ptr();
        let name = |device| CStr::from_ptr((api.ibv_get_device_name)(device)).to_string_lossy().into_owned();
        let result = visit(std::slice::from_raw_parts(list, count as usize).iter().map(|&it| (name(it), it)).collect());
        (api.ibv_free_device_list)(list);
        Ok(result)
    }
}

pub fn device_names() -> Result<Vec<String>> {
    with_list(|devices| devices.into_iter().map(|(name, _)| name).collect())
}

impl Device {
    pub fn open(name: &str) -> Result<Rc<Self>> {
        let api = verbs()?;
        with_list(|devices| {
            let listed = devices.into_iter().find(|(listed, _)| listed == name);
            let (_, handle) = listed.ok_or_else(|| error("ibv_get_device_list", Errno::ENODEV))?;
            // SAFETY: the handle is of the live list, and the context is checked before it is used.
            unsafe {
                let is_mlx5 = mlx5().is_ok_and(|mlx5| (mlx5.mlx5dv_is_supported)(handle));
                let context = made("ibv_open_device", (api.ibv_open_device)(handle))?;
                let mut device = Self { api, context, domain: std::ptr::null_mut(), is_mlx5 };
                device.domain = made("ibv_alloc_pd", (api.ibv_alloc_pd)(context.as_ptr()))?.as_ptr();
                Ok(Rc::new(device))
            }
        })?
    }

    pub fn port(&self, number: u8) -> Result<PortInfo> {
        let mut port = abi::PortAttr::default();
        // SAFETY: the context is open, and the struct is as large as any release's.
        done("ibv_query_port", unsafe { (self.api.ibv_query_port)(self.context.as_ptr(), number, &mut port) })?;
        Ok(PortInfo {
            number,
            is_ethernet: port.link_layer == abi::LINK_LAYER_ETHERNET,
            needs_global_route: port.flags & abi::PORT_GRH_REQUIRED != 0,
            lid: port.lid,
            mtu_bytes: 128 << port.active_mtu.clamp(1, 5),
            gid_count: port.gid_tbl_len.unsigned_abs(),
        })
    }

    /// An empty entry is all zeros.
    pub fn gid(&self, port: u8, index: u8) -> Result<[u8; 16]> {
        let mut gid = abi::Gid::default();
        // SAFETY: the context is open, and the pointer is to a live GID.
        done("ibv_query_gid", unsafe {
            (self.api.ibv_query_gid)(self.context.as_ptr(), port, index.into(), &mut gid)
        })?;
        Ok(gid.0)
    }

    /// The place in sysfs of the adapter's Data Direct function, if it has one.
    pub fn data_direct(&self) -> Option<PathBuf> {
        let (mlx5, mut path) = (mlx5().ok().filter(|_| self.is_mlx5)?, [0u8; 512]);
        // SAFETY: the context is mlx5's, and the call writes no more than the length that it is given.
        let code = unsafe {
            (mlx5.mlx5dv_get_data_direct_sysfs_path)(self.context.as_ptr(), path.as_mut_ptr().cast(), path.len())
        };
        Some(CStr::from_bytes_until_nul(&path).ok().filter(|_| code == 0)?.to_str().ok()?.into())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: everything that was made from the device held it, and so is gone.
        unsafe {
            if !self.domain.is_null() {
                (self.api.ibv_dealloc_pd)(self.domain);
            }
            (self.api.ibv_close_device)(self.context.as_ptr());
        }
    }
}
