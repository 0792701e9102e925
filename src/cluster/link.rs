//! One TCP connection that carries authenticated messages, and never blocks.
//!
//! Each end first sends a fixed greeting and a random nonce. Every message after that is a length, JSON and an
//! HMAC-SHA-256 tag, under a key made from the job's token and both nonces. So a first message proves the token, and
//! none can be replayed. Nothing is encrypted.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use nix::poll::{PollFd, PollFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::Sha256;

const GREETING: &[u8] = b"fabcheck1";
const NONCE_BYTES: usize = 32;
const LENGTH_BYTES: usize = 4;
const TAG_BYTES: usize = 32;
/// The limit on a message from a peer that has not yet proved the token.
const MAX_UNPROVEN_BYTES: usize = 4096;
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;
const BEAT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Leader,
    Member,
}

#[derive(Debug, Clone, PartialEq, Eq, strum::Display)]
pub enum Broken {
    #[strum(to_string = "the connection closed")]
    Closed,
    #[strum(to_string = "it fell silent for {0} s")]
    Silent(u64),
    #[strum(to_string = "the peer is not fabcheck")]
    Stranger,
    #[strum(to_string = "the peer has another job token")]
    WrongToken,
    #[strum(to_string = "it sent a message over the size limit")]
    TooLong,
    #[strum(to_string = "it sent a message that cannot be read")]
    Garbled,
}

enum Key {
    Awaited { token: Vec<u8>, nonce: [u8; NONCE_BYTES] },
    Agreed(Hmac<Sha256>),
}

pub struct Link {
    stream: TcpStream,
    side: Side,
    key: Key,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    /// How much of the outbox has gone.
    written: usize,
    sent: u64,
    received: u64,
    heard_at: Instant,
    spoke_at: Instant,
}

impl Link {
    pub fn new(stream: TcpStream, side: Side, token: &[u8]) -> std::io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let mut nonce = [0; NONCE_BYTES];
        getrandom::fill(&mut nonce).map_err(|error| std::io::Error::other(error.to_string()))?;
        let (key, now) = (Key::Awaited { token: token.into(), nonce }, Instant::now());
        let (inbox, outbox) = (Vec::new(), [GREETING, &nonce].concat());
        let mut link =
            Self { stream, side, key, inbox, outbox, written: 0, sent: 0, received: 0, heard_at: now, spoke_at: now };
        link.flush();
        Ok(link)
    }

    /// Whether the peer's greeting has come. Until then nothing can be sent.
    pub fn is_greeted(&self) -> bool {
        matches!(self.key, Key::Agreed(_))
    }

    fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        let writing = if self.is_flushed() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.stream.as_fd(), PollFlags::POLLIN | writing)
    }

    /// A failure to write shows in [`Link::receive`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.send_bytes(&serde_json::to_vec(message).expect("messages are plain data"));
    }

    /// Keeps the peer from taking this end for dead.
    pub fn beat(&mut self) {
        if self.is_flushed() && self.spoke_at.elapsed() >= BEAT_INTERVAL {
            self.send_bytes(&[]);
        }
        self.flush();
    }

    fn send_bytes(&mut self, body: &[u8]) {
        let Some(mac) = self.mac(self.side, self.sent, body) else { return };
        self.outbox.extend(u32::try_from(body.len()).unwrap_or(u32::MAX).to_be_bytes());
        self.outbox.extend(body);
        self.outbox.extend(mac.finalize().into_bytes());
        self.sent += 1;
        self.spoke_at = Instant::now();
        self.flush();
    }

    pub fn flush(&mut self) {
        while self.written < self.outbox.len() {
            match self.stream.write(&self.outbox[self.written..]) {
                Ok(count) if count > 0 => self.written += count,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return,
                _ => break,
            }
        }
        (self.outbox, self.written) = (Vec::new(), 0);
    }

    pub fn check_silence(&self, limit: Duration) -> Result<(), Broken> {
        if self.heard_at.elapsed() > limit { Err(Broken::Silent(limit.as_secs())) } else { Ok(()) }
    }

    /// The next message, if all of it has come.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Broken> {
        self.flush();
        if !self.is_greeted() && !self.read_greeting()? {
            return Ok(None);
        }
        while let Some(body) = self.read_frame()? {
            if !body.is_empty() {
                return serde_json::from_slice(&body).map(Some).map_err(|_| Broken::Garbled);
            }
        }
        Ok(None)
    }

    fn read_greeting(&mut self) -> Result<bool, Broken> {
        let whole = self.fill(GREETING.len() + NONCE_BYTES)?;
        if self.inbox.iter().zip(GREETING).any(|(got, expected)| got != expected) {
            return Err(Broken::Stranger);
        }
        if whole && let Key::Awaited { token, nonce } = &self.key {
            let theirs = &self.inbox[GREETING.len()..];
            let nonces = if self.side == Side::Leader { [nonce, theirs] } else { [theirs, nonce] };
            let key = keyed(token).chain_update(nonces.concat()).finalize().into_bytes();
            self.key = Key::Agreed(keyed(&key));
            self.inbox.clear();
        }
        Ok(whole)
    }

    fn read_frame(&mut self) -> Result<Option<Vec<u8>>, Broken> {
        self.fill(LENGTH_BYTES)?;
        let Some(&length) = self.inbox.first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
        let length = u32::from_be_bytes(length) as usize;
        if length > if self.received == 0 { MAX_UNPROVEN_BYTES } else { MAX_MESSAGE_BYTES } {
            return Err(Broken::TooLong);
        }
        if !self.fill(LENGTH_BYTES + length + TAG_BYTES)? {
            return Ok(None);
        }
        let frame = std::mem::take(&mut self.inbox);
        let (body, tag) = frame[LENGTH_BYTES..].split_at(length);
        let peer = if self.side == Side::Leader { Side::Member } else { Side::Leader };
        self.mac(peer, self.received, body).and_then(|mac| mac.verify_slice(tag).ok()).ok_or(Broken::WrongToken)?;
        self.received += 1;
        Ok(Some(body.into()))
    }

    /// Reads until the inbox holds `wanted` bytes, and no further. False if they have not come yet.
    fn fill(&mut self, wanted: usize) -> Result<bool, Broken> {
        let before = self.inbox.len();
        let read = (&self.stream).take(wanted.saturating_sub(before) as u64).read_to_end(&mut self.inbox);
        if self.inbox.len() > before {
            self.heard_at = Instant::now();
        }
        match read {
            _ if self.inbox.len() >= wanted => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            _ => Err(Broken::Closed),
        }
    }

    fn mac(&self, sender: Side, number: u64, body: &[u8]) -> Option<Hmac<Sha256>> {
        let Key::Agreed(key) = &self.key else { return None };
        Some(key.clone().chain_update([sender as u8]).chain_update(number.to_be_bytes()).chain_update(body))
    }
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// Sleeps until one of the sockets is ready, a signal comes or the time is over.
pub fn wait(sockets: &mut [PollFd], most: Duration) {
    let _ = nix::poll::poll(sockets, u16::try_from(most.as_millis()).unwrap_or(u16::MAX));
}
