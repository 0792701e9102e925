//! A worker's life: take a job, stream its events, wait for the next.
#![warn(clippy::wildcard_enum_match_arm)]

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;
use nix::sys::signal::Signal;

use super::channel::Channel;
use super::collective;
use super::copy::{Copier, SustainedCopies};
use super::driver::Driver;
use super::gpu::Tester;
use super::probe::Prober;
use super::protocol::{Assignment, Event, Order, STARVED};
use super::rdma::Sender;
use super::soak::{self, FullPower, Sensors, Traffic};
use crate::host::without_sysroot;
use crate::model::{GpuJob, Job, Library, Moment, Soak, Unavailable};
use crate::sys::cuda;
use crate::sys::process::exit_now;

#[derive(Default)]
struct Worker {
    prober: Prober,
    driver: Driver,
    tester: Tester,
    copier: Copier,
    sender: Sender,
}

/// The supervisor's socket is standard input.
pub fn serve(supervisor: u32) -> Result<std::convert::Infallible> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    ensure!(std::os::unix::process::parent_id() == supervisor, "a worker must be started by fabcheck itself");
    // Unwinding would free GPU memory, which can block for ever.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        exit_now(101)
    }));
    let socket = std::io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from);
    let channel = socket.and_then(Channel::new).unwrap_or_else(|error| starve(&error));
    let mut worker = Worker::default();
    loop {
        if let Order::Start(assignment) = channel.receive() {
            worker.run(&assignment, &channel).unwrap_or_else(|error| channel.fail(error));
            // The probe turns the errors of vendor libraries into facts, and a shortage is none.
            if assignment.job == Job::FIRST_PROBE {
                exit_if_starved();
            }
            channel.send(&Event::Finished);
        }
    }
}

/// Ends the process if it has run out of descriptors or threads.
pub(super) fn exit_if_starved() {
    check_room().unwrap_or_else(|error| starve(&error));
}

fn check_room() -> std::io::Result<()> {
    const SPARE_DESCRIPTORS: usize = 12;
    (0..SPARE_DESCRIPTORS).map(|_| std::io::stdin().as_fd().try_clone_to_owned()).collect::<Result<Vec<_>, _>>()?;
    std::thread::Builder::new().spawn(|| ()).map(|thread| drop(thread.join()))
}

fn starve(error: &std::io::Error) -> ! {
    eprintln!("{error}");
    exit_now(STARVED)
}

impl Worker {
    fn run(&mut self, assignment: &Assignment, channel: &Channel) -> cuda::Result<()> {
        match &assignment.job {
            Job::Probe { moment } => {
                self.prober.sample(*moment, &assignment.skip, channel);
                if *moment == Moment::Before && assignment.find_nccl {
                    match self.driver.nccl(assignment, channel) {
                        Ok(nccl) => channel.fact(Library {
                            path: nccl.library.path.clone().map(without_sysroot),
                            ..nccl.library.clone()
                        }),
                        Err(error) => channel.fact(Unavailable { source: Library::NCCL.into(), reason: error.message }),
                    }
                }
                Ok(())
            }
            Job::Enumerate => self.driver.enumerate(channel),
            Job::Gpu(job @ GpuJob { soak: Some(soak), .. }) => self.soak(job, soak, assignment, channel),
            Job::Gpu(job) => {
                self.tester.run(job, assignment, &mut self.driver, channel, |gpu| match assignment.copies_follow {
                    true => self.copier.pin_ahead(gpu, assignment, channel),
                    false => Ok(()),
                })
            }
            Job::Copy(job) => self.copier.run(job, assignment, &mut self.driver, channel),
            Job::Rdma(job) => self.sender.run(job, assignment, &mut self.driver, channel),
            Job::Collective(job) => {
                self.tester.release(channel);
                self.sender.release(channel);
                self.copier.release(channel)?;
                collective::run(job, assignment, &mut self.driver, channel)
            }
            Job::Unknown => Ok(()),
        }
    }

    /// The traffic gets its memory first, since the load takes all that is left.
    fn soak(&mut self, job: &GpuJob, soak: &Soak, assignment: &Assignment, channel: &Channel) -> cuda::Result<()> {
        let Self { driver, tester, copier, sender, .. } = self;
        let collectives = soak.collectives.as_ref().map(|job| collective::sustain(job, assignment, driver, channel));
        let mut collectives = collectives.transpose()?;
        soak.copies.iter().try_for_each(|job| copier.open(job, assignment, driver, channel))?;
        let mut rdma = soak.rdma.as_ref().map(|job| sender.sustain(job, assignment, driver, channel)).transpose()?;
        let sensors = Sensors::open(&job.gpus, assignment, channel);
        let spared = job.spared.iter().copied().chain(sensors.gpus_with_other_users(channel)).collect();
        let load = tester.start_load((&GpuJob { spared, ..job.clone() }, soak), assignment, driver, channel)?;
        let copies = soak.copies.as_ref().map(|job| SustainedCopies::new(copier, &job.batches, driver, channel));
        let mut copies = copies.transpose()?;
        let traffic = [
            copies.as_mut().map(|it| it as &mut dyn Traffic),
            rdma.as_mut().map(|it| it as &mut dyn Traffic),
            collectives.as_mut().map(|it| it as &mut dyn Traffic),
        ];
        let power = FullPower { load, sensors };
        let time = Duration::from_secs_f64(soak.duration_s);
        let done = soak::run(time, Some(power), &mut traffic.into_iter().flatten().collect_vec(), assignment, channel);
        done.unwrap_or_else(|error| channel.fail(error));
        collectives.map_or(Ok(()), |sweeper| sweeper.team.dissolve())
    }
}
