//! Checked RDMA writes and reads: in loopback, between this node's adapters, or to another node's.

mod adapter;
mod connection;
mod flow;
mod memory;
mod partner;
mod pattern;
mod sample;
mod sustained;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use adapter::Adapter;
use connection::End;
use flow::{Flow, Link};
use itertools::Itertools;
use memory::Memory;
pub use sustained::SustainedRdma;

use super::channel::Channel;
use super::driver::{Driver, OpenGpu};
use super::protocol::{Assignment, Event};
use crate::host::cpus;
use crate::model::{
    Api, Call, Library, Phase, Port, RdmaFailure, RdmaJob, RdmaRoute, RdmaStep, Unavailable, VendorError, WireSide,
};
use crate::sys::{cuda, verbs};

/// A failure here ends one route, and is a fact about it. The job goes on.
type Step<T> = Result<T, RdmaFailure>;

fn during(step: RdmaStep) -> impl Fn(VendorError) -> RdmaFailure {
    move |error| RdmaFailure { step, error }
}

fn announce(channel: &Channel, name: &str, phase: Phase, port: &Port) {
    channel.send(&Event::Call(Call { name: name.into(), phase, nics: vec![port.name.clone()], ..Call::default() }));
}

/// Keeps adapters, their memory and their loopback connections from job to job, since making them is most of the cost.
#[derive(Default)]
pub struct Sender {
    loopbacks: BTreeMap<Port, Link>,
    adapters: BTreeMap<Port, Adapter>,
    samples_taken: u64,
}

/// What every step of one job needs.
#[derive(Clone, Copy)]
struct Work<'a> {
    job: &'a RdmaJob,
    channel: &'a Channel,
}

impl Sender {
    pub fn run(
        &mut self,
        job: &RdmaJob,
        assignment: &Assignment,
        driver: &mut Driver,
        channel: &Channel,
    ) -> cuda::Result<()> {
        channel.announce("ibv_get_device_list", Phase::Startup, &[]);
        if let Some(reason) = why_unavailable().filter(|_| job.side.is_none()) {
            channel.fact(Unavailable { source: Library::VERBS.into(), reason });
            return Ok(());
        }
        let gpus: Vec<_> = job.gpus.iter().map(|&gpu| driver.open(gpu, assignment, channel)).try_collect()?;
        let work = Work { job, channel };
        let routes = job.batches.iter().flat_map(|batch| &batch.routes).collect_vec();
        let links = match job.side {
            None => routes.iter().map(|route| self.link(route, &gpus, work)).collect(),
            Some(WireSide { sends, .. }) => {
                let ends = routes.iter().map(|route| self.end(&route.from, None, work)).collect();
                if !sends {
                    partner::receive(ends, work);
                    return Ok(());
                }
                partner::connect(ends, work)
            }
        };
        let mut flows = flows(routes, links)?;
        let (done, load) = cpus::with_load(|| self.measure(&mut flows, work));
        load.into_iter().for_each(|load| channel.fact(load));
        if job.side.is_some() {
            partner::dismiss(channel);
        }
        channel.announce("ibv_destroy_qp", Phase::Teardown, &[]);
        self.loopbacks.extend(flows.into_iter().filter_map(Flow::into_sound_loopback));
        done
    }

    /// Connects the routes of the job's one batch, for a soak.
    pub fn sustain<'a>(
        &'a mut self,
        job: &'a RdmaJob,
        assignment: &Assignment,
        driver: &mut Driver,
        channel: &'a Channel,
    ) -> cuda::Result<SustainedRdma<'a>> {
        let gpus: Vec<_> = job.gpus.iter().map(|&gpu| driver.open(gpu, assignment, channel)).try_collect()?;
        let batch = &job.batches[0];
        let links = batch.routes.iter().map(|route| self.link(route, &gpus, Work { job, channel })).collect();
        let mut flows = flows(batch.routes.iter().collect(), links)?;
        sample::first_write(&mut flows, channel);
        Ok(SustainedRdma::new(flows, batch, &mut self.samples_taken, channel))
    }

    /// All routes make their first write together, so that those which get no answer wait for it only once.
    fn measure(&mut self, flows: &mut [Flow], work: Work) -> cuda::Result<()> {
        sample::first_write(flows, work.channel);
        let mut rest = flows;
        for (number, batch) in (0..).zip(&work.job.batches) {
            let flows = rest.split_off_mut(..batch.routes.len()).expect("there is a flow for each route");
            if !batch.small_only {
                sample::bandwidth(flows, batch.concurrency, &mut self.samples_taken, work.channel)?;
            }
            for flow in flows {
                if batch.small_only || !batch.concurrency.is_shared() && flow.route.gpu.is_none() {
                    sample::latency(flow, work.channel);
                }
                flow.results(batch, number).into_iter().for_each(|result| work.channel.fact(result));
            }
        }
        Ok(())
    }

    /// Connects two ports of this node, or one with itself.
    fn link(&mut self, route: &RdmaRoute, gpus: &[OpenGpu], work: Work) -> Step<(Link, Memories)> {
        let gpu = gpus.iter().copied().find(|gpu| Some(gpu.index) == route.gpu);
        let memories = [self.memory(&route.from, gpu, work)?, self.memory(&route.to, gpu, work)?];
        let remote = memories[1].region.remote();
        let link = match self.loopbacks.remove(&route.from).filter(|_| route.is_loopback()) {
            Some(link) => link,
            None => {
                let (mut near, mut far) = (self.end(&route.from, gpu, work)?.0, self.end(&route.to, gpu, work)?.0);
                near.connect(&far.details, work)?;
                far.connect(&near.details, work)?;
                Link { near, _far: Some(far) }
            }
        };
        let [own, far] = memories;
        Ok((link, Memories { own, far: Some(far), remote }))
    }

    fn end(&mut self, port: &Port, gpu: Option<OpenGpu>, work: Work) -> Step<(End, Rc<Memory>)> {
        let memory = self.memory(port, gpu, work)?;
        Ok((End::new(&self.adapters[port], work)?, memory))
    }

    fn memory(&mut self, port: &Port, gpu: Option<OpenGpu>, work: Work) -> Step<Rc<Memory>> {
        let adapter = match self.adapters.entry(port.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Adapter::open(port, work)?),
        };
        adapter.memory(gpu, work)
    }

    /// Gives the adapters and the GPUs' memory back, for NCCL.
    pub fn release(&mut self, channel: &Channel) {
        self.loopbacks.clear();
        while let Some((port, _adapter)) = self.adapters.pop_first() {
            announce(channel, "ibv_close_device", Phase::Teardown, &port);
        }
    }
}

/// The memory at both ends of a route.
struct Memories {
    own: Rc<Memory>,
    /// `None` if another node holds it.
    far: Option<Rc<Memory>>,
    remote: verbs::Remote,
}

/// An error of CUDA's ends the job. Any other is a fact about its route.
fn flows(routes: Vec<&RdmaRoute>, links: Vec<Step<(Link, Memories)>>) -> cuda::Result<Vec<Flow<'_>>> {
    match links.iter().filter_map(|it| it.as_ref().err()).find(|it| it.error.api == Api::Cuda) {
        Some(failure) => Err(failure.error.clone()),
        None => Ok(routes.into_iter().zip(links).map(|(route, link)| Flow::new(route, link)).collect()),
    }
}

fn why_unavailable() -> Option<String> {
    match verbs::device_names() {
        Ok(names) if names.is_empty() => {
            Some("libibverbs lists no adapter, so its provider or /dev/infiniband is missing".into())
        }
        Ok(_) => None,
        Err(error) if error.call == VendorError::LOAD => {
            Some(format!("libibverbs cannot be loaded: {}", error.message))
        }
        Err(error) => Some(error.to_string()),
    }
}
