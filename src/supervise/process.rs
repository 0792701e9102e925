//! One worker process, seen from outside. Nothing here blocks.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::transcript::Transcript;
use crate::worker::protocol::{Event, Order};

/// So that a flood from one worker cannot keep the supervisor from its deadlines.
const READ_AT_ONCE: u64 = 256 << 10;
const LONGEST_EVENT: usize = 128 << 20;

/// What to start as a worker.
#[derive(Clone)]
pub struct Program {
    pub path: OsString,
    pub args: Vec<OsString>,
}

impl Program {
    /// The running binary, even if its file has been replaced since.
    pub fn this_binary() -> Self {
        Self { path: "/proc/self/exe".into(), args: vec!["worker".into(), std::process::id().to_string().into()] }
    }
}

/// `None` removes a variable.
pub type Environment = BTreeMap<String, Option<String>>;

struct Pipe {
    reader: Option<io::PipeReader>,
    transcript: Transcript,
}

pub struct Process {
    child: Child,
    socket: UnixStream,
    connected: bool,
    unsent: Vec<u8>,
    unread: Vec<u8>,
    stdout: Pipe,
    stderr: Pipe,
}

impl Process {
    /// The worker gets a socket and pipes of its own, and its own process group, so that Ctrl-C reaches only the supervisor.
    pub fn spawn(program: &Program, environment: &Environment) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let ((stdout, their_stdout), (stderr, their_stderr)) = (Pipe::new()?, Pipe::new()?);
        let mut command = Command::new(&program.path);
        command.arg0("fabcheck").args(&program.args).process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(their_stdout).stderr(their_stderr);
        for (name, value) in environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(Self {
            child: command.spawn()?,
            socket,
            connected: true,
            unsent: Vec::new(),
            unread: Vec::new(),
            stdout,
            stderr,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, order: &Order) {
        self.unsent.extend(serde_json::to_vec(order).expect("orders are plain data"));
        self.unsent.push(b'\n');
        self.flush();
    }

    fn flush(&mut self) {
        if !self.unsent.is_empty()
            && let Ok(sent) = self.socket.write(&self.unsent)
        {
            self.unsent.drain(..sent);
        }
    }

    /// The events that have arrived, or how the worker broke the protocol.
    pub fn receive(&mut self) -> Result<Vec<Event>, String> {
        self.flush();
        let known = self.unread.len();
        self.connected &= read_ready(&self.socket, &mut self.unread);
        // After the socket, so that output which came before an event is not left behind it.
        self.stdout.drain();
        self.stderr.drain();
        let Some(last) = memchr::memrchr(b'\n', &self.unread[known..]) else {
            return if self.unread.len() > LONGEST_EVENT {
                Err("it sent an endless line".into())
            } else {
                Ok(Vec::new())
            };
        };
        let lines: Vec<u8> = self.unread.drain(..=known + last).collect();
        let events = serde_json::Deserializer::from_slice(&lines).into_iter();
        events.collect::<Result<_, _>>().map_err(|error| format!("it sent nonsense ({error})"))
    }

    /// Standard output and standard error since the last call.
    pub fn take_output(&mut self) -> [Transcript; 2] {
        [&mut self.stdout, &mut self.stderr].map(|pipe| std::mem::take(&mut pipe.transcript))
    }

    /// The lines of standard error since the last call. The first call starts to keep them.
    pub fn take_log_lines(&mut self) -> Vec<String> {
        self.stderr.transcript.unshown.replace(Vec::new()).unwrap_or_default()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn is_stopped(&self) -> bool {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('T'))
    }

    /// Tells an idle worker to leave.
    pub fn hang_up(&mut self) {
        if self.is_stopped() {
            self.kill();
        }
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// There is no gentler step first: a worker has nothing to save, and one that hangs in the driver takes no notice.
    pub fn kill(&mut self) {
        if self.exit_status().is_none() {
            let shared = shared_memory_files(self.pid());
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            shared.iter().for_each(|path| drop(std::fs::remove_file(path)));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// NCCL leaves these behind if it is killed before all peers attach. Other jobs use the same names, so only the worker's own
/// mappings tell. Reading those can block on a stuck process.
fn shared_memory_files(pid: u32) -> Vec<String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let _ =
        std::thread::Builder::new().spawn(move || sender.send(std::fs::read_to_string(format!("/proc/{pid}/maps"))));
    let maps = receiver.recv_timeout(Duration::from_millis(40)).ok().and_then(Result::ok).unwrap_or_default();
    let paths = maps.lines().filter_map(|line| line.split_whitespace().last());
    let is_nccls = |path: &&str| path.strip_prefix("/dev/shm/nccl-").is_some_and(|rest| !rest.contains('/'));
    paths.filter(is_nccls).map(String::from).collect()
}

impl Pipe {
    fn new() -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self { reader: Some(reader), transcript: Transcript::default() }, writer))
    }

    fn drain(&mut self) {
        let mut bytes = Vec::new();
        self.reader.take_if(|reader| !read_ready(reader, &mut bytes));
        self.transcript.push(&bytes);
    }
}

/// False once the other side is closed.
fn read_ready(source: impl Read, bytes: &mut Vec<u8>) -> bool {
    match source.take(READ_AT_ONCE).read_to_end(bytes) {
        Ok(count) => count as u64 == READ_AT_ONCE,
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}

/// Returns early for a signal too.
pub fn wait_for_any<'a>(processes: impl Iterator<Item = &'a Process>, mut longest: Duration) {
    let mut watched = Vec::new();
    for process in processes {
        if process.connected {
            let writable = if process.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
            watched.push(PollFd::new(process.socket.as_fd(), PollFlags::POLLIN | writable));
        } else {
            // Its exit is moments away.
            longest = longest.min(Duration::from_millis(2));
        }
        let readers = [&process.stdout, &process.stderr].into_iter().filter_map(|pipe| pipe.reader.as_ref());
        watched.extend(readers.map(|reader| PollFd::new(reader.as_fd(), PollFlags::POLLIN)));
    }
    let _ = poll(&mut watched, PollTimeout::try_from(longest).unwrap_or(PollTimeout::MAX));
}
