//! Taking records from HTTP requests, and sending them in requests.

use std::num::NonZeroUsize;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{Request, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::wire::{self, Message};
use crate::Retry;
use crate::config::build::Build;
use crate::config::resources::Resources;
use crate::config::resources::reach::in_time;
use crate::config::settings::Ordered;
use crate::config::stage_type::StageType;
use crate::config::{Interval, Problem, Registry};
use crate::connect::http::{Sink, Source, client};
use crate::messaging::Codec;
use crate::prelude::*;
use crate::record::Record;
use crate::stages::BatchLimits;
use crate::sync::Mutex;

/// How long a server that is stopping waits for its last answers to leave.
const FAREWELL: Duration = Duration::from_secs(2);

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "HTTP";
    registry.stock::<AcceptHttp>(FAMILY, "accept_http").stock::<WriteHttp>(FAMILY, "write_http");
}

/// Emits the records that are POSTed to it, as a JSON object or an array of them.
///
/// A request gets its 200 once they have passed every stage. Any other body gets a 400.
#[derive(Deserialize, JsonSchema)]
struct AcceptHttp {
    /// The port that it listens on.
    port: u16,
    /// The address that it listens on. The default, `127.0.0.1`, is for this machine alone.
    host: Option<String>,
    /// The path of the requests. The default is `/`.
    path: Option<String>,
    /// The longest body, in bytes. The default is 1 MiB.
    max_bytes: Option<usize>,
    /// How many requests may be unanswered before one gets a 429. The default is 256.
    max_pending: Option<usize>,
    #[serde(skip)]
    listener: Option<Mutex<Option<TcpListener>>>,
}

impl AcceptHttp {
    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("/")
    }
}

impl StageType for AcceptHttp {
    const INPUTS: &[&str] = &[];
    const CONNECTS: bool = true;

    /// The router gives other characters a meaning, and panics at some.
    fn check(&self, _: &Resources) -> Result<(), Problem> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.~".contains(c);
        if self.path().starts_with('/') && self.path().chars().all(is_plain) {
            return Ok(());
        }
        let rule = "a path begins with `/`, and has only ASCII letters, digits and `/-_.~`";
        Err(Problem::of_setting("path", rule))
    }

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        let (host, port) = (self.host.as_deref().unwrap_or("127.0.0.1"), self.port);
        let what = format!("listen on {host}:{port}");
        let listener = in_time(&what, TcpListener::bind((host, port))).await?;
        self.listener = Some(Mutex::new(Some(listener)));
        Ok(())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let listener = self.listener.as_ref().and_then(|listener| listener.lock().take());
        let listener = listener.ok_or_else(|| Problem::new("it is not listening"))?;
        let source =
            self.max_bytes.into_iter().fold(Source::from_fn(records_of), Source::max_bytes);
        let source = self.max_pending.into_iter().fold(source, Source::max_pending);
        let (endpoint, requests) = cx.pipeline().accept_http(source);
        let site =
            Some((listener, Router::new().route(self.path(), axum::routing::post(endpoint))));
        let (input, out, server) = Default::default();
        let ports = cx.pipeline().add_unnamed("serve", Serve { input, out, site, server });
        requests.to(ports.input);
        cx.output(ports.out);
        Ok(())
    }
}

fn records_of(request: Request<Bytes>) -> Result<Vec<Record>, (StatusCode, String)> {
    let body = request.body();
    let records = if body.trim_ascii_start().starts_with(b"[") {
        serde_json::from_slice(body)
    } else {
        serde_json::from_slice(body).map(|record| vec![record])
    };
    records.map_err(|why| {
        (StatusCode::BAD_REQUEST, format!("the body is no JSON object or array of them: {why}"))
    })
}

/// Runs the server for as long as it lives itself.
#[derive(Stage)]
#[stage(on_start = start, on_close = close)]
struct Serve {
    #[input(on_request)]
    input: Input<Vec<Record>>,
    #[output]
    out: Output<Record>,
    site: Option<(TcpListener, Router)>,
    /// Dropping the sender stops it.
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Serve {
    fn start(&mut self) -> StageResult {
        let Some((listener, router)) = self.site.take() else { return Ok(()) };
        tracing::info!(address = %listener.local_addr()?, "listening");
        let (stop, stopped) = oneshot::channel();
        let server = axum::serve(listener, router).with_graceful_shutdown(async {
            let _ = stopped.await;
        });
        self.server = Some((stop, tokio::spawn(async { drop(server.await) })));
        Ok(())
    }

    fn on_request(&mut self, records: Vec<Record>) -> StageResult {
        records.into_iter().for_each(|record| self.out.emit(record));
        Ok(())
    }

    async fn close(&mut self) -> StageResult {
        let Some((stop, mut task)) = self.server.take() else { return Ok(()) };
        drop(stop);
        if tokio::time::timeout(FAREWELL, &mut task).await.is_err() {
            task.abort();
        }
        Ok(())
    }
}

/// POSTs the records in batches, each as a JSON array.
#[derive(Deserialize, JsonSchema)]
struct WriteHttp {
    /// Where the requests go.
    url: String,
    /// Further headers, such as `Authorization`.
    #[serde(default)]
    headers: Ordered<String>,
    /// The most records in a request. The default is 500.
    batch_size: Option<NonZeroUsize>,
    /// How long a record may wait for its batch to fill. The default is 100 ms.
    batch_timeout: Option<Interval>,
    /// How often a request is tried before the run fails. The default is 10.
    attempts: Option<u32>,
    /// How long one attempt may take. The default is 30 s.
    timeout: Option<Interval>,
}

impl StageType for WriteHttp {
    const OUTPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut request = client().map_err(Problem::new)?.post(&self.url);
        if !self.headers.0.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            request = request.header("content-type", "application/json");
        }
        for (name, value) in &self.headers.0 {
            request = request.header(&**name, value);
        }
        let array = |batch: &Vec<Message>| {
            let bodies: Vec<_> = batch.iter().map(|message| &message.body[..]).collect();
            Ok([&b"["[..], &bodies.join(&b','), b"]"].concat())
        };
        let sink = Sink::with_codec(request, Codec::new(array, |_| Err("it only sends".into())));
        let timeout = self.batch_timeout.map_or(Duration::from_millis(100), |timeout| timeout.0);
        let sink =
            sink.batch(BatchLimits::new(self.batch_size.map_or(500, NonZeroUsize::get), timeout));
        let sink = self.attempts.map(Retry::attempts).into_iter().fold(sink, Sink::retry);
        let sink = self.timeout.iter().map(|timeout| timeout.0).fold(sink, Sink::timeout);
        let _ = wire::encoded(cx, None).write_http(sink);
        Ok(())
    }
}
