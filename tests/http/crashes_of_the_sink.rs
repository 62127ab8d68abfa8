//! What a server that drops repeated keys sees of a sink that crashes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use teejoin::config::{Guarantee, Registry};
use teejoin::stages::BatchLimits;
use tempfile::tempdir;

use super::*;
use crate::crashes::*;

/// A key, and the items.
type Request = (String, Vec<i64>);

/// Each number comes three times, so that equal items must be counted.
fn item(n: i64) -> i64 {
    n / 3
}

fn is_bad(item: &i64) -> bool {
    item % 97 == 50
}

/// Refuses a batch with a bad item, and keeps the others by their keys.
#[derive(Clone, Default)]
struct Server {
    url: String,
    /// All requests that it has taken, even repeats.
    taken: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// It never answers the request of the number `silent`, counted from 1.
    async fn new(silent: usize) -> Self {
        let server = Self::default();
        let taken = server.taken.clone();
        let app = Router::new().fallback(async move |headers: HeaderMap, body: String| {
            let items: Vec<i64> = serde_json::from_str(&body).unwrap();
            if items.iter().any(is_bad) {
                return StatusCode::UNPROCESSABLE_ENTITY;
            }
            let key = headers["idempotency-key"].to_str().unwrap().to_owned();
            taken.lock().unwrap().push((key, items));
            let is_silent = taken.lock().unwrap().len() == silent;
            tokio::time::sleep(if is_silent { HOUR } else { MILLI }).await;
            StatusCode::OK
        });
        Self { url: format!("http://{}/", serve(app).await), ..server }
    }

    fn requests(&self) -> Vec<Request> {
        self.taken.lock().unwrap().clone()
    }

    fn assert_has_each_once(&self, end: i64) {
        let mut by_key = BTreeMap::new();
        for (key, items) in self.requests() {
            assert_eq!(*by_key.entry(key).or_insert(items.clone()), items);
        }
        let mut found = Vec::from_iter(by_key.into_values().flatten());
        found.sort();
        assert_eq!(found, Vec::from_iter((0..end).map(item).filter(|it| !is_bad(it))));
    }
}

fn post(numbers: Flow<i64>, url: &str, size: usize) {
    let sink = Sink::new(client().unwrap().post(url)).batch(BatchLimits::new(size, HOUR));
    numbers.map(item).write_http(sink).named("post").on_error(OnError::Skip);
}

async fn finish(server: &Server, folder: &Path) {
    let p = saved_in(folder, 10 * MILLI).await;
    // It must get past all that has been sent.
    let sent = server.requests().iter().map(|(_, items)| items.len() as i64).sum::<i64>();
    let (numbers, end) = count_on(&p, sent.min(3000) + 100);
    post(numbers, &server.url, 50);
    p.run().await.unwrap();
    server.assert_has_each_once(end.load(Relaxed));
}

#[test]
#[ignore = "another test runs it"]
fn victim() {
    be_killed(async |folder, url| {
        let p = saved_in(folder.as_ref(), 20 * MILLI).await;
        post(count_on(&p, i64::MAX).0, url, fastrand::usize(5..30));
        p
    });
}

on_two_workers! {
    async fn a_request_without_an_answer_is_repeated_as_it_was_and_those_before_are_not() {
        let (server, folder) = (Server::new(3).await, tempdir().unwrap());
        let p = saved_in(folder.path(), HOUR).await;
        post(count_on(&p, i64::MAX).0, &server.url, 4);
        let running = p.start().await.unwrap();
        until(|| server.requests().len() == 3).await;
        running.abort();
        running.wait().await.unwrap_err();
        finish(&server, folder.path()).await;
        let requests = server.requests();
        assert_eq!(requests[3], requests[2]);
    }

    async fn kills_send_no_item_under_two_keys() {
        let (server, folder) = (Server::new(0).await, tempdir().unwrap());
        let arguments = [folder.path().display().to_string(), server.url.clone()];
        kill_often("crashes_of_the_sink::victim", arguments).await;
        assert_ne!(server.requests(), []);
        finish(&server, folder.path()).await;
    }

    async fn nor_does_a_restart() {
        let (server, folder) = (Server::new(0).await, tempdir().unwrap());
        let p = saved_in(folder.path(), 10 * MILLI).await;
        post(stumble_at(count_on(&p, i64::MAX).0, &[5, 130, 131, 400, 777]), &server.url, 7);
        let running = p.start().await.unwrap();
        until(|| server.requests().iter().any(|(_, items)| items.contains(&item(900)))).await;
        running.shutdown(HOUR).await.unwrap();
        finish(&server, folder.path()).await;
    }

    async fn a_file_keeps_that_over_edits_and_reports_each_refusal_once_but_promises_no_more() {
        let ((url, taken), folder) = (picky_server().await, tempdir().unwrap());
        let [log, bad] = ["log", "bad"].map(|name| folder.path().join(name));
        let with = |size: usize| saved_file(folder.path(), &format!("
            lines: {{ type: read_lines, path: {log:?}, follow: true }}
            parse: {{ type: map, inputs: [lines], script: 'r = #{{ n: parse_int(r.line) }};' }}
            post: {{ type: write_http, inputs: [parse], url: '{url}', batch_size: {size} }}
            bad: {{ type: write_jsonl, inputs: [post.errors], path: {bad:?}, append: true }}"));
        let mut file = std::fs::File::create(&log).unwrap();
        let outline = Registry::new().check(&with(1)).await.unwrap();
        assert!(matches!(outline.stages()[2].guarantee(), Some(Guarantee::AtLeastOnce(_))));
        let start = async || Registry::new().load(&with(3)).await.unwrap().start().await.unwrap();
        let mut live = start().await;
        for round in 0..4 {
            let lines = String::from_iter((round * 7..round * 7 + 7).map(|n| format!("{n}\n")));
            std::io::Write::write_all(&mut file, lines.as_bytes()).unwrap();
            until(|| taken.entries().len() >= round * 6 + 6).await;
            // It returns once the old stage has had its last answer.
            live.apply(&with(4 + round), HOUR).await.unwrap();
            if round % 2 == 0 {
                live.abort();
                live.wait().await.unwrap_err();
                live = start().await;
            }
        }
        live.shutdown(HOUR).await.unwrap();
        let good = (0..28).filter(|n| n % 7 != 0).map(|n| format!("{{\"n\":{n}}}"));
        assert_eq!(taken.entries(), Vec::from_iter(good));
        assert_eq!(std::fs::read_to_string(&bad).unwrap().lines().count(), 4);
    }
}
