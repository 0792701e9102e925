//! One open port, with its address and the memory that is registered with it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::memory::Memory;
use super::{Step, Work, announce, during};
use crate::model::{BusId, GpuIndex, Phase, Port, PortOptions, RdmaStep};
use crate::sys::verbs::{Device, PortInfo};
use crate::worker::driver::OpenGpu;

pub struct Adapter {
    pub options: PortOptions,
    pub device: Rc<Device>,
    pub info: PortInfo,
    pub gid: [u8; 16],
    pub gid_index: u8,
    pub data_direct: Option<BusId>,
    memories: BTreeMap<Option<GpuIndex>, Rc<Memory>>,
}

/// The LID by which InfiniBand routers know a port. 0 if the GID holds none.
pub fn routable_lid(gid: &[u8; 16]) -> u16 {
    u16::from_be_bytes([gid[4], gid[5]])
}

impl Adapter {
    pub fn open(port: &Port, Work { job, channel }: Work) -> Step<Self> {
        let options =
            job.ports.iter().find(|it| it.port == *port).expect("a job lists the ports of its routes").clone();
        announce(channel, "ibv_open_device", Phase::Startup, port);
        let device = Device::open(&port.name).map_err(during(RdmaStep::Open))?;
        let info = device.port(port.port as u8).map_err(during(RdmaStep::Open))?;
        let gid_index = match options.gid_index {
            // NCCL passes the index on in one byte too.
            Some(index) => index as u8,
            None => (info.gid_count > 1 && device.gid(info.number, 1).is_ok_and(|gid| routable_lid(&gid) != 0)).into(),
        };
        let gid = device.gid(info.number, gid_index).map_err(during(RdmaStep::Connect))?;
        let function = job.options.data_direct.then(|| device.data_direct()).flatten();
        let data_direct = function.and_then(|path| crate::host::pci::bus_id_of(&path));
        Ok(Self { options, device, info, gid, gid_index, data_direct, memories: BTreeMap::new() })
    }

    pub fn memory(&mut self, gpu: Option<OpenGpu>, work: Work) -> Step<Rc<Memory>> {
        let place = gpu.map(|gpu| gpu.index);
        if let Some(known) = self.memories.get(&place) {
            return Ok(known.clone());
        }
        let memory = match gpu {
            Some(gpu) => Memory::on_gpu(self, gpu, work),
            None => Memory::on_host(self, work),
        };
        let memory = Rc::new(memory.map_err(during(RdmaStep::Register))?);
        self.memories.insert(place, memory.clone());
        Ok(memory)
    }
}
