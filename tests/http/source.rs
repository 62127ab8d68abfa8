use axum::http::StatusCode;
use futures::future::join_all;
use teejoin::{Restart, Retry};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// Only the source's own requests start checkpoints.
fn pipeline() -> Pipeline {
    Pipeline::new().checkpoint_interval(HOUR)
}

fn numbers() -> Source<u64> {
    Source::new()
}

/// Sends `rest` behind the first headers, and returns the answer's status.
async fn raw(site: &Site, rest: &str) -> String {
    let mut socket = TcpStream::connect(site.address).await.unwrap();
    socket.write_all(format!("POST / HTTP/1.1\r\nhost: x\r\n{rest}").as_bytes()).await.unwrap();
    let mut start = [0; 12];
    socket.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

on_both_runtimes! {
    async fn each_request_is_answered_only_after_its_item_has_passed_every_stage() {
        let (p, done) = (pipeline(), Log::default());
        let (site, items) = Site::of(&p, numbers()).await;
        let (log, late) = (done.clone(), items.delay(5 * MILLI, 100).batch(7, 5 * MILLI));
        late.flatten().try_for_each(move |n| log.note(n));
        let running = p.start().await.unwrap();
        join_all((0..50).map(async |n| {
            assert_eq!(site.post(n).await.status(), 200);
            assert!(done.entries().contains(&n.to_string()));
        }))
        .await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(done.entries().len(), 50);
    }

    async fn a_full_source_answers_429_and_a_failure_503() {
        let p = pipeline();
        let (site, items) = Site::of(&p, numbers().max_pending(2)).await;
        items.named("in").through("stuck", Then::stuck()).count();
        let running = p.start().await.unwrap();
        let pending = [site.post(1), site.post(2)];
        until(|| counts(&running.summary(), "in").1 == 2).await;
        let refused = site.post(3).await;
        assert_eq!(refused.status(), 429);
        assert_eq!(refused.headers()["retry-after"], "1");
        running.abort();
        for response in join_all(pending).await {
            assert_eq!(response.status(), 503);
        }
        assert_eq!(site.post(4).await.status(), 503);
    }

    async fn a_full_source_cuts_a_batch_short_and_has_room_again() {
        let p = pipeline();
        let (site, items) = Site::of(&p, numbers().max_pending(1)).await;
        items.batch(100, HOUR).count();
        let _running = p.start().await.unwrap();
        for n in 0..20 {
            assert_eq!(site.post(n).await.status(), 200);
        }
    }

    async fn a_shutdown_confirms_what_was_taken_and_refuses_the_rest() {
        let p = pipeline();
        let (site, items) = Site::of(&p, numbers()).await;
        let batches = items.named("in").batch(100, HOUR).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        let pending = site.post(1);
        until(|| counts(&running.summary(), "in").1 == 1).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(pending.await.status(), 200);
        assert_eq!(site.post(2).await.status(), 503);
        assert_eq!(batches.get().unwrap(), [[1]]);
    }

    async fn a_restart_below_answers_503_and_later_requests_pass() {
        let p = pipeline();
        let (site, items) = Site::of(&p, numbers()).await;
        let picky = || Then::new(async |n| if n == 13 { Err("unlucky".into()) } else { Ok(n) });
        let retry = Retry::attempts(2).backoff(MILLI, MILLI);
        items.through("picky", Restart::new(retry, picky)).count();
        let _running = p.start().await.unwrap();
        assert_eq!(site.post(13).await.status(), 503);
        assert_eq!(site.post(14).await.status(), 200);
    }
}

on_two_workers! {
    async fn bad_bodies_are_refused_and_give_their_places_back() {
        let p = pipeline();
        let source = numbers().max_bytes(4).max_pending(1).body_timeout(SECOND);
        let (site, items) = Site::of(&p, source).await;
        let items = items.collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        let garbled = site.post("{}").await;
        assert_eq!(garbled.status(), 400);
        assert_mentions(garbled.text().await.unwrap(), &["does not decode", "line 1"]);
        assert_eq!(raw(&site, "content-length: 5\r\n\r\n").await, "413");
        let chunked = "transfer-encoding: chunked\r\n\r\n3\r\n123\r\n";
        assert_eq!(raw(&site, &format!("{chunked}2\r\n45\r\n")).await, "413");
        assert_eq!(raw(&site, &format!("{chunked}no size\r\n")).await, "400");
        assert_eq!(raw(&site, "content-length: 4\r\n\r\n12").await, "408");
        assert_eq!(site.post(1234).await.status(), 200);
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(items.get().unwrap(), [1234]);
    }

    async fn slow_bodies_take_no_places_and_give_way_when_their_memory_is_needed() {
        let p = pipeline();
        let source = numbers().max_bytes(4).max_pending(1).body_timeout(HOUR);
        let (site, items) = Site::of(&p, source).await;
        items.count();
        let _running = p.start().await.unwrap();
        let slow = || {
            let site = site.clone();
            tokio::spawn(async move { raw(&site, "content-length: 4\r\n\r\n123").await })
        };
        // There is memory for one of them.
        let (refused, _, kept) = futures::future::select_all([slow(), slow()]).await;
        assert_eq!(refused.unwrap(), "429");
        assert_eq!(site.post(1234).await.status(), 200);
        let mut kept = kept.into_iter().next().unwrap();
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut kept => break answer,
                _ = slow() => tokio::time::sleep(100 * MILLI).await,
            }
        };
        assert_eq!(answer.unwrap(), "408");
    }

    async fn a_function_sees_the_headers_and_can_refuse() {
        let p = pipeline();
        let source = Source::from_fn(|request| {
            request.headers().get("x-user").cloned().ok_or(StatusCode::UNAUTHORIZED)
        });
        let (site, users) = Site::of(&p, source).await;
        let users = users.collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        assert_eq!(site.post("").await.status(), 401);
        assert_eq!(site.request().header("x-user", "ann").send().await.unwrap().status(), 200);
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(users.get().unwrap(), ["ann"]);
    }

    async fn the_source_finishes_when_its_handler_is_gone() {
        let p = pipeline();
        let count = p.accept_http(numbers()).1.count();
        p.run().await.unwrap();
        assert_eq!(count.get().unwrap(), 0);
    }

    async fn bad_limits_fail_validation_and_requests_get_503() {
        let p = pipeline();
        let (site, items) =
            Site::of(&p, numbers().max_pending(0).body_timeout(Duration::ZERO)).await;
        items.count();
        assert_mentions(p.run().await.unwrap_err(), &["`max_pending`", "`body_timeout`"]);
        assert_eq!(site.post(1).await.status(), 503);
    }
}
