//! A bare client of libibverbs. It reaches the structs by their offsets in the real headers.

use std::ffi::{CStr, CString};
use std::time::Instant;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use crate::driver::{MIB, symbol};

pub const WRITE: u32 = 0;
pub const READ: u32 = 4;
pub const ALL_ACCESS: u64 = 7 | 1 << 20;
pub const BURST: u64 = 8 * MIB;
pub const INIT_MASK: u64 = 0x39;
const RTR_MASK: u64 = 0x12_9181;
const RTS_MASK: u64 = 0x1_2e01;

/// Every argument is an integer or a pointer, and spare ones do no harm.
fn jump(function: u64, arguments: &[u64]) -> u64 {
    let [a, b, c, d, e, f, g] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let function: Option<extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u64> =
        unsafe { std::mem::transmute(function) };
    function.unwrap()(a, b, c, d, e, f, g)
}

pub fn verb(name: &str, arguments: &[u64]) -> i32 {
    jump(symbol(name) as u64, arguments) as i32
}

/// For a function that returns a pointer, or else sets errno.
pub fn create(name: &str, arguments: &[u64]) -> Result<u64, i32> {
    match jump(symbol(name) as u64, arguments) {
        0 => Err(io::Error::last_os_error().raw_os_error().unwrap()),
        pointer => Ok(pointer),
    }
}

pub fn peek<T>(base: u64, offset: u64) -> T {
    unsafe { ((base + offset) as *const T).read_unaligned() }
}

pub fn poke<T>(base: u64, offset: u64, value: T) {
    unsafe { ((base + offset) as *mut T).write_unaligned(value) }
}

/// Zeroed memory that is never freed.
pub fn zeros(bytes: u64) -> u64 {
    vec![0u64; bytes.div_ceil(8) as usize].leak().as_mut_ptr() as u64
}

pub fn bytes_at(address: u64, bytes: u64) -> &'static mut [u8] {
    unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes as usize) }
}

/// A port's attribute in sysfs.
pub fn port_file(adapter: &str, file: &str) -> String {
    let root = env::var("FABCHECK_SYSROOT").unwrap();
    fs::read_to_string(format!("{root}/sys/class/infiniband/{adapter}/ports/1/{file}")).unwrap().trim().into()
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Memory {
    pub handle: u64,
    pub address: u64,
    pub local_key: u32,
    pub remote_key: u32,
}

impl Memory {
    pub fn of(handle: u64, address: u64) -> Self {
        Self { handle, address, local_key: peek(handle, 36), remote_key: peek(handle, 40) }
    }

    pub fn at(self, offset: u64) -> Self {
        Self { address: self.address + offset, ..self }
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Adapter {
    pub context: u64,
    pub domain: u64,
    pub queue: u64,
    pub lid: u16,
    pub gid: [u8; 16],
    pub gid_index: u8,
    pub is_global: bool,
    pub mtu: u32,
}

impl Adapter {
    pub fn try_open(name: &str) -> Result<Self, i32> {
        let (list, name) = (create("ibv_get_device_list", &[0])?, CString::new(name).unwrap());
        let mut devices = (0..).map(|index| peek::<u64>(list, 8 * index)).take_while(|&device| device != 0);
        let name_of = |device| unsafe { CStr::from_ptr(create("ibv_get_device_name", &[device]).unwrap() as *const _) };
        let context = create("ibv_open_device", &[devices.find(|&device| name_of(device) == &*name).unwrap()])?;
        verb("ibv_free_device_list", &[list]);
        let (port, gid) = (zeros(56), zeros(16));
        assert_eq!(verb("ibv_query_port", &[context, 1, port]), 0);
        let is_global = peek::<u8>(port, 46) == 2;
        let gid_index = if is_global { 3 } else { 0 };
        assert_eq!(verb("ibv_query_gid", &[context, 1, gid_index.into(), gid]), 0);
        let (domain, queue) = (create("ibv_alloc_pd", &[context])?, create("ibv_create_cq", &[context, 12])?);
        Ok(Self {
            context,
            domain,
            queue,
            lid: peek(port, 34),
            gid: peek(gid, 0),
            gid_index,
            is_global,
            mtu: peek(port, 8),
        })
    }

    pub fn open(name: &str) -> Self {
        Self::try_open(name).unwrap()
    }

    pub fn register(&self, address: u64, bytes: u64) -> Result<Memory, i32> {
        let handle = create("ibv_reg_mr_iova2", &[self.domain, address, bytes, address, ALL_ACCESS])?;
        Ok(Memory::of(handle, address))
    }

    pub fn host_memory(&self, bytes: u64) -> Memory {
        self.register(zeros(bytes), bytes).unwrap()
    }

    /// A queue pair for eight requests, in RESET.
    pub fn new_pair(&self) -> Pair {
        let wanted = zeros(64);
        poke(wanted, 8, [self.queue; 2]);
        poke(wanted, 32, [8u32, 0, 1, 0, 0, 2]);
        let handle = create("ibv_create_qp", &[self.domain, wanted]).unwrap();
        Pair { adapter: *self, handle, number: peek(handle, 52) }
    }

    pub fn poll(&self) -> Option<u32> {
        let mut room = [0u64; 6];
        let completion = room.as_mut_ptr() as u64;
        (jump(peek(self.context, 96), &[self.queue, 1, completion]) as i32 == 1).then(|| peek(completion, 8))
    }

    /// The statuses of the next `count` completions.
    pub fn wait(&self, count: usize) -> Vec<u32> {
        std::iter::repeat_with(|| self.poll()).flatten().take(count).collect()
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Pair {
    pub adapter: Adapter,
    pub handle: u64,
    pub number: u32,
}

impl Pair {
    /// Gives the error of the first step that fails.
    pub fn modify(&self, far: &Self, steps: &[(u32, u64)]) -> Result<(), i32> {
        let (new, own) = (zeros(144), self.adapter);
        poke(new, 8, own.mtu);
        poke(new, 28, [far.number, 6]);
        poke(new, 56, far.adapter.gid);
        poke(new, 76, [own.gid_index, 255]);
        poke(new, 80, far.adapter.lid);
        poke(new, 85, [own.is_global.into(), 1u8]);
        poke(new, 126, [1u8, 1, 12, 1, 17, 6, 7]);
        steps.iter().try_for_each(|&(state, mask)| {
            poke(new, 0, state);
            Some(verb("ibv_modify_qp", &[self.handle, new, mask])).filter(|&error| error != 0).map_or(Ok(()), Err)
        })
    }

    pub fn connect(&self, far: &Self) -> Result<(), i32> {
        self.modify(far, &[(1, INIT_MASK), (2, RTR_MASK), (3, RTS_MASK)])
    }

    pub fn post(&self, opcode: u32, near: Memory, far: Memory, bytes: u64) {
        let (request, segment) = (zeros(128), zeros(16));
        poke(segment, 0, near.address);
        poke(segment, 8, [bytes as u32, near.local_key]);
        poke(request, 16, segment);
        poke(request, 24, [1, opcode, 2]);
        poke(request, 40, far.address);
        poke(request, 48, far.remote_key);
        assert_eq!(jump(peek(self.adapter.context, 208), &[self.handle, request, zeros(8)]) as i32, 0);
    }

    /// One request, and its status.
    pub fn run(&self, opcode: u32, near: Memory, far: Memory, bytes: u64) -> u32 {
        self.post(opcode, near, far, bytes);
        self.adapter.wait(1)[0]
    }
}

/// The near end of a new connection.
pub fn join(near: &Adapter, far: &Adapter) -> Result<Pair, i32> {
    let (own, other) = (near.new_pair(), far.new_pair());
    own.connect(&other).and(other.connect(&own)).map(|()| own)
}

/// Eight requests of 1 MiB between two regions, over several queue pairs.
pub struct Lane {
    pub pairs: Vec<Pair>,
    pub near: Memory,
    pub far: Memory,
}

/// Runs the lanes at once. Gives each one's Gb/s, or else the status of its first failure as a negative number.
pub fn burst(lanes: &[Lane], opcode: u32) -> Vec<f64> {
    let start = Instant::now();
    for lane in lanes {
        for (offset, pair) in (0..BURST).step_by(MIB as usize).zip(lane.pairs.iter().cycle()) {
            pair.post(opcode, lane.near.at(offset), lane.far.at(offset), MIB);
        }
    }
    let (mut left, mut results) = (vec![8; lanes.len()], vec![0.0; lanes.len()]);
    while left.iter().any(|&count| count > 0) {
        for (index, lane) in lanes.iter().enumerate() {
            let Some(status) = lane.pairs[0].adapter.poll() else { continue };
            left[index] -= 1;
            let speed = BURST as f64 * 8e-9 / start.elapsed().as_secs_f64();
            if results[index] >= 0.0 {
                results[index] = if status == 0 { speed } else { -f64::from(status) };
            }
        }
    }
    results
}
