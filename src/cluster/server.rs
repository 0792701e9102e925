//! The leader's end of every connection, served from one thread.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::link::{self, Broken, Link, Side};
use super::message::{Hello, Order, Report};
use crate::model::TaskRank;

/// How long a connection may take to prove the token. A member that misses it connects again.
const PROOF_TIME: Duration = Duration::from_secs(10);
/// Room for unproven connections, beyond one for each task. The oldest makes way.
const MAX_STRAYS: usize = 64;

#[derive(Debug, PartialEq)]
pub enum ServerEvent {
    Joined(Hello),
    Reported(TaskRank, Report),
    Lost(TaskRank, Broken),
    /// Another fabcheck was turned away, for this reason.
    Refused(String),
}

enum Slot {
    Empty,
    Taken(Box<Link>),
    Vacated,
}

pub struct Server {
    listener: TcpListener,
    token: Vec<u8>,
    own: Hello,
    silence: Duration,
    unproven: VecDeque<(Instant, Link)>,
    slots: Vec<Slot>,
    admits: bool,
}

impl Server {
    /// Listens on loopback only if that is where the members will look.
    pub fn bind((host, port): &(String, u16), token: &[u8], own: Hello, silence: Duration) -> Result<Self> {
        let listener = match host.parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => TcpListener::bind((address, *port)),
            _ if host == "localhost" => TcpListener::bind((Ipv4Addr::LOCALHOST, *port)),
            _ => TcpListener::bind((Ipv6Addr::UNSPECIFIED, *port))
                .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port))),
        };
        let listener = listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let listener = listener
            .with_context(|| format!("cannot listen on port {port}: choose another with --leader HOST:PORT"))?;
        allow_open_files(2 * own.tasks as u64 + 1024);
        let slots = (0..own.tasks).map(|_| Slot::Empty).collect();
        Ok(Self { listener, token: token.into(), own, silence, unproven: VecDeque::new(), slots, admits: true })
    }

    /// Where rank 0's own member connects.
    pub fn own_address(&self) -> Result<(String, u16)> {
        let address = self.listener.local_addr()?;
        let host = match address.ip() {
            ip if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            ip => ip,
        };
        Ok((host.to_string(), address.port()))
    }

    pub fn stop_admitting(&mut self) {
        self.admits = false;
    }

    pub fn send(&mut self, task: TaskRank, order: &Order) {
        if let Some(Slot::Taken(link)) = self.slots.get_mut(task) {
            link.send(order);
        }
    }

    /// Waits at most this long for something to happen.
    pub fn listen(&mut self, most: Duration) -> Vec<ServerEvent> {
        let taken =
            self.slots.iter().filter_map(|slot| if let Slot::Taken(link) = slot { Some(&**link) } else { None });
        let links = self.unproven.iter().map(|(_, link)| link).chain(taken).map(Link::poll_fd);
        link::wait(&mut links.chain([PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)]).collect::<Vec<_>>(), most);
        let mut events = Vec::new();
        self.accept();
        for (since, mut link) in std::mem::take(&mut self.unproven) {
            match link.receive::<Hello>() {
                Ok(Some(hello)) => events.push(self.admit(link, hello)),
                Ok(None) if since.elapsed() < PROOF_TIME => self.unproven.push_back((since, link)),
                Err(Broken::WrongToken) => events.push(ServerEvent::Refused("it had another job token".into())),
                _ => tracing::debug!("dropped a stray connection"),
            }
        }
        for (task, slot) in self.slots.iter_mut().enumerate() {
            if let Slot::Taken(link) = slot
                && let Err(broken) =
                    drain(link, self.silence, |report| events.push(ServerEvent::Reported(task, report)))
            {
                *slot = Slot::Vacated;
                events.push(ServerEvent::Lost(task, broken));
            }
        }
        events
    }

    fn accept(&mut self) {
        // Bounded, so that a flood cannot keep the members waiting.
        for _ in 0..MAX_STRAYS {
            let Ok((stream, _)) = self.listener.accept() else { return };
            if self.unproven.len() >= self.slots.len() + MAX_STRAYS {
                self.unproven.pop_front();
            }
            self.unproven.extend(Link::new(stream, Side::Leader, &self.token).ok().map(|link| (Instant::now(), link)));
        }
    }

    fn admit(&mut self, mut link: Link, hello: Hello) -> ServerEvent {
        let (own, rank) = (&self.own, hello.rank);
        let refusal = match self.slots.get_mut(rank) {
            _ if (&hello.version, &hello.command) != (&own.version, &own.command) => format!(
                "rank {rank} runs `{}` of fabcheck {}, and the leader `{}` of {}",
                hello.command, hello.version, own.command, own.version
            ),
            _ if hello.tasks != own.tasks => {
                format!("rank {rank} counts {} nodes, and the leader {}", hello.tasks, own.tasks)
            }
            Some(Slot::Empty) if !self.admits => format!("rank {rank} came after --join-timeout"),
            Some(slot @ Slot::Empty) => {
                link.send(&Order::Welcome);
                *slot = Slot::Taken(Box::new(link));
                return ServerEvent::Joined(hello);
            }
            _ => format!("rank {rank} is taken"),
        };
        link.send(&Order::Refused(refusal.clone()));
        ServerEvent::Refused(refusal)
    }

    /// Tells every member the exit code, and waits a little for them to hang up, so that none misses it.
    pub fn dismiss(mut self, exit: u8, most: Duration) {
        let end = Instant::now() + most;
        (0..self.slots.len()).for_each(|task| self.send(task, &Order::Exit(exit)));
        while self.slots.iter().skip(1).any(|slot| matches!(slot, Slot::Taken(_))) && Instant::now() < end {
            self.listen(end.saturating_duration_since(Instant::now()));
        }
    }
}

fn drain(link: &mut Link, silence: Duration, mut take: impl FnMut(Report)) -> Result<(), Broken> {
    while let Some(report) = link.receive()? {
        take(report);
    }
    link.beat();
    link.check_silence(silence)
}

/// The usual soft limit of 1,024 is too low for a large job.
fn allow_open_files(wanted: u64) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < wanted
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpStream;

    use super::*;
    use crate::cluster::client::Client;

    const PATIENT: Duration = Duration::from_secs(60);

    fn hello(rank: TaskRank) -> Hello {
        Hello { rank, tasks: 2, ..Hello::default() }
    }

    fn server(silence: Duration) -> Server {
        Server::bind(&("127.0.0.1".into(), 0), b"token", hello(0), silence).unwrap()
    }

    fn next(server: &mut Server) -> ServerEvent {
        (0..600).find_map(|_| server.listen(Duration::from_millis(100)).pop()).expect("nothing was heard")
    }

    /// What the server hears of one attempt to join, and how that ends for the member.
    fn join(server: &mut Server, token: &'static [u8], hello: Hello) -> (ServerEvent, Option<Client>) {
        let address = server.own_address().unwrap();
        let member = std::thread::spawn(move || Client::try_once(&address, token, &hello, PATIENT).ok());
        (next(server), member.join().unwrap())
    }

    #[test]
    fn strays_do_not_keep_a_member_out() {
        let mut server = server(PATIENT);
        let address = server.own_address().unwrap();
        let mut strays: Vec<_> = (0..100).map(|_| TcpStream::connect(&address).unwrap()).collect();
        strays[98].write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        strays[99].write_all(&[&b"fabcheck1"[..], &[0xff; 40]].concat()).unwrap();
        let (events, client) = join(&mut server, b"token", hello(1));
        assert_eq!(events, ServerEvent::Joined(hello(1)));
        assert!(server.unproven.len() <= 2 + MAX_STRAYS);

        let report = Report::UniqueId { group: 3, id: vec![7; 128] };
        client.as_ref().unwrap().send(&report);
        assert_eq!(next(&mut server), ServerEvent::Reported(1, report));
        drop(client);
        assert_eq!(next(&mut server), ServerEvent::Lost(1, Broken::Closed));
    }

    #[test]
    fn a_wrong_token_size_or_rank_is_refused() {
        let mut server = server(PATIENT);
        let _first = join(&mut server, b"token", hello(1));
        for (token, hello, why) in [
            (&b"other"[..], hello(0), "another job token"),
            (b"token", Hello { tasks: 3, ..hello(0) }, "counts 3 nodes"),
            (b"token", hello(1), "rank 1 is taken"),
        ] {
            let (events, client) = join(&mut server, token, hello);
            assert!(matches!(&events, ServerEvent::Refused(reason) if reason.contains(why)), "{events:?}");
            assert!(client.is_none());
        }
    }

    #[test]
    fn a_member_that_falls_silent_is_lost() {
        let mut server = server(PATIENT);
        let _member = join(&mut server, b"token", hello(1));
        server.silence = Duration::from_millis(50);
        assert_eq!(next(&mut server), ServerEvent::Lost(1, Broken::Silent(0)));
    }
}
