//! One connection that frames are read from.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::Framing;
use super::framing::Splitter;
use crate::StageError;
use crate::sync::Mutex;

const READ_SIZE: usize = 16 * 1024;

pub(super) enum Event {
    Frame(Vec<u8>),
    /// The connection ended within the frame that this names.
    Cut(String),
    Failed(StageError),
}

/// What connections had read and not handed over when they were dropped. `None` is a frame that is
/// too long or not whole. The peer takes all of these for delivered.
pub(super) type Leftovers = Arc<Mutex<Vec<Option<Vec<u8>>>>>;

pub(super) struct Connection {
    socket: TcpStream,
    pub peer: String,
    splitter: Splitter,
    frames: u64,
    open: bool,
    /// Why it is not open, unless the peer closed it.
    error: Option<io::Error>,
    leftovers: Leftovers,
}

impl Connection {
    pub fn new(socket: TcpStream, peer: String, framing: Framing, leftovers: &Leftovers) -> Self {
        let (splitter, leftovers) = (framing.splitter(), Arc::clone(leftovers));
        Self { socket, peer, splitter, frames: 0, open: true, error: None, leftovers }
    }

    /// The next event, or else how the connection ended.
    pub async fn next(&mut self) -> Result<Event, io::Result<()>> {
        while self.open {
            match self.splitter.next_frame() {
                Some(Ok(frame)) => {
                    self.frames += 1;
                    return Ok(Event::Frame(frame));
                }
                Some(Err(fault)) => {
                    let error = format!("{} {fault}", self.count_bad_frame());
                    if !self.splitter.can_recover() {
                        (self.open, self.error) = (false, Some(io::Error::other(error.clone())));
                    }
                    return Ok(Event::Failed(error.into()));
                }
                None => {}
            }
            self.splitter.bytes.reserve(READ_SIZE);
            let read = self.socket.read_buf(&mut self.splitter.bytes).await;
            if !matches!(read, Ok(1..)) {
                (self.open, self.error) = (false, read.err());
                if self.splitter.is_within_frame() {
                    return Ok(Event::Cut(self.count_bad_frame()));
                }
            }
        }
        Err(self.error.take().map_or(Ok(()), Err))
    }

    /// Returns the frame's name.
    fn count_bad_frame(&mut self) -> String {
        self.frames += 1;
        format!("frame {} from {}", self.frames, self.peer)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.open {
            return;
        }
        let mut leftovers = self.leftovers.lock();
        while let Some(frame) = self.splitter.next_frame() {
            let lost_track = frame.is_err() && !self.splitter.can_recover();
            leftovers.push(frame.ok());
            if lost_track {
                return;
            }
        }
        if self.splitter.is_within_frame() {
            leftovers.push(None);
        }
    }
}
