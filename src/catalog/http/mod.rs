//! Taking records from HTTP requests, and sending them in requests.

mod enrich;

use std::num::NonZeroUsize;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Request, StatusCode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::{ServerTls, guard};
use super::refusals::to_errors;
use crate::Retry;
use crate::catalog::common::IN_A_BATCH;
use crate::config::{
    Build, ClientTls, Footprint, Interval, Ordered, Problem, Recovery, Registry, Resources,
    StageType,
};
use crate::connect::http::{Server, Sink, Source, client, client_with};
use crate::extend::ItemOrigin;
use crate::messaging::Codec;
use crate::record::json::JsonParser;
use crate::record::{Record, Value};
use crate::stages::BatchLimits;
use crate::stages::listen::Port;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "HTTP";
    registry
        .register::<AcceptHttp>(FAMILY, "accept_http")
        .register::<WriteHttp>(FAMILY, "write_http")
        .register::<enrich::EnrichHttp>(FAMILY, "enrich_http");
}

/// Emits the records that are POSTed to it, as a JSON object or an array of them.
///
/// A request gets its 200 once they have passed every stage, or a 422 if one of them has failed.
/// Any other body gets a 400.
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
    /// How many clients may be connected. When more wait, idle ones are closed. The default is 1,024,
    /// or twice `max_pending` if that is more.
    max_connections: Option<usize>,
    /// What each request must have in `Authorization: Bearer ..`, or get a 401.
    token: Option<String>,
    /// Has it use TLS.
    tls: Option<ServerTls>,
    /// Lets anybody send, though `host` is not for this machine alone.
    #[serde(default)]
    unauthenticated: bool,
}

impl AcceptHttp {
    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("/")
    }
}

impl StageType for AcceptHttp {
    const INPUTS: &[&str] = &[];
    const HAS_SECRETS: bool = true;

    /// The router gives other characters a meaning, and panics at some.
    fn check(&self, _: &Resources) -> Result<(), Problem> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.~".contains(c);
        if self.path().starts_with('/') && self.path().chars().all(is_plain) {
            return Ok(());
        }
        let rule = "a path begins with `/`, and has only ASCII letters, digits and `/-_.~`";
        Err(Problem::of_setting("path", rule))
    }

    fn recovery(&self) -> Recovery {
        Recovery::Redelivers
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let source =
            self.max_bytes.into_iter().fold(Source::from_fn(records_of), Source::max_bytes);
        let source = self.max_pending.into_iter().fold(source, Source::max_pending);
        let most = self.max_pending.unwrap_or_default().saturating_mul(2).max(1024);
        cx.contends_for(format_args!("port {}", self.port));
        let (host, token) = (self.host.as_deref(), self.token.as_deref());
        let port =
            Port::at(host, self.port, guard(host, token, self.tls.as_ref(), self.unauthenticated)?);
        let server = Server::new(port, self.path(), self.max_connections.unwrap_or(most));
        cx.output(cx.pipeline().serve_http(source, server).bounded_in_bytes().flatten());
        Ok(())
    }
}

fn records_of(request: Request<Bytes>) -> Result<Vec<Record>, (StatusCode, String)> {
    let record = |value| match value {
        Value::Record(record) => Ok(*record),
        other => Err(format!("found {}", other.kind())),
    };
    let text = str::from_utf8(request.body()).map_err(|_| "it is not UTF-8".to_owned());
    let records = text.and_then(|text| match JsonParser::default().parse(text)? {
        Value::List(all) => all.into_iter().map(record).collect(),
        one => record(one).map(|record| vec![record]),
    });
    let mut records: Vec<Record> = records.map_err(|why| {
        (StatusCode::BAD_REQUEST, format!("the body is no JSON object or array of them: {why}"))
    })?;
    if let Some(origin) = request.extensions().get::<ItemOrigin>() {
        records.iter_mut().for_each(|record| record.origin = origin.clone());
    }
    Ok(records)
}

/// POSTs the records in batches, by default each as a JSON array.
#[derive(Deserialize, JsonSchema)]
struct WriteHttp {
    /// Where the requests go.
    url: String,
    /// Further headers, such as `Authorization`.
    #[serde(default)]
    headers: Ordered<String>,
    /// What a request holds.
    #[serde(default)]
    body: Body,
    /// How many requests may be under way. They may then arrive out of order. The default is 1.
    concurrency: Option<NonZeroUsize>,
    /// The most records in a request. The default is 500.
    batch_size: Option<NonZeroUsize>,
    /// How long a record may wait for its batch to fill. The default is 100 ms.
    batch_timeout: Option<Interval>,
    /// How often a request is tried before the run fails. The default is 10, or no limit below a
    /// source that has no end.
    attempts: Option<u32>,
    /// How long one attempt may take. The default is 30 s.
    timeout: Option<Interval>,
    /// The certificates for an `https://` URL.
    tls: Option<ClientTls>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Body {
    /// A JSON array of records. This is the default.
    #[default]
    Array,
    /// One record, as a JSON object.
    Object,
    /// JSON Lines.
    Lines,
}

impl Body {
    fn encode(self, records: &[Record]) -> serde_json::Result<Vec<u8>> {
        match self {
            Self::Array => serde_json::to_vec(records),
            Self::Object => serde_json::to_vec(&records.first()),
            Self::Lines => records.iter().try_fold(Vec::new(), |mut lines, record| {
                serde_json::to_writer(&mut lines, record)?;
                lines.push(b'\n');
                Ok(lines)
            }),
        }
    }
}

fn client_for(url: &str, tls: Option<&ClientTls>) -> Result<reqwest::Client, Problem> {
    let is_secure = reqwest::Url::parse(url).is_ok_and(|url| url.scheme() == "https");
    let client = match (is_secure, tls) {
        (true, tls) => client_with(tls.cloned().unwrap_or_default().config()?),
        (false, None) => client(),
        (false, Some(_)) => {
            return Err(Problem::of_setting("url", "with `tls` it must begin with `https://`"));
        }
    };
    client.map_err(Problem::new)
}

/// With this `Content-Type`, unless they have one.
fn header_map(headers: &Ordered<String>, kind: Option<&'static str>) -> Result<HeaderMap, Problem> {
    let mut map = HeaderMap::new();
    for (name, value) in &headers.0 {
        let header = HeaderName::try_from(&**name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) = header.ok_or_else(|| {
            Problem::of_setting(
                "headers",
                format_args!("the header `{name}` has a character that it may not"),
            )
        })?;
        map.append(name, value);
    }
    kind.inspect(|kind| _ = map.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind)));
    Ok(map)
}

impl StageType for WriteHttp {
    const OUTPUTS: &[&str] = &[];
    const HAS_SECRETS: bool = true;

    /// Only the server can drop a request that is repeated.
    fn recovery(&self) -> Recovery {
        Recovery::Unaffected
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let size = match (self.body, self.batch_size) {
            (Body::Object, None) => 1,
            (Body::Object, Some(_)) => {
                return Err(Problem::of_setting(
                    "batch_size",
                    "with `body: object` a request has one record",
                ));
            }
            (_, size) => size.map_or(500, NonZeroUsize::get),
        };
        let body = self.body;
        let kind = if body == Body::Lines { "application/x-ndjson" } else { "application/json" };
        let request = client_for(&self.url, self.tls.as_ref())?.post(&self.url);
        let codec = Codec::new(
            move |records: &Vec<Record>| Ok(body.encode(records)?),
            |_| Err("a sink decodes nothing".into()),
        );
        let sink = Sink::with_codec(request.headers(header_map(&self.headers, Some(kind))?), codec);
        let sink = sink.concurrency(self.concurrency.map_or(1, NonZeroUsize::get));
        let timeout = self.batch_timeout.map_or(Duration::from_millis(100), |timeout| timeout.0);
        let limits = BatchLimits::new(size, timeout);
        let sink = sink.batch(limits.max_bytes(IN_A_BATCH, Record::footprint));
        let sink = self.attempts.map(Retry::attempts).into_iter().fold(sink, Sink::retry);
        let sink = self.timeout.iter().map(|timeout| timeout.0).fold(sink, Sink::timeout);
        let (_, errors) = cx.input().write_http_with(sink, to_errors(cx));
        cx.errors(errors);
        Ok(())
    }
}
