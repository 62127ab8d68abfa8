//! One connection. It is driven by whoever waits on it, so it needs no task, reads only as fast as
//! its rows are taken, and closes when it is dropped.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures::future::BoxFuture;
use tokio_postgres::{Client, Error};

use super::failure::Failure;

pub(super) struct Session {
    pub client: Client,
    pub wire: Wire,
}

/// The half of a connection that reads and writes the socket.
pub(super) struct Wire {
    connection: Option<BoxFuture<'static, Result<(), Error>>>,
    broken_by: Option<Error>,
}

impl Session {
    pub fn new(client: Client, connection: BoxFuture<'static, Result<(), Error>>) -> Self {
        Self { client, wire: Wire { connection: Some(connection), broken_by: None } }
    }

    /// Says goodbye, so that the server logs no broken connection.
    pub async fn close(self) -> Result<(), Failure> {
        drop(self.client);
        Ok(self.wire.run().await?)
    }
}

impl Wire {
    /// Ends when the client has been dropped.
    pub async fn run(self) -> Result<(), Error> {
        let Some(connection) = self.connection else { return Ok(()) };
        connection.await
    }

    /// Runs calls of the client. If the connection breaks, the error is its cause.
    pub async fn drive<T, E: Into<Failure>>(
        &mut self,
        calls: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure> {
        let mut calls = pin!(calls);
        let result = poll_fn(|cx| {
            let polled = calls.as_mut().poll(cx);
            if polled.is_pending()
                && let Some(connection) = &mut self.connection
                && let Poll::Ready(ended) = connection.as_mut().poll(cx)
            {
                // Dropping the connection fails the calls.
                (self.connection, self.broken_by) = (None, ended.err());
                return calls.as_mut().poll(cx);
            }
            polled
        });
        let result = result.await.map_err(Into::into);
        result.map_err(|failure: Failure| match self.broken_by.take() {
            Some(cause) if failure.is_bare_close() => Failure::of_connection(cause),
            _ => failure,
        })
    }
}
