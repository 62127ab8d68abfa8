use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, Redirect};
use axum::routing::{get, post};
use teejoin::messaging::Codec;
use teejoin::stages::BatchLimits;
use teejoin::{Retry, Summary};
use tokio::time::Instant;

use super::*;

type Answer = (u16, &'static [(&'static str, &'static str)]);

/// Gives its answers in turn and then 200, and keeps the requests.
#[derive(Clone)]
struct Server {
    url: String,
    seen: Arc<Mutex<Vec<(HeaderMap, String)>>>,
}

impl Server {
    async fn answering(answers: &[Answer]) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (log, answers) = (Arc::clone(&seen), answers.to_vec());
        let app = Router::new().fallback(async move |headers: HeaderMap, body: String| {
            let mut log = log.lock().unwrap();
            let (status, extra) = answers.get(log.len()).copied().unwrap_or((200, &[]));
            log.push((headers, body));
            (StatusCode::from_u16(status).unwrap(), AppendHeaders(extra.to_vec()), "its reason")
        });
        Self { url: format!("http://{}/secret?secret", serve(app).await), seen }
    }

    fn bodies(&self) -> Vec<String> {
        self.seen.lock().unwrap().iter().map(|(_, body)| body.clone()).collect()
    }

    fn header(&self, request: usize, name: &str) -> String {
        self.seen.lock().unwrap()[request].0[name].to_str().unwrap().to_owned()
    }
}

fn pairs(request: reqwest::RequestBuilder, attempts: u32) -> Sink<u64> {
    let retry = Retry::attempts(attempts).backoff(MILLI, MILLI);
    Sink::new(request).batch(BatchLimits::new(2, HOUR)).retry(retry)
}

fn to(url: &str) -> reqwest::RequestBuilder {
    client().unwrap().post(url)
}

async fn send(sink: Sink<u64>, policy: OnError) -> Result<Summary, teejoin::Error> {
    let p = Pipeline::new();
    p.iter(1..=3).write_http(sink).named("out").on_error(policy);
    p.run().await
}

/// How far tokio's clock moves between an answer and the next attempt. It is moved by hand, since a
/// paused one would race the sockets.
async fn assert_pause(answer: Answer, expected: Duration) {
    let server = Server::answering(&[answer]).await;
    let (hold, held) = std::sync::mpsc::channel::<()>();
    // While a blocking job runs, the paused clock does not move by itself.
    tokio::task::spawn_blocking(move || held.recv());
    let sink = pairs(to(&server.url), 2).timeout(1000 * HOUR).batch(BatchLimits::new(3, HOUR));
    let run = tokio::spawn(send(sink, OnError::Fail));
    while server.bodies().is_empty() {
        tokio::task::yield_now().await;
    }
    let answered = Instant::now();
    while server.bodies().len() < 2 {
        tokio::time::advance(10 * MILLI).await;
    }
    assert!((expected..2 * expected).contains(&answered.elapsed()), "{:?}", answered.elapsed());
    run.await.unwrap().unwrap();
    drop(hold);
}

on_a_paused_clock! {
    async fn retry_after_is_honoured_in_seconds_and_as_a_date_on_the_servers_clock() {
        assert_pause((429, &[("retry-after", "120")]), 120 * SECOND).await;
        const DATE: (&str, &str) = ("date", "Sun, 06 Nov 1994 08:00:00 GMT");
        let dated: Answer = (503, &[DATE, ("retry-after", "Sun, 06 Nov 1994 08:05:00 GMT")]);
        assert_pause(dated, 300 * SECOND).await;
    }

    async fn an_outage_below_an_endless_source_is_reported_and_outlasts_the_default_attempts() {
        let warnings = crate::connectors::Warnings::capture();
        let (hold, held) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || held.recv());
        let server = Server::answering(&[(503, &[][..]); 15]).await;
        let p = Pipeline::new();
        let sink = Sink::new(to(&server.url)).timeout(1000 * HOUR);
        p.iter([1]).endless(true).write_http(sink);
        let run = tokio::spawn(p.run());
        while !run.is_finished() {
            tokio::time::advance(100 * MILLI).await;
        }
        run.await.unwrap().unwrap();
        assert_eq!(server.bodies(), ["[1]"; 16]);
        warnings.until_one_says("503").await;
        drop(hold);
    }
}

on_two_workers! {
    async fn batches_go_in_order_with_the_requests_own_headers() {
        let server = Server::answering(&[]).await;
        let request = to(&format!("{}#part", server.url)).bearer_auth("key");
        send(pairs(request, 1), OnError::Fail).await.unwrap();
        assert_eq!(server.bodies(), ["[1,2]", "[3]"]);
        assert_eq!(server.header(1, "authorization"), "Bearer key");
        assert_eq!(server.header(1, "content-type"), "application/json");
    }

    async fn what_may_pass_is_retried_under_one_idempotency_key() {
        let mut answers: Vec<Answer> = [408, 425, 500, 502, 504].map(|s| (s, &[][..])).into();
        answers.push((429, &[("retry-after", "soon")]));
        answers.push((503, &[("retry-after", "Sun, 06 Nov 1994 08:05:00 GMT")]));
        let server = Server::answering(&answers).await;
        send(pairs(to(&server.url), 8), OnError::Fail).await.unwrap();
        assert_eq!(server.bodies(), [&["[1,2]"; 8][..], &["[3]"]].concat());
        let key = |request| server.header(request, "idempotency-key");
        assert_eq!(key(0), key(7));
        assert_ne!(key(7), key(8));
    }

    async fn a_fault_of_the_whole_server_is_never_skipped_and_names_it_but_not_the_path() {
        for status in [401, 403, 404, 405, 407, 410, 415, 501] {
            let server = Server::answering(&[(status, &[])]).await;
            let error = send(pairs(to(&server.url), 5), OnError::Skip).await.unwrap_err();
            assert_mentions(&error, &["`out`", "127.0.0.1", &status.to_string(), "its reason"]);
            assert!(!error.to_string().contains("secret"));
            assert_eq!(server.bodies(), ["[1,2]"]);
        }
    }

    async fn a_refused_batch_is_halved_until_the_item_at_fault_is_found() {
        for status in [400, 409, 413, 422] {
            let answers = [(status, &[][..]), (200, &[]), (status, &[])];
            let server = Server::answering(&answers).await;
            let summary = send(pairs(to(&server.url), 5), OnError::Skip).await.unwrap();
            assert_eq!(summary.stage("out").unwrap().errors(), 1);
            assert_eq!(server.bodies(), ["[1,2]", "[1]", "[2]", "[3]"]);
            assert_ne!(server.header(0, "idempotency-key"), server.header(1, "idempotency-key"));

            let server = Server::answering(&answers).await;
            let error = send(pairs(to(&server.url), 5), OnError::Fail).await.unwrap_err();
            assert_mentions(&error, &["item 2 to http://127.0.0.1", &status.to_string()]);
            assert_eq!(server.bodies(), ["[1,2]", "[1]", "[2]"]);
        }
    }

    async fn a_conflict_after_an_attempt_without_an_answer_is_retried_unchanged() {
        let server = Server::answering(&[(504, &[]), (409, &[]), (409, &[])]).await;
        send(pairs(to(&server.url), 5), OnError::Fail).await.unwrap();
        assert_eq!(server.bodies(), [&["[1,2]"; 4][..], &["[3]"]].concat());
        assert_eq!(server.header(0, "idempotency-key"), server.header(3, "idempotency-key"));
    }

    async fn the_items_in_and_before_a_batch_that_is_retried_count_as_undelivered() {
        let server = Server::answering(&[(200, &[]), (503, &[])]).await;
        let retry = Retry::attempts(2).backoff(HOUR, HOUR);
        let p = Pipeline::new();
        p.iter(1..=8).write_http(pairs(to(&server.url), 2).retry(retry));
        let running = p.start().await.unwrap();
        until(|| server.bodies().len() == 2 && counts(&running.summary(), "batch#1").1 == 8).await;
        running.abort();
        assert_eq!(running.wait().await.unwrap_err().undelivered(), 6);
    }

    async fn an_outage_ends_the_run_under_any_policy() {
        let server = Server::answering(&[(503, &[][..]); 2]).await;
        let error = send(pairs(to(&server.url), 2), OnError::Skip).await.unwrap_err();
        assert_mentions(error, &["503", "attempt 2"]);
        let server = Server::answering(&[(429, &[("retry-after", "99999999999999999999")])]).await;
        let error = send(pairs(to(&server.url), 2), OnError::Skip).await.unwrap_err();
        assert_mentions(error, &["429", "over an hour"]);
    }

    async fn refused_connections_and_silence_are_retried() {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/secret", socket.local_addr().unwrap());
        let error = send(pairs(to(&url), 3), OnError::Fail).await.unwrap_err();
        assert_mentions(&error, &["connect", "attempt 3"]);
        assert!(!error.to_string().contains("secret"));
        let _silent = socket.listen(8).unwrap();
        let error = send(pairs(to(&url), 2).timeout(20 * MILLI), OnError::Fail).await.unwrap_err();
        assert_mentions(error, &["no answer within", "attempt 2"]);
    }

    async fn https_is_spoken_and_never_falls_back_to_plain_text() {
        let server = Server::answering(&[]).await;
        let url = server.url.replace("http:", "https:");
        let error = send(pairs(to(&url), 1), OnError::Fail).await.unwrap_err();
        assert_mentions(error, &["https://127.0.0.1", "corrupt message"]);
        assert!(server.bodies().is_empty());
    }

    async fn a_redirect_never_passes_for_success() {
        let app = Router::new().route("/", post(async || Redirect::to("/login")));
        let url = format!("http://{}/", serve(app.route("/login", get(async || ()))).await);
        #[allow(deprecated, reason = "the provider that is built")]
        let provider = rustls::crypto::ring::default_provider();
        provider.install_default().unwrap();
        for client in [client().unwrap(), reqwest::Client::new()] {
            let error = send(pairs(client.post(&url), 3), OnError::Skip).await.unwrap_err();
            assert_mentions(error, &["redirects"]);
        }
    }

    async fn a_checkpoint_passes_only_what_was_accepted() {
        let server = Server::answering(&[(503, &[]), (200, &[]), (401, &[])]).await;
        let p = Pipeline::new();
        let (site, items) = Site::of(&p, Source::new().max_pending(1)).await;
        items.write_http(pairs(to(&server.url), 2));
        let _running = p.start().await.unwrap();
        assert_eq!(site.post(1).await.status(), 200);
        assert_eq!(server.bodies(), ["[1]", "[1]"]);
        assert_eq!(site.post(2).await.status(), 503);
    }

    async fn a_codec_makes_the_body() {
        let server = Server::answering(&[]).await;
        let sum = |batch: &Vec<u64>| Ok(batch.iter().sum::<u64>().to_string().into_bytes());
        let sink = Sink::with_codec(to(&server.url), Codec::new(sum, |_| Err("unused".into())));
        send(sink.batch(BatchLimits::new(3, HOUR)), OnError::Fail).await.unwrap();
        assert_eq!(server.bodies(), ["6"]);
    }

    async fn bad_settings_fail_validation() {
        let server = Server::answering(&[]).await;
        let ftp = server.url.replace("http:", "ftp:");
        for (sink, fault) in [
            (pairs(to("no url"), 1), "the request is invalid"),
            (pairs(to(&ftp), 1), "`http://`"),
            (pairs(to(&server.url).body("x"), 1), "no body"),
            (pairs(to(&server.url).header("Idempotency-Key", "k"), 1), "`Idempotency-Key`"),
            (pairs(to(&server.url), 0), "`attempts`"),
            (pairs(to(&server.url), 1).timeout(Duration::ZERO), "`timeout`"),
        ] {
            assert_mentions(send(sink, OnError::Fail).await.unwrap_err(), &[fault]);
        }
        assert!(server.bodies().is_empty());
    }
}
