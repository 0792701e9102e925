//! One task of a job that a launcher started. `cluster` and `nccl` share this.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::console::Console;
use super::live::{self, LiveFlags, Session, finish_hook, positive_seconds};
use super::output::{BadNodes, OutputFlags};
use super::{Exit, redaction};
use crate::cluster::client::Client;
use crate::cluster::evidence::Gathered;
use crate::cluster::launcher::{self, Address, Launch, Overrides, Variables};
use crate::cluster::leader::Leader;
use crate::cluster::member::{Member, Parting};
use crate::cluster::message::Hello;
use crate::cluster::rank_zero;
use crate::cluster::server::Server;
use crate::model::{Bundle, Cluster, Command, Request};
use crate::rules;
use crate::text::printable;

/// A peer is taken for dead after three times `--stall` without a sign of life, and never sooner than this.
const MIN_SILENCE: Duration = Duration::from_secs(10);
/// A launcher answers as soon as all its tasks have started.
const LONGEST_ASKING_S: f64 = 120.0;
const DISMISSAL_TIME: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(next_help_heading = "Joining a job")]
pub struct JoinFlags {
    /// Where rank 0 listens [default: as the launcher says]
    #[arg(long, value_name = "HOST:PORT", env = "FABCHECK_LEADER")]
    leader: Option<Address>,
    /// This task's number, from 0 [default: as the launcher says]
    #[arg(long, value_name = "N")]
    rank: Option<usize>,
    /// The number of tasks [default: as the launcher says]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// How long to wait for the other tasks
    #[arg(long, value_name = "T", value_parser = positive_seconds, default_value = "10m")]
    join_timeout: f64,
}

impl JoinFlags {
    /// nccl-tests heeds only MPI. When standing in for it, the variables that a pod has anyway make no job.
    pub fn launch(&self, timeout_s: Option<f64>, stands_in: bool) -> Result<Option<Launch>> {
        let mut variables = environment();
        if stands_in && self.nodes.is_none() && self.leader.is_none() {
            let is_torchruns = variables.contains_key("TORCHELASTIC_RUN_ID");
            variables.retain(|name, _| name != "JOB_COMPLETION_INDEX" && (name != "RANK" || is_torchruns));
        }
        let patience =
            Duration::from_secs_f64(self.join_timeout.min(timeout_s.unwrap_or(f64::MAX)).min(LONGEST_ASKING_S));
        let overrides = Overrides { leader: self.leader.clone(), rank: self.rank, tasks: self.nodes };
        launcher::detect(&variables, &overrides, |rank| rank_zero::ask(&variables, rank, patience))
    }
}

pub fn environment() -> Variables {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

pub struct LaunchedTask {
    pub command: Command,
    pub launch: Launch,
    pub keeps_a_bundle: bool,
    pub bad_nodes: Option<BadNodes>,
}

impl LaunchedTask {
    /// `across_s` is what the tests across nodes add to the default time limit.
    pub fn run(&self, live: &LiveFlags, join: &JoinFlags, request: Request, across_s: f64) -> Result<Exit> {
        live.output.redact.into_iter().for_each(redaction::start);
        redaction::learn_hosts(self.launch.hosts.iter().chain([&self.launch.leader.0]));
        let mut request = live.apply(request)?;
        request.limits.timeout_s += if live.timeout.is_none() { join.join_timeout + across_s } else { 0.0 };
        let join_by = Instant::now() + Duration::from_secs_f64(join.join_timeout);
        tracing::debug!("{}", self.launch);
        if self.launch.rank == 0 {
            self.lead(live.start(self.command.clone(), request, self.keeps_a_bundle)?, join_by)
        } else {
            // The files of --out are rank 0's to write.
            let output = OutputFlags { redact: live.output.redact, ..OutputFlags::default() }.open()?;
            let mut session = live::start(self.command.clone(), request, output, live.hook)?;
            live.open_records(&mut session)?;
            self.follow(session, join_by)
        }
    }

    fn lead(&self, mut session: Session, join_by: Instant) -> Result<Exit> {
        let Launch { launcher, tasks, hosts, leader, token, .. } = &self.launch;
        let header = Bundle { nodes: Vec::new(), ..session.bundle.clone() };
        let server = Server::bind(leader, token, self.hello(&header), silence(&header.request))?;
        let (address, deadline) = (server.own_address()?, session.supervisor.deadline());
        let leader = Leader::new(server, Gathered::new(header, launcher, *tasks, hosts), join_by, deadline);
        let leader = std::thread::Builder::new().spawn(|| leader.run()).context("cannot start a thread")?;
        let client = Client::join(&address, token, &self.hello(&session.bundle), patience(&session), || {
            Instant::now() >= deadline.max(join_by)
        });
        let client = client.map_err(|why| anyhow!("rank 0 cannot reach its own port {}: {why}", address.1))?;
        let mut member = Member::new(&mut session, &self.launch, client);
        let parting = member.serve();
        // Hanging up now would look like a death, and lose the last words.
        let _connection = member.into_mailbox();
        session.end_workers();
        live::record_own_node(&mut session);
        let (bundle, server) = leader.join().map_err(|_| anyhow!("the thread that leads the job failed"))?;
        let exit = parting.and_then(|_| self.report(session, bundle));
        // Only now, since a launcher kills the job at the first task that exits with a failure.
        server.dismiss(exit.as_ref().unwrap_or(&Exit::Refused).code(), DISMISSAL_TIME);
        exit
    }

    fn report(&self, mut session: Session, mut bundle: Bundle) -> Result<Exit> {
        if bundle.nodes.is_empty() {
            bundle.nodes.append(&mut session.bundle.nodes);
        }
        let listed = self.bad_nodes.as_ref().map(|list| {
            rules::judge(&mut bundle);
            list.write(&bundle)
        });
        session.bundle = bundle;
        let exit = live::finish(session)?;
        listed.transpose().map(|_| exit)
    }

    fn follow(&self, mut session: Session, join_by: Instant) -> Result<Exit> {
        let Launch { leader, token, .. } = &self.launch;
        let give_up = || Instant::now() >= join_by || session.supervisor.ending().is_some();
        let why = match Client::join(leader, token, &self.hello(&session.bundle), patience(&session), give_up) {
            Ok(client) => {
                let parting = Member::new(&mut session, &self.launch, client).serve();
                session.end_workers();
                live::record_own_node(&mut session);
                match parting? {
                    Parting::Dismissed(code) => return Ok(exit_of(code)),
                    Parting::Alone(why) => why,
                }
            }
            Err(why) => format!("the leader at {} port {} was not reached: {why}", leader.0, leader.1),
        };
        self.finish_alone(session, why)
    }

    /// Standard output stays rank 0's.
    fn finish_alone(&self, mut session: Session, why: String) -> Result<Exit> {
        if self.keeps_a_bundle && session.bundle.nodes[0].attempts.is_empty() {
            session.examine()?;
            session.end_workers();
        }
        live::record_own_node(&mut session);
        let Session { mut bundle, observer: Console { mut output, hook, .. }, .. } = session;
        tracing::warn!("{} ends alone, since {}", printable(&bundle.host), printable(&why));
        bundle.cluster = Some(Cluster { cut_short: Some(why), ..Cluster::default() });
        rules::judge(&mut bundle);
        if self.keeps_a_bundle {
            output.name_default_bundle(&bundle);
        }
        if hook {
            return Ok(finish_hook(&bundle, output, |mut output| output.save_bundle(&bundle)));
        }
        output.save_bundle(&bundle)?;
        Ok(bundle.verdict.status.into())
    }

    fn hello(&self, bundle: &Bundle) -> Hello {
        let boot_id = crate::host::system::boot_id();
        let (version, command, host) = (bundle.version.clone(), self.command.clone(), bundle.host.clone());
        let Launch { rank, tasks, .. } = self.launch;
        Hello { version, command, rank, tasks, host, boot_id: boot_id.unwrap_or_default() }
    }
}

fn silence(request: &Request) -> Duration {
    Duration::from_secs_f64(3.0 * request.limits.stall_s).max(MIN_SILENCE)
}

/// The leader is silent while it judges and saves, so a member waits longer for it.
fn patience(session: &Session) -> Duration {
    2 * silence(&session.bundle.request)
}

fn exit_of(code: Option<u8>) -> Exit {
    let known =
        [Exit::Fine, Exit::Fault, Exit::Refused, Exit::Inconclusive].into_iter().find(|it| Some(it.code()) == code);
    known.or(code.map(Exit::AsNcclTests)).unwrap_or(Exit::Inconclusive)
}
