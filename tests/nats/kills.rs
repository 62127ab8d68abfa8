//! Processes with `checkpoints` are killed at random, and the result is that of an undisturbed run.
//!
//! `TEEJOIN_KILLS` sets how often.

use tempfile::TempDir;

use crate::exact::{WINDOW, bodies, make_target, shorten_memory, with_checkpoints};
use crate::kit::Registry;
use crate::source::{consumer, filled};
use crate::*;

/// Set in a worker process, to its part, the server and a folder.
const WORKER: &str = "TEEJOIN_TEST_PART";
const READ: &str = "type: read_jetstream, url: '${URL}', stream: S, consumer: c";
const WRITE: &str = "type: write_jetstream, url: '${URL}', subject: t.a";
const SEND: &str = "type: write_remote, url: '${URL}', pipe: p";
const RECEIVE: &str = "type: read_remote, url: '${URL}', pipe: p";

/// Each of `parts` is a process, which numbers the records between a source and a sink.
async fn kill_at_random(test: &str, parts: &[(&str, &str)], default_kills: usize) {
    if let Ok(role) = std::env::var(WORKER) {
        let [part, url, folder] = role.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!() };
        let (source, sink) = parts[part.parse::<usize>().unwrap()];
        let stages = format!(
            "
          source: {{ {source} }}
          count: {{ type: enumerate, inputs: [source], into: at{part} }}
          sink: {{ inputs: [count], {sink} }}"
        );
        let loaded = Registry::new().load(&with_checkpoints(folder.as_ref(), url, &stages)).await;
        loaded.unwrap().start().await.unwrap().wait().await.unwrap();
        return;
    }
    let kills = std::env::var("TEEJOIN_KILLS").map_or(default_kills, |it| it.parse().unwrap());
    let (server, context) = filled([0; 0]).await;
    make_target(&context, Config::default()).await;
    let folders: Vec<_> = parts.iter().map(|_| TempDir::new().unwrap()).collect();
    let start = |part: usize| {
        let role = format!("{part} {} {}", server.url(), folders[part].path().display());
        Some(Process::of_test(test, WORKER, &role))
    };
    let (mut workers, mut sent): (Vec<_>, u64) = ((0..parts.len()).map(start).collect(), 0);
    if parts.len() > 1 {
        watched(shorten_memory(&context, "p")).await;
    }
    for kill in 0..kills {
        // It dies once records come through again, and more are under way.
        let (before, mut more) = (sent, fastrand::u32(..200));
        watched(async {
            while more > 0 || stored(&context, "T").await <= before {
                let is_through = stored(&context, "T").await > before;
                if is_through || sent < before + 200 {
                    publish(&context, "s", format!(r#"{{"n":{sent}}}"#)).await;
                    sent += 1;
                } else {
                    tokio::time::sleep(5 * MILLI).await;
                }
                more = more.saturating_sub(is_through.into());
            }
        })
        .await;
        let part = kill % parts.len();
        workers[part] = None;
        tokio::time::sleep(2 * WINDOW).await;
        workers[part] = start(part);
    }
    // Whatever came twice would be ahead of this one.
    publish(&context, "s", format!(r#"{{"n":{sent}}}"#)).await;
    watched(eventually(async || stored(&context, "T").await > sent)).await;
    watched(eventually(async || consumer(&context).await.num_ack_pending == 0)).await;
    let bodies = bodies(&context, "T").await;
    for (n, body) in bodies.iter().enumerate() {
        let numbers: String = (0..parts.len()).map(|part| format!(r#","at{part}":{n}"#)).collect();
        assert_eq!(*body, format!(r#"{{"n":{n}{numbers}}}"#));
    }
    assert_eq!(bodies.len() as u64, sent + 1);
}

#[tokio::test]
async fn from_a_stream_to_a_stream() {
    kill_at_random("kills::from_a_stream_to_a_stream", &[(READ, WRITE)], 5).await;
}

#[tokio::test]
async fn at_both_ends_of_a_remote_pipe() {
    let parts = [(READ, SEND), (RECEIVE, WRITE)];
    kill_at_random("kills::at_both_ends_of_a_remote_pipe", &parts, 2).await;
}
