//! More of the bare NCCL client: ranks of several processes, registered buffers and graphs.

use std::time::Duration;
use std::{env, fs};

use crate::driver::*;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Id([u8; 128]);

impl Id {
    pub fn new() -> Self {
        let mut id = Self([0; 128]);
        call("ncclGetUniqueId", &[&raw mut id as u64]);
        id
    }

    /// Makes `gpus` the ranks from `first` on, of `size` in all.
    pub fn join(self, gpus: &[Gpu], first: u64, size: u64, bytes: u64) -> Result<Vec<Rank>, i32> {
        let init: extern "C" fn(&mut u64, i32, Id, i32) -> i32 =
            unsafe { std::mem::transmute(symbol("ncclCommInitRank")) };
        let rank = |(&gpu, number): (&Gpu, u64)| Rank {
            gpu,
            comm: 0,
            number,
            send: gpu.alloc(bytes),
            receive: gpu.alloc(bytes),
        };
        let mut ranks: Vec<_> = gpus.iter().zip(first..).map(rank).collect();
        call("ncclGroupStart", &[]);
        for rank in &mut ranks {
            call("cuCtxSetCurrent", &[rank.gpu.context]);
            assert_eq!(init(&mut rank.comm, size as i32, self, rank.number as i32), 0);
        }
        match try_call("ncclGroupEnd", &[]) {
            0 => Ok(ranks),
            error => Err(error),
        }
    }
}

pub fn number_in(variable: &str) -> u64 {
    env::var(variable).unwrap().parse().unwrap()
}

/// This task's ranks, and the number of all tasks' ranks. The first task shares its id through a file.
pub fn join_job(gpus: &[Gpu], bytes: u64) -> Result<(Vec<Rank>, u64), i32> {
    let [task, tasks, port] = ["RANK", "WORLD_SIZE", "MASTER_PORT"].map(number_in);
    let (count, path) = (gpus.len() as u64, format!("id-{port}"));
    if task == 0 {
        fs::write("new-id", Id::new().0).and_then(|()| fs::rename("new-id", &path)).unwrap();
    }
    while !fs::exists(&path).unwrap() {
        std::thread::sleep(Duration::from_millis(5));
    }
    let ranks = Id(fs::read(&path).unwrap().try_into().unwrap()).join(gpus, task * count, tasks * count, bytes)?;
    if task == 0 {
        fs::remove_file(path).unwrap();
    }
    Ok((ranks, tasks * count))
}

impl Rank {
    /// `middle` is what comes between the type and the communicator.
    pub fn collective(&self, name: &str, offset: u64, count: u64, middle: &[u64]) {
        let buffers = [self.send + offset, self.receive + offset, count, F32];
        call(name, &[&buffers, middle, &[self.comm, self.gpu.stream]].concat());
    }

    pub fn transfer(&self, name: &str, address: u64, count: u64, peer: u64) {
        call(name, &[address, count, F32, peer, self.comm, self.gpu.stream]);
    }

    pub fn fill(&self, count: u64, op: u64, size: u64) {
        self.gpu.launch(c"fc_values_fill", &[self.send, count, 0, 1, F32, op, size, self.number]);
    }

    /// The wrong ones among `count` sums from the `first` on.
    pub fn wrong_sums(&self, first: u64, count: u64, size: u64) -> u64 {
        self.gpu.check(c"fc_values_check", &[self.receive + 4 * first, count, first, 1, F32, SUM, size, REDUCED])[0]
    }
}

pub fn on_each(ranks: &[Rank], calls: impl Fn(&Rank)) {
    grouped(|| ranks.iter().for_each(calls));
}

/// Gives each rank buffers from NCCL, as windows or plainly registered, and returns the handles.
pub fn register(ranks: &mut [Rank], bytes: u64, as_windows: bool) -> Vec<[u64; 2]> {
    let name = if as_windows { "ncclCommWindowRegister" } else { "ncclCommRegister" };
    let mut handles = vec![[0; 2]; ranks.len()];
    ranks.iter_mut().for_each(|r| [r.send, r.receive] = [(); 2].map(|()| r.gpu.make("ncclMemAlloc", &[bytes])));
    grouped(|| {
        for (r, [send, receive]) in ranks.iter().zip(&mut handles) {
            call(name, &[r.comm, r.send, bytes, std::ptr::from_mut(send) as u64, 1]);
            call(name, &[r.comm, r.receive, bytes, std::ptr::from_mut(receive) as u64, 1]);
        }
    });
    handles
}

/// Captures on all the ranks' streams at once, and returns each one's executable graph.
pub fn capture(ranks: &[Rank], calls: impl FnOnce()) -> Vec<u64> {
    ranks.iter().for_each(|r| r.gpu.call("cuStreamBeginCapture_v2", &[r.gpu.stream, 1]));
    calls();
    let end = |r: &Rank| {
        let mut graph = 0u64;
        r.gpu.call("cuStreamEndCapture", &[r.gpu.stream, &raw mut graph as u64]);
        let executable = make("cuGraphInstantiateWithFlags", &[graph, 0]);
        call("cuGraphDestroy", &[graph]);
        executable
    };
    ranks.iter().map(end).collect()
}

pub fn replay(ranks: &[Rank], graphs: &[u64]) {
    ranks.iter().zip(graphs).for_each(|(r, &graph)| r.gpu.call("cuGraphLaunch", &[graph, r.gpu.stream]));
}
