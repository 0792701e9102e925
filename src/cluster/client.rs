//! A member's connection to the leader.

use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::link::{self, Broken, Link, Side};
use super::message::{Hello, Order, Report};

const ATTEMPT_TIME: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const BEAT_CHECK: Duration = Duration::from_millis(500);

pub struct Client {
    /// Shared with the thread that beats while this one runs tests.
    link: Arc<Mutex<Link>>,
    silence: Duration,
}

pub enum Failure {
    /// The leader may not be up yet.
    Unreached(String),
    Refused(String),
}

impl Client {
    /// Tries until the leader answers or `give_up` says so. The error says what went wrong last.
    pub fn join(
        leader: &(String, u16),
        token: &[u8],
        hello: &Hello,
        silence: Duration,
        mut give_up: impl FnMut() -> bool,
    ) -> Result<Self, String> {
        let (sender, attempts) = mpsc::sync_channel(0);
        let (leader, token, hello) = (leader.clone(), token.to_vec(), hello.clone());
        // On a thread, since looking up a name can block for long.
        std::thread::spawn(move || {
            let mut pause = SHORTEST_PAUSE;
            loop {
                let attempt = Self::try_once(&leader, &token, &hello, silence);
                let last = !matches!(attempt, Err(Failure::Unreached(_)));
                if sender.send(attempt).is_err() || last {
                    return;
                }
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        });
        let mut why = String::from("it did not answer");
        while !give_up() {
            match attempts.recv_timeout(SHORTEST_PAUSE) {
                Ok(Ok(client)) => return Ok(client),
                Ok(Err(Failure::Refused(reason))) => return Err(format!("it refused, since {reason}")),
                Ok(Err(Failure::Unreached(reason))) => why = reason,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Err(why)
    }

    pub fn try_once(leader: &(String, u16), token: &[u8], hello: &Hello, silence: Duration) -> Result<Self, Failure> {
        let unreached = |error: std::io::Error| Failure::Unreached(error.to_string());
        let mut link = Link::new(connect(leader).map_err(unreached)?, Side::Member, token).map_err(unreached)?;
        let (started, mut introduced) = (Instant::now(), false);
        while started.elapsed() < ATTEMPT_TIME {
            link::wait(&mut [link.poll_fd()], BEAT_CHECK);
            match link.receive() {
                Ok(Some(Order::Welcome)) => {
                    let link = Arc::new(Mutex::new(link));
                    let shared = Arc::downgrade(&link);
                    std::thread::spawn(move || beat(&shared));
                    return Ok(Self { link, silence });
                }
                Ok(Some(Order::Refused(reason))) => return Err(Failure::Refused(reason)),
                Ok(None) if link.is_greeted() && !introduced => {
                    link.send(hello);
                    introduced = true;
                }
                Ok(_) => {}
                Err(Broken::Closed) if introduced => {
                    return Err(Failure::Unreached("it hung up, as it does if FABCHECK_TOKEN differs".into()));
                }
                Err(broken) => return Err(Failure::Unreached(broken.to_string())),
            }
        }
        Err(Failure::Unreached("the port is open, but no fabcheck answered".into()))
    }

    pub fn send(&self, report: &Report) {
        lock(&self.link).send(report);
    }

    /// Waits at most this long for an order.
    pub fn receive(&self, most: Duration) -> Result<Option<Order>, Broken> {
        let mut link = lock(&self.link);
        link.beat();
        link::wait(&mut [link.poll_fd()], most);
        match link.receive()? {
            None => link.check_silence(self.silence).map(|()| None),
            order => Ok(order),
        }
    }
}

/// A host may be given as several addresses, with commas between them.
fn connect((hosts, port): &(String, u16)) -> std::io::Result<TcpStream> {
    let mut last = Err(std::io::Error::other("the name has no address"));
    for host in hosts.split(',') {
        for address in (host, *port).to_socket_addrs()? {
            last = last.or_else(|_| TcpStream::connect_timeout(&address, ATTEMPT_TIME));
        }
    }
    last
}

fn lock(link: &Mutex<Link>) -> MutexGuard<'_, Link> {
    link.lock().unwrap_or_else(PoisonError::into_inner)
}

fn beat(link: &Weak<Mutex<Link>>) {
    while link.upgrade().map(|link| lock(&link).beat()).is_some() {
        std::thread::sleep(BEAT_CHECK);
    }
}
