//! Which server to connect to, and how patiently.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_postgres::config::Host;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Config, Error, Socket};

use super::failure::{Failure, Remedy};
use super::session::Session;
use crate::stages::delivery::outage::Outage;
use crate::stages::needs_network;
use crate::{Retry, StageContext, StageError, StageResult};

const DEFAULT_ATTEMPTS: u32 = 20;
/// How long a start or an edit waits to learn whether a statement can run.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(10);

type Connect = dyn Fn() -> BoxFuture<'static, Result<Session, Error>> + Send + Sync;

/// A database to connect to. Each stage that is given one opens connections of its own.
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
    retry: Option<Retry>,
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
        Self::with_fallback(config, None, tls)
    }

    /// Tries `fallback` when the server refuses `config` for having TLS, or for lacking it.
    pub(crate) fn with_fallback<T>(config: Config, fallback: Option<Config>, tls: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::Stream: Send,
        T::TlsConnect: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        let name = name_of(&config);
        let connect = move || {
            let (config, fallback, tls) = (config.clone(), fallback.clone(), tls.clone());
            async move {
                let (client, connection) = match (config.connect(tls.clone()).await, fallback) {
                    (Err(first), Some(fallback)) if may_be_about_tls(&first) => {
                        let second = fallback.connect(tls).await;
                        second.map_err(
                            |second| if may_be_about_tls(&second) { first } else { second },
                        )?
                    }
                    (connected, _) => connected?,
                };
                Ok(Session::new(client, connection.boxed()))
            }
            .boxed()
        };
        let (retry, timeout) = (None, Duration::from_secs(60));
        Self { connect: Arc::new(connect), name, retry, timeout }
    }

    /// Sets the attempts to connect, or to write one batch, after which the run fails. The default
    /// is 20, which outlasts about 100 s without a server, or no limit below an
    /// [endless](crate::Configure::endless) source.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry: Some(retry), ..self }
    }

    /// Sets how long it may take to connect, and to write a batch, before the attempt counts as
    /// failed. The default is 60 s. It does not limit a query.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) fn faults(&self) -> impl Iterator<Item = String> + use<> {
        let timeout = self.timeout.is_zero().then_some("`timeout` must be more than zero");
        self.retry
            .and_then(|retry| retry.validate().err())
            .into_iter()
            .chain(timeout)
            .chain(needs_network().err())
            .map(String::from)
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Its name on the server, which stays when it moves to another.
    pub(super) fn name_on_server(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// One attempt, with the connection that must be polled while the client is used.
    #[cfg(feature = "config")]
    pub(crate) async fn visit(
        &self,
    ) -> Result<(tokio_postgres::Client, impl Future<Output = Result<(), Error>>), Error> {
        let Session { client, wire } = (self.connect)().await?;
        Ok((client, wire.run()))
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

    /// For `on_open`: has the server plan `sql`, which finds a missing table, column, index or
    /// permission and runs nothing. A server that is down is left to the stage, except in an edit.
    pub(super) async fn dry_run(
        &self,
        cx: &StageContext,
        what: &str,
        sql: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> StageResult {
        let dry_run = async {
            let mut session = self.connect().await?;
            let (Session { client, wire }, explain) = (&mut session, format!("EXPLAIN {sql}"));
            wire.drive(client.prepare(sql)).await?;
            match wire.drive(client.execute(&explain, parameters)).await {
                // Not every kind of statement has a plan.
                Err(failure) if !failure.is_bad_syntax() => return Err(failure),
                _ => drop(session.close().await),
            }
            Ok(())
        };
        let limit = self.timeout.min(DRY_RUN_TIMEOUT);
        let late = |_| Err(Failure::timed_out(limit));
        match tokio::time::timeout(limit, dry_run).await.unwrap_or_else(late) {
            Err(failure) if failure.remedy() != Remedy::TryAgain || cx.is_added_by_edit() => {
                Err(self.explain(what, &failure).into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn explain(&self, what: &str, failure: &Failure) -> String {
        format!("cannot {what} in {}: {failure}", self.name)
    }

    pub(super) fn outage(&self, cx: &StageContext) -> Outage {
        Outage::new(cx, self.retry, Retry::attempts(DEFAULT_ATTEMPTS))
    }

    /// Waits until it is time for the next attempt to do `what`, or gives a fatal error.
    pub(super) async fn back_off(
        &self,
        what: &str,
        failure: Failure,
        outage: &mut Outage,
    ) -> StageResult {
        let error = self.explain(what, &failure);
        if failure.remedy() != Remedy::TryAgain {
            return Err(StageError::fatal(error));
        }
        let Some(pause) = outage.failed(&error) else {
            let attempts = outage.failures();
            return Err(StageError::fatal(format!("{error}; gave up at attempt {attempts}")));
        };
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

/// The client has no other way to tell the kind of an error than its text.
fn may_be_about_tls(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || error.to_string().contains("TLS handshake")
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
