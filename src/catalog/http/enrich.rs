//! Asking a server about each record.

use std::num::NonZeroUsize;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hashlink::LruCache;
use reqwest::Url;
use reqwest::header::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use super::{client_for, header_map};
use crate::Retry;
use crate::catalog::common::emit_each;
use crate::catalog::common::template::{Escaping, Template};
use crate::config::{Build, ClientTls, Interval, Ordered, Problem, Recovery, Rejected, StageType};
use crate::connect::http::{Answer, Caller, Wanted};
use crate::prelude::*;
use crate::record::json::JsonParser;
use crate::record::{Field, Record, Text, Value};
use crate::stages::{CallOrder, needs_network};

const IN_A_URL: Escaping =
    Escaping { keeps: |c| c.is_ascii_alphanumeric() || "-._~".contains(c), null: None };

/// Asks a server about each record, and adds the JSON of its answer. The records keep their order.
///
/// A redirect, 400, 403, 404, 409, 410, 413, 414 or 422 is an error of that record.
#[derive(Deserialize, JsonSchema)]
pub(super) struct EnrichHttp {
    /// Where it asks. Behind the host, `{field}` stands for that field's text, percent-encoded.
    url: String,
    /// The field that gets the answer. The default is `response`.
    into: Option<Text>,
    /// Has it POST this field as JSON. The default is a GET.
    body_from: Option<Text>,
    /// Further headers, such as `Authorization`.
    #[serde(default)]
    headers: Ordered<String>,
    /// Takes a 404 for the answer null.
    #[serde(default)]
    allow_missing: bool,
    /// How many records may wait for their answers. The default is 8.
    concurrency: Option<NonZeroUsize>,
    /// Keeps answers, so that equal requests are sent once. By default none is kept.
    cache: Option<Cache>,
    /// How often a request is tried before the run fails. The default is 10, or no limit below a
    /// source that has no end.
    attempts: Option<u32>,
    /// How long one attempt may take. The default is 30 s.
    timeout: Option<Interval>,
    /// The longest answer, in bytes. The default is 1 MiB.
    max_bytes: Option<usize>,
    /// The certificates for an `https://` URL.
    tls: Option<ClientTls>,
}

/// The answers that are kept.
#[derive(Deserialize, JsonSchema)]
struct Cache {
    /// How many. The one that has gone unused for longest gives way. The default is 10,000.
    size: Option<NonZeroUsize>,
    /// For how long. The default is 5 minutes.
    ttl: Option<Interval>,
}

impl StageType for EnrichHttp {
    const HAS_SECRETS: bool = true;

    fn recovery(&self) -> Recovery {
        Recovery::Unaffected
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut asker = self.asker()?;
        let limit = self.concurrency.map_or(8, NonZeroUsize::get);
        let answers =
            cx.input().overlap("enrich_http", limit, CallOrder::Input, move |cx, record| {
                let call = asker.ask(cx, &record);
                async move {
                    match call {
                        Ok(call) => call.await.map(|answer| (record, answer)),
                        Err(why) => Ok((record, Err(why))),
                    }
                }
            });
        answers.stage_ref().check([needs_network().map_err(Into::into)]);
        let answers = answers.try_map(|answer| answer.map_err(StageError::fatal));
        let mut into = Field::new(self.into.as_deref().unwrap_or("response"));
        emit_each(cx, answers, move |(mut record, answer)| match answer {
            Ok(value) => {
                into.set(&mut record, value);
                Ok(record)
            }
            Err(why) => Err(Rejected::new(why, record)),
        })
    }
}

impl EnrichHttp {
    fn asker(&self) -> Result<Asker, Problem> {
        let url =
            Template::parse(&self.url, None).map_err(|why| Problem::of_setting("url", why))?;
        let is_past_the_host =
            url.start().split_once("://").is_some_and(|it| it.1.contains(['/', '?']));
        let start = Url::parse(url.start()).ok().filter(|start| {
            matches!(start.scheme(), "http" | "https") && (url.is_fixed() || is_past_the_host)
        });
        let rule = "it must begin with `http://` or `https://`, and have no field before its path";
        let server = start.ok_or_else(|| Problem::of_setting("url", rule))?.origin();
        let client = client_for(url.start(), self.tls.as_ref())?;
        let mut caller = Caller::new(client, Wanted::Body(self.max_bytes.unwrap_or(1 << 20)));
        caller.retry = self.attempts.map(Retry::attempts);
        caller
            .retry
            .iter()
            .try_for_each(Retry::validate)
            .map_err(|why| Problem::of_setting("attempts", why))?;
        caller.timeout = self.timeout.map_or(caller.timeout, |timeout| timeout.0);
        let cache = self.cache.as_ref().map(|Cache { size, ttl }| {
            let ttl = ttl.map_or(Duration::from_secs(300), |ttl| ttl.0);
            (LruCache::new(size.map_or(10_000, NonZeroUsize::get)), ttl)
        });
        Ok(Asker {
            what: format!("cannot ask {}", server.ascii_serialization()),
            headers: header_map(
                &self.headers,
                self.body_from.as_ref().map(|_| "application/json"),
            )?,
            body: self.body_from.clone().map(Field::new),
            allows_missing: self.allow_missing,
            url,
            caller,
            cache,
        })
    }
}

/// The outer error ends the run, and the inner one is the record's.
type Call = Shared<BoxFuture<'static, Result<Result<Value, String>, String>>>;
/// A URL and a body.
type Question = (String, Option<Vec<u8>>);

/// Each with when it began.
type Calls = LruCache<Question, (Instant, Call)>;

struct Asker {
    url: Template,
    body: Option<Field>,
    headers: HeaderMap,
    caller: Caller,
    /// How errors begin. The path and the query may hold a secret.
    what: String,
    allows_missing: bool,
    /// It has calls from their start, so equal records that follow each other share one.
    cache: Option<(Calls, Duration)>,
}

impl Asker {
    fn ask(&mut self, cx: &StageContext, record: &Record) -> Result<Call, String> {
        let mut url = String::new();
        self.url.fill(record, IN_A_URL, &mut url)?;
        let body = self.body.as_mut().map(|field| {
            serde_json::to_vec(field.require(record)?).map_err(|error| error.to_string())
        });
        let question = (url, body.transpose()?);
        if let Some((cache, ttl)) = &mut self.cache
            && let Some((asked, call)) = cache.get(&question)
            && asked.elapsed() < *ttl
            && call.peek().is_none_or(|answer| matches!(answer, Ok(Ok(_))))
        {
            return Ok(call.clone());
        }
        let call = self.call(cx, &question)?;
        if let Some((cache, _)) = &mut self.cache {
            cache.insert(question, (Instant::now(), call.clone()));
        }
        Ok(call)
    }

    fn call(&self, cx: &StageContext, (url, body): &Question) -> Result<Call, String> {
        // Even when they are percent-encoded, these lead to another path.
        let mut names = url.split(['?', '#']).take(1).flat_map(|path| path.split('/').skip(3));
        if names.any(|name| matches!(&*name.replace("%2E", "."), "." | "..")) {
            return Err("`.` and `..` cannot stand in the path of a URL".into());
        }
        let url = Url::parse(url).map_err(|why| format!("it makes no URL: {why}"))?;
        let builder = match body {
            Some(body) => self.caller.client.post(url).body(body.clone()),
            None => self.caller.client.get(url),
        };
        let request = builder
            .headers(self.headers.clone())
            .build()
            .map_err(|why| why.without_url().to_string())?;
        let (caller, stage, what) = (self.caller.clone(), cx.handle(), self.what.clone());
        let allows_missing = self.allows_missing;
        let call = async move {
            Ok(match caller.call(&stage, &what, request, None).await? {
                Answer::Accepted(body) => value_of(&body),
                Answer::Refused(404, _) if allows_missing => Ok(Value::Null),
                Answer::Refused(_, why) => Err(format!("cannot look it up: {why}")),
            })
        };
        Ok(call.boxed().shared())
    }
}

fn value_of(body: &[u8]) -> Result<Value, String> {
    if body.is_empty() {
        return Ok(Value::Null);
    }
    let text = str::from_utf8(body).map_err(|_| "it is not UTF-8".to_owned());
    let value = text.and_then(|text| JsonParser::default().parse(text));
    value.map_err(|why| format!("the answer is no JSON: {why}"))
}
