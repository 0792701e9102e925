//! Samples the machine's status before, under and after load. It makes no CUDA context.

mod gpus;
mod links;
mod state;

use std::io::ErrorKind;

use gpus::Gpus;

use super::channel::Channel;
use crate::host::kernel_log::KernelLog;
use crate::host::pci::Bus;
use crate::host::{self, nics, product_data, system_path};
use crate::model::{Driver, GpuIndex, Moment, Nic, Phase, Unavailable, counter};
use crate::parse::signature::kernel_event;

/// Keeps what the first sample found, so that later ones are quick.
#[derive(Default)]
pub struct Prober {
    bus: Bus,
    management_ports: Vec<String>,
    kernel_log: Option<KernelLog>,
    gpus: Gpus,
}

impl Prober {
    /// NVML is not asked about the GPUs in `skip`.
    pub fn sample(&mut self, moment: Moment, skip: &[GpuIndex], channel: &Channel) {
        match moment {
            Moment::Before => self.take_inventory(skip, channel),
            Moment::UnderLoad => {
                self.gpus.sample(moment, channel);
                self.sample_bus(moment, channel);
            }
            Moment::After | Moment::Unknown => {
                // The log comes first: it says why, if the driver is about to hang.
                self.read_kernel_log(channel);
                self.sample_bus(moment, channel);
                self.report_ports(nics::read(&system_path("/"), moment), channel);
                self.gpus.sample(moment, channel);
            }
        }
    }

    /// NVML comes last, so that a hang in it leaves all the rest.
    fn take_inventory(&mut self, skip: &[GpuIndex], channel: &Channel) {
        channel.announce("reading sysfs", Phase::Startup, &[]);
        let mut system = host::system::read();
        let unread = host::serials::read(&system_path("/sys/class/dmi/id"), &mut system);
        channel.fact(system);
        unread.into_iter().for_each(|serials| channel.fact(serials));
        self.list_devices(channel);
        match nics::interfaces() {
            Ok(interfaces) => interfaces.into_iter().for_each(|interface| channel.fact(interface)),
            Err(error) => {
                channel.fact(Unavailable { source: Unavailable::INTERFACES.into(), reason: error.desc().into() })
            }
        }
        match KernelLog::open(&system_path("/dev/kmsg")) {
            Ok(log) => self.kernel_log = Some(log),
            Err(error) => channel.fact(kernel_log_unavailable(&error)),
        }
        self.read_kernel_log(channel);
        channel.announce("reading NCCL's settings and topology file", Phase::Startup, &[]);
        host::settings::facts().into_iter().for_each(|fact| channel.fact(fact));
        channel.fact(host::topology::read(&host::settings::read()));

        channel.announce("nvmlInit", Phase::Startup, &[]);
        let found = Gpus::find(&self.bus, skip, channel);
        channel.fact(Driver {
            // NVML loads the module if it may, so this is read after it.
            version: host::driver::module_version().or_else(|| found.as_ref().ok()?.driver_version()),
            nvml_error: found.as_ref().err().cloned(),
            imex_channels: Some(host::driver::imex_channels()),
        });
        self.gpus = found.unwrap_or_default();
        self.gpus.await_registration(channel);
        self.gpus.sample(Moment::Before, channel);
        self.gpus.read_peer_access(channel);
    }

    fn list_devices(&mut self, channel: &Channel) {
        let root = system_path("/");
        let mut ports = nics::read(&root, Moment::Before);
        product_data::add_numbers(&root, &mut ports);
        let adapters: Vec<_> = ports.iter().filter_map(|nic| nic.bus_id).collect();
        self.bus = Bus::scan(&system_path("/sys/bus/pci/devices"), &adapters);
        self.bus.devices().for_each(|device| channel.fact(device.clone()));
        self.bus.states(Moment::Before).for_each(|state| channel.fact(state));
        self.management_ports = nics::management_ports(&root, &ports, &self.bus);
        self.report_ports(ports, channel);
    }

    /// A management port refuses to give its counters, and logs each refusal.
    fn report_ports(&self, ports: Vec<Nic>, channel: &Channel) {
        let names = counter::PORT_ALL.concat();
        for nic in ports {
            let management = self.management_ports.contains(&nic.name);
            let counters = nics::counters(&system_path("/"), &nic.id(), if management { &[] } else { &names });
            channel.fact(Nic { management, counters, ..nic });
        }
    }

    fn sample_bus(&self, moment: Moment, channel: &Channel) {
        channel.announce("reading sysfs", phase(moment), &[]);
        self.bus.states(moment).for_each(|state| channel.fact(state));
    }

    fn read_kernel_log(&mut self, channel: &Channel) {
        let Some(log) = &mut self.kernel_log else { return };
        channel.announce("reading the kernel log", Phase::Startup, &[]);
        match log.new_events(host::system::uptime_s(), kernel_event) {
            Ok(events) => events.into_iter().for_each(|event| channel.fact(event)),
            Err(error) => channel.fact(kernel_log_unavailable(&error)),
        }
    }
}

/// Status calls queue behind the driver's lock, which another process's start-up or teardown can hold for long.
fn phase(moment: Moment) -> Phase {
    match moment {
        Moment::Before => Phase::Startup,
        Moment::UnderLoad => Phase::Traffic,
        Moment::After | Moment::Unknown => Phase::Teardown,
    }
}

fn kernel_log_unavailable(error: &std::io::Error) -> Unavailable {
    let reason = match error.kind() {
        ErrorKind::NotFound => "there is no /dev/kmsg here".into(),
        ErrorKind::PermissionDenied => "reading /dev/kmsg needs root".into(),
        _ => format!("cannot read /dev/kmsg: {error}"),
    };
    Unavailable { source: Unavailable::KERNEL_LOG.into(), reason }
}
