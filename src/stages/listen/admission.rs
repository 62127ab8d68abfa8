//! Letting clients in, up to `max_connections` and to what the process's file descriptors allow.
//!
//! While there is room nobody is disturbed. When a client waits for a place, quiet ones give way.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::slot::{Activity, ConnectionSlots};
use super::{ConnectionSlot, Guard, Listener, Socket};

/// How long a client that has sent nothing whole keeps its place from one that waits.
const NEW_CLIENT_GRACE: Duration = Duration::from_secs(1);
/// The same once clients have been waiting for that long, so that a backlog of silent ones clears.
const CROWDED_GRACE: Duration = Duration::from_millis(100);
/// How often a full listener looks for a quiet client, or tries again to accept.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_secs(30);
/// Even when file descriptors are short, a listener takes this many.
const LEAST_ROOM: usize = 4;

pub(crate) struct Admission {
    pub listener: Arc<Listener>,
    pub slots: Arc<ConnectionSlots>,
    guard: Guard,
    most: usize,
    /// Less than `most` while file descriptors are short.
    room: usize,
    /// How long a client that has been heard keeps its place from one that waits.
    quiet_grace: Duration,
    /// Since when there has always been a client that waits.
    crowded_since: Option<Instant>,
    reported: Option<Instant>,
}

impl Admission {
    pub fn new(listener: Arc<Listener>, guard: Guard, most: usize, quiet_grace: Duration) -> Self {
        let (slots, crowded_since, reported) = Default::default();
        Self { listener, slots, guard, most, room: most, quiet_grace, crowded_since, reported }
    }

    /// The next client for which there is room. Cancelling it loses none.
    pub async fn next(&mut self) -> (Socket, SocketAddr, ConnectionSlot) {
        loop {
            self.arrival().await;
            while self.slots.count() >= self.room {
                self.make_room().await;
            }
            let Some((socket, peer)) = self.listener.waiting.lock().pop_front() else { continue };
            let slot = self.slots.take();
            if self.slots.count() >= self.room {
                self.report("the limit on open files is near");
            }
            return (self.guard.open(socket), peer, slot);
        }
    }

    /// Returns when a client has been accepted and waits for a place.
    async fn arrival(&mut self) {
        while self.listener.waiting.lock().is_empty() {
            let accept = || self.listener.socket.accept();
            let accepted = match tokio::task::unconstrained(accept()).now_or_never() {
                Some(accepted) => accepted,
                None => {
                    self.crowded_since = None;
                    accept().await
                }
            };
            if self.slots.count() <= self.room / 2 {
                self.room = self.most;
            }
            match accepted {
                Ok((socket, peer)) => {
                    if is_among_the_last_descriptors(&socket) {
                        self.shrink(self.slots.count());
                    }
                    self.listener.waiting.lock().push_back((socket, peer));
                }
                // That client has left already.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                    ) => {}
                Err(error) => {
                    self.shrink(self.slots.count().saturating_sub(1));
                    self.report(&format!("cannot accept a connection: {error}"));
                    self.make_room().await;
                }
            }
        }
    }

    fn shrink(&mut self, room: usize) {
        self.room = self.room.min(room.max(LEAST_ROOM));
    }

    /// Returns when a client has left, or it is time to look again.
    async fn make_room(&mut self) {
        self.report("the limit on open files is near");
        let crowded_for = self.crowded_since.get_or_insert_with(Instant::now).elapsed();
        let first = if crowded_for < NEW_CLIENT_GRACE { NEW_CLIENT_GRACE } else { CROWDED_GRACE };
        let freed = self.slots.freed.notified();
        self.slots.evict_one(|activity, since| {
            since + if activity == Activity::New { first } else { self.quiet_grace }
        });
        let _ = timeout(POLL_INTERVAL, freed).await;
    }

    /// `shortage` is the cause if that is not `max_connections`.
    fn report(&mut self, shortage: &str) {
        if self.reported.is_some_and(|reported| reported.elapsed() < REPORT_EVERY) {
            return;
        }
        self.reported = Some(Instant::now());
        let (most, count) = (self.most, self.slots.count());
        let then = "further clients wait, and quiet ones are closed to make room";
        if count >= most {
            tracing::warn!("`max_connections`, {most}, has been reached: {then}");
        } else {
            tracing::warn!(
                "{shortage}, at {count} of the {most} clients of `max_connections`: {then}"
            );
        }
    }
}

/// The last ones are left for the pipeline's own files and connections. A new descriptor has the
/// lowest number that is free, so that tells how many the whole process has open.
#[cfg(unix)]
fn is_among_the_last_descriptors(socket: &TcpStream) -> bool {
    use std::os::fd::AsRawFd;

    use rustix::process::{Resource, getrlimit};

    let number = u64::try_from(socket.as_raw_fd()).unwrap_or_default();
    getrlimit(Resource::Nofile).current.is_some_and(|limit| number >= limit - (limit / 4).min(64))
}

#[cfg(not(unix))]
fn is_among_the_last_descriptors(_: &TcpStream) -> bool {
    false
}
