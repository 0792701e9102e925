//! One thread's requests in modelled time. Those that overlap share their links.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::abi::{Completion, Outcome};
use super::path::{Connection, Route};
use super::transfer::Transfer;
use super::{Handle, spend};
use crate::process::node;
use crate::sim::sharing::fair_rates;
use crate::sim::{Picoseconds, seconds};
use crate::spec::{Kind, MAX_NICS, mix};

/// Retries are reported as used up after this long at most. The rest of their time counts only in the statistics.
const LONGEST_RETRY_SECONDS: f64 = 2e-3;
const ERROR_SECONDS: f64 = 5e-6;

pub struct Request {
    pub pair: Handle,
    pub completion: Completion,
    /// `None` if it fails.
    pub transfer: Option<Transfer>,
    route: Route,
    bytes_left: f64,
    latency: Picoseconds,
    /// When it completes, once its last byte has left.
    due: Option<Picoseconds>,
}

/// A connection's requests, from its first post until it has none in flight.
struct Burst {
    connection: Connection,
    noise: f64,
    /// Drawn for the first request that is traffic.
    speed: Option<f64>,
    pairs: Vec<Handle>,
    bytes: u64,
}

impl Burst {
    fn new(connection: Connection) -> Self {
        static BURSTS: [AtomicU64; MAX_NICS] = [const { AtomicU64::new(0) }; MAX_NICS];
        let (node, port) = (node(), connection.0[0].port.index);
        let random = mix(&[node.scenario.seed, node.host.into(), port as u64, BURSTS[port].fetch_add(1, SeqCst)]);
        let noise = 1.0 + node.scenario.noise * (random as f64 / u64::MAX as f64 * 2.0 - 1.0);
        Self { connection, noise, speed: None, pairs: Vec::new(), bytes: 0 }
    }

    fn end(self) {
        if self.bytes > 0 && self.connection.cable_has(Kind::PacketLoss) {
            let [near, far] = self.connection.0;
            near.node.note_losses(near.port, self.bytes, 0);
            far.node.note_losses(far.port, 0, self.bytes);
        }
    }
}

#[derive(Default)]
pub struct Timeline {
    now: Picoseconds,
    /// When the last retries would really run out.
    retries_end: Picoseconds,
    /// In the order of their posts.
    requests: Vec<Request>,
    bursts: Vec<Burst>,
    /// The completion queues that were polled in vain since anything last happened.
    pub polled: Vec<Handle>,
}

impl Timeline {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn uses_region(&self, number: u32) -> bool {
        let transfers = self.requests.iter().filter_map(|request| request.transfer.as_ref());
        transfers.flat_map(|own| [own.near, own.far]).any(|side| side.process.is_own() && side.region.number == number)
    }

    pub fn add(&mut self, pair: Handle, completion: Completion, transfer: Transfer) {
        let connection = transfer.connection;
        let index = self.bursts.iter().position(|burst| burst.connection == connection).unwrap_or_else(|| {
            self.bursts.push(Burst::new(connection));
            self.bursts.len() - 1
        });
        let burst = &mut self.bursts[index];
        let turn = burst.pairs.iter().position(|&known| known == pair).unwrap_or_else(|| {
            burst.pairs.push(pair);
            burst.pairs.len() - 1
        });
        let mut route = connection.route([&transfer.near.region, &transfer.far.region], transfer.is_read, turn);
        if transfer.is_traffic() {
            route.speed *= *burst.speed.get_or_insert_with(|| connection.speed_of_burst(transfer.gpus())) / burst.noise;
            burst.bytes += transfer.bytes;
        }
        let (bytes_left, latency) = (transfer.bytes as f64, seconds(connection.latency_seconds() * burst.noise));
        let transfer = Some(transfer);
        self.requests.push(Request { pair, completion, transfer, route, bytes_left, latency, due: None });
    }

    pub fn add_failure(&mut self, pair: Handle, completion: Completion, retry_seconds: f64) {
        let mut latency = ERROR_SECONDS;
        if completion.outcome == Outcome::RetriesExceeded {
            self.retries_end = self.retries_end.max(self.now + seconds(retry_seconds));
            latency = retry_seconds.min(LONGEST_RETRY_SECONDS);
        }
        let (route, due) = (Route::default(), Some(self.now + seconds(latency)));
        self.requests.push(Request { pair, completion, transfer: None, route, bytes_left: 0.0, latency: 0, due });
    }

    /// Fails what a queue pair has in flight.
    pub fn flush(&mut self, pair: Handle) {
        for request in self.requests.iter_mut().filter(|request| request.pair == pair) {
            (request.completion.outcome, request.transfer, request.due) = (Outcome::Flushed, None, Some(self.now));
        }
    }

    pub fn discard(&mut self, pair: Handle) {
        self.requests.retain(|request| request.pair != pair);
        self.end_bursts();
    }

    /// Runs until a request completes. Returns the time that passed, and all the requests that are complete then.
    pub fn advance(&mut self) -> (Picoseconds, Vec<Request>) {
        let (start, mut complete) = (self.now, Vec::new());
        while complete.is_empty() && !self.is_empty() {
            self.step();
            // A queue pair completes its requests in order.
            let mut waiting = Vec::new();
            complete.extend(self.requests.extract_if(.., |request| {
                let is_complete = request.due.is_some_and(|due| due <= self.now) && !waiting.contains(&request.pair);
                waiting.extend((!is_complete).then_some(request.pair));
                is_complete
            }));
        }
        let elapsed = self.now - start;
        self.end_bursts();
        (elapsed, complete)
    }

    /// Moves on to the next moment at which a request has sent its last byte, or is due.
    fn step(&mut self) {
        let (mut seen, mut sending, mut step) = (Vec::new(), Vec::<&mut Request>::new(), Picoseconds::MAX);
        for request in &mut self.requests {
            match request.due {
                Some(due) if !seen.contains(&request.pair) => step = step.min(due.saturating_sub(self.now)),
                None if sending.iter().all(|other| other.pair != request.pair) => {
                    seen.push(request.pair);
                    sending.push(request);
                    continue;
                }
                _ => continue,
            }
            seen.push(request.pair);
        }
        let demands: Vec<_> = sending.iter().map(|own| (own.route.links.as_slice(), own.route.limit)).collect();
        let rates: Vec<_> =
            fair_rates(&demands).iter().zip(&sending).map(|(rate, own)| rate * own.route.speed / 1e12).collect();
        let time_left = |request: &Request, rate: f64| (request.bytes_left / rate).ceil() as Picoseconds;
        step = sending.iter().zip(&rates).fold(step, |step, (request, &rate)| step.min(time_left(request, rate)));
        self.now += step;
        for (request, rate) in sending.into_iter().zip(rates) {
            request.due = (time_left(request, rate) <= step).then_some(self.now + request.latency);
            request.bytes_left -= rate * step as f64;
        }
    }

    fn end_bursts(&mut self) {
        let is_over = |burst: &mut Burst| self.requests.iter().all(|request| !burst.pairs.contains(&request.pair));
        self.bursts.extract_if(.., is_over).for_each(Burst::end);
        if self.is_empty() {
            spend(self.now.max(self.retries_end) as f64 / 1e12);
            *self = Self::default();
        }
    }
}
