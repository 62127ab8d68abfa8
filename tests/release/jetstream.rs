//! What each release stored in JetStream, as the files of a nats-server 2.10.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::UNIX_EPOCH;

use async_nats::jetstream::Context;
use teejoin::connect::nats::RemotePipe;
use teejoin::stages::{Replicas, Window};

use super::servers::Server;
use super::*;

const ARCHIVE: &str = "jetstream.tar.gz";

fn tar(mode: &str, archive: &Path, server: &Server) {
    let mut command = Command::new("tar");
    command.arg(mode).arg(archive).arg("-C").arg(server.store()).arg("jetstream");
    assert!(command.status().unwrap().success());
}

async fn store_on(context: &Context) -> Store {
    Store::jetstream(context, "shop", 1).await.unwrap()
}

/// Sums by letter, among replicas.
fn sums(letters: Flow<char>, replicas: Replicas<char>) -> Flow<(char, u32)> {
    letters.replicate("sums", replicas, |letters| {
        let windows = letters.tumbling_window(HOUR).event_time(|_| UNIX_EPOCH).by_key(|it| *it);
        windows.saved().fold(0, |sum, _| sum + 1).named("sum").map(Window::into_parts)
    })
}

fn pipe(context: &Context) -> RemotePipe<u32> {
    RemotePipe::new(context, "numbers").readers(2).by_key(|n| n % 4)
}

pub async fn write_sample(folder: &Path) {
    let mut server = Server::start().await;
    let context = server.connect().await;
    let store = store_on(&context).await;
    write_from_rust(&store).await;

    let p = Pipeline::new().checkpoints(&store, "replicas");
    let (sender, letters) = p.sender();
    sums(letters, Replicas::by_key(2, |it| *it)).count();
    let running = p.start().await.unwrap();
    for letter in 'a'..='z' {
        sender.send(letter).await.unwrap();
    }
    running.shutdown(HOUR).await.unwrap();

    let p = Pipeline::new();
    p.iter(0..20).write_remote(pipe(&context).writer(0));
    p.run().await.unwrap();
    server.stop();
    tar("-czf", &folder.join(ARCHIVE), &server);
}

async fn server_with(release: &Path) -> (Server, Context) {
    let mut server = Server::start().await;
    server.kill();
    tar("-xzf", &release.join(ARCHIVE), &server);
    server.restart().await;
    let context = server.connect().await;
    (server, context)
}

on_two_workers! {
    async fn a_released_store_has_its_queue_its_states_and_its_variable() {
        for release in releases() {
            let (_server, context) = server_with(&release).await;
            let store = store_on(&context).await;
            assert_has_the_queue(&store).await;
            assert_resumes(&store).await;
            assert_has_the_variable(&store).await;
        }
    }

    async fn released_replicas_go_on_with_their_state_in_any_number() {
        for release in releases() {
            for count in [2, 1, 5] {
                let (_server, context) = server_with(&release).await;
                let p = Pipeline::new().checkpoints(&store_on(&context).await, "replicas");
                let replicas = Replicas::by_key(count, |it| *it);
                let replicas = if count == 2 { replicas } else { replicas.sharing_state() };
                let sums = sums(p.iter('a'..='z'), replicas).collect::<Vec<_>>();
                p.run().await.unwrap();
                let sums = sums.get().unwrap();
                assert_eq!(sums.len(), 26);
                assert_eq!(BTreeMap::from_iter(sums), ('a'..='z').map(|it| (it, 2)).collect());
            }
        }
    }

    async fn a_released_pipe_has_its_items_and_its_end() {
        for release in releases() {
            let ((_server, context), p) = (server_with(&release).await, Pipeline::new());
            let shares = [0, 1].map(|at| p.read_remote(pipe(&context).reader(at)).collect::<Vec<_>>());
            p.run().await.unwrap();
            let shares = shares.map(|share| share.get().unwrap());
            assert!(shares.iter().all(|share| share.is_sorted() && !share.is_empty()));
            let mut all = shares.concat();
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..20));
        }
    }
}
