//! The feeds of the sources: the frames of one server, or of a listener's clients.

use std::sync::Arc;
use std::task::Poll;

use futures::stream::{self, SelectAll};
use futures::{Stream, StreamExt};

use super::Framing;
use super::frame::Frame;
use super::incoming::Connection;
use super::peer::Dialer;
use crate::StageResult;
use crate::stages::listen::Admission;
use crate::sync::Mutex;

/// The connections that were open when their feed was dropped.
pub(super) type Leftovers = Arc<Mutex<Vec<Connection>>>;

/// A connection that joins the leftovers if it is dropped while it is open.
struct Kept(Option<Connection>, Leftovers);

impl Drop for Kept {
    fn drop(&mut self) {
        self.1.lock().extend(self.0.take().filter(Connection::is_open));
    }
}

/// One connection after the other to the same server.
struct ServerReader {
    dialer: Dialer,
    framing: Framing,
    kept: Kept,
}

impl ServerReader {
    async fn next(&mut self) -> StageResult<Option<Frame>> {
        loop {
            let Some(connection) = &mut self.kept.0 else {
                let (socket, peer) = (self.dialer.connect().await?, self.dialer.address().into());
                self.kept.0 = Some(Connection::new(socket, peer, self.framing));
                continue;
            };
            let cause = match connection.next().await {
                Ok(frame) if frame.fault.is_none() => {
                    self.dialer.carried_a_frame();
                    return Ok(Some(frame));
                }
                Ok(frame) if connection.was_cut() && self.dialer.reconnects() => {
                    return Ok(Some(frame.routine()));
                }
                Ok(frame) => return Ok(Some(frame)),
                Err(Ok(())) if !self.dialer.reconnects() => return Ok(None),
                Err(Ok(())) => "the peer closed it".into(),
                Err(Err(error)) => error.to_string(),
            };
            self.kept.0 = None;
            self.dialer.lost(cause).await?;
        }
    }
}

pub(super) fn of_server(
    dialer: Dialer,
    framing: Framing,
    leftovers: Leftovers,
) -> impl Stream<Item = StageResult<Frame>> {
    let reader = Box::new(ServerReader { dialer, framing, kept: Kept(None, leftovers) });
    stream::try_unfold(reader, |mut reader| async {
        Ok(reader.next().await?.map(|frame| (frame, reader)))
    })
}

fn of_client(kept: Kept) -> impl Stream<Item = Frame> {
    stream::unfold(Box::new(kept), |mut kept| async {
        let connection = kept.0.as_mut()?;
        match connection.next().await {
            Ok(frame) if connection.was_cut() => return Some((frame.routine(), kept)),
            Ok(frame) => return Some((frame, kept)),
            Err(Err(error)) => {
                tracing::warn!(%error, peer = connection.peer(), "lost a connection")
            }
            Err(Ok(())) => {}
        }
        None
    })
}

/// The frames of all clients, in turn. `inherited` are those of the stage before an edit.
pub(super) fn of_clients(
    admission: Admission,
    inherited: Vec<Connection>,
    framing: Framing,
    leftovers: Leftovers,
) -> impl Stream<Item = StageResult<Frame>> {
    let read = move |connection| of_client(Kept(Some(connection), Arc::clone(&leftovers))).boxed();
    let inherited = inherited.into_iter().map(|old| old.moved(&admission.slots, framing));
    let mut clients: SelectAll<_> = inherited.map(&read).collect();
    let mut arrivals = Box::pin(stream::unfold(admission, move |mut admission| async move {
        let (socket, peer, slot) = admission.next().await;
        Some((Connection::new(socket, peer.to_string(), framing).with_slot(slot), admission))
    }));
    stream::poll_fn(move |cx| {
        // In turn with the clients, so that a flood of connections starves none.
        if let Poll::Ready(Some(connection)) = arrivals.poll_next_unpin(cx) {
            clients.push(read(connection));
            cx.waker().wake_by_ref();
        }
        match clients.poll_next_unpin(cx) {
            Poll::Ready(Some(frame)) => Poll::Ready(Some(Ok(frame))),
            _ => Poll::Pending,
        }
    })
}
