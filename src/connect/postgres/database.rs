//! Which server to connect to, and how patiently.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_postgres::config::Host;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Config, Error, Socket};

use super::failure::{Failure, Remedy};
use super::session::Session;
use crate::{Retry, StageError, StageResult};

type Connect = dyn Fn() -> BoxFuture<'static, Result<Session, Error>> + Send + Sync;

/// A database to connect to. Each stage that is given one opens a connection of its own.
///
/// ```
/// use teejoin::connect::postgres::{Database, tokio_postgres::NoTls};
///
/// let config = "host=localhost user=app dbname=shop".parse()?;
/// let database = Database::new(config, NoTls).retry(teejoin::Retry::attempts(100));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Database {
    connect: Arc<Connect>,
    name: String,
    retry: Retry,
    timeout: Duration,
}

impl Database {
    /// Takes the client's own configuration and TLS connector, and uses them as they are.
    pub fn new<T>(config: Config, tls: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::Stream: Send,
        T::TlsConnect: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        let name = name_of(&config);
        let connect = move || {
            let (config, tls) = (config.clone(), tls.clone());
            async move {
                let (client, connection) = config.connect(tls).await?;
                Ok(Session::new(client, connection.boxed()))
            }
            .boxed()
        };
        let (retry, timeout) = (Retry::attempts(20), Duration::from_secs(60));
        Self { connect: Arc::new(connect), name, retry, timeout }
    }

    /// Sets the attempts to connect, or to write one batch, after which the run fails. The default
    /// is 20, which outlasts about 100 s without a server.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Sets how long it may take to connect, and to write a batch, before the attempt counts as
    /// failed. The default is 60 s. It does not limit a query.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) fn faults(&self) -> impl Iterator<Item = String> + use<> {
        let timeout = self.timeout.is_zero().then_some("`timeout` must be more than zero");
        self.retry.validate().err().into_iter().chain(timeout).map(String::from)
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(super) async fn connect(&self) -> Result<Session, Failure> {
        self.in_time(async { Ok((self.connect)().await?) }).await
    }

    pub(super) async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let late = |_| Err(Failure::timed_out(self.timeout));
        tokio::time::timeout(self.timeout, work).await.unwrap_or_else(late)
    }

    /// Waits until it is time for the next attempt to do `what`, or gives the stage's error.
    pub(super) async fn back_off(
        &self,
        what: &str,
        failure: Failure,
        attempts: u32,
    ) -> StageResult {
        let error = format!("cannot {what} in {}: {failure}", self.name);
        match (failure.remedy(), self.retry.pause_after(attempts)) {
            (Remedy::TryAgain, Some(pause)) => {
                tracing::warn!(%error, attempts, ?pause, "will try PostgreSQL again");
                tokio::time::sleep(pause).await;
                Ok(())
            }
            (Remedy::TryAgain, None) => {
                Err(StageError::fatal(format!("{error}; gave up at attempt {attempts}")))
            }
            (Remedy::OtherRows, _) => Err(error.into()),
            (Remedy::RowByRow | Remedy::None, _) => Err(StageError::fatal(error)),
        }
    }
}

/// For messages, so it has no password.
fn name_of(config: &Config) -> String {
    let host = match (config.get_hosts().first(), config.get_hostaddrs().first()) {
        (Some(Host::Tcp(host)), _) => host.clone(),
        #[cfg(unix)]
        (Some(Host::Unix(folder)), _) => folder.display().to_string(),
        (None, address) => address.map(ToString::to_string).unwrap_or_default(),
    };
    let port = config.get_ports().first().unwrap_or(&5432);
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    format!("{host}:{port}/{database}")
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database")
            .field("name", &self.name)
            .field("retry", &self.retry)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
