//! A checkpoint name and a place in a pipe belong to one live run.

use std::sync::mpsc;

use super::pipe::{read, write};
use super::suite::{Options, Store, jobs, states};
use super::*;

/// A run with a thread and a connection of its own, which stand still as under SIGSTOP from its
/// first item on.
struct Paused {
    resume: mpsc::Sender<()>,
    result: tokio::sync::oneshot::Receiver<Result<(), teejoin::Error>>,
}

impl Paused {
    /// `build` puts the function that it is given into the way of the items.
    async fn start(
        url: String,
        build: impl AsyncFnOnce(Context, Box<dyn FnMut(u64) -> u64 + Send>) -> Pipeline + Send + 'static,
    ) -> Self {
        let ((resume, resumed), (report, result)) =
            (mpsc::channel(), tokio::sync::oneshot::channel());
        let (stopped, mut stops) = tokio::sync::mpsc::unbounded_channel();
        let pause = move |n| {
            stopped.send(()).ok();
            resumed.recv().ok();
            n
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            report.send(runtime.unwrap().block_on(async {
                build(servers::connect(&url).await, Box::new(pause)).await.run().await.map(drop)
            }))
        });
        stops.recv().await.unwrap();
        Self { resume, result }
    }

    async fn resume(self) -> teejoin::Error {
        drop(self.resume);
        self.result.await.unwrap().unwrap_err()
    }
}

#[tokio::test]
async fn a_run_that_stands_still_loses_its_name_and_then_saves_and_acknowledges_nothing() {
    watched(async {
        let server = Server::start().await;
        let store = Store::jetstream(&server.connect().await, "s", 1).await.unwrap();
        let queue = jobs(&store, Options::new(), 5).await;
        let paused = Paused::start(server.url(), async |context, pause| {
            let store = Store::jetstream(&context, "s", 1).await.unwrap();
            let consumer = store.queue("jobs").await.unwrap().consumer().await.unwrap();
            let p = Pipeline::new().checkpoints(&store, "one");
            p.consume(consumer).map(pause).through("total", states::Total::default()).count();
            p
        });
        let paused = paused.await;
        assert_eq!(states::add(&store, "one", "total", 100).await.unwrap(), 100);
        assert_mentions(paused.resume().await, &["name `one`", "taken over"]);
        assert_eq!(states::add(&store, "one", "total", 1).await.unwrap(), 101);
        assert_eq!(queue.backlog().await.unwrap(), 5);
    })
    .await;
}

#[tokio::test]
async fn a_writer_that_stands_still_loses_its_place_and_cannot_end_the_pipe() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let paused = Paused::start(server.url(), async |context, pause| {
            let p = Pipeline::new();
            p.iter([1]).map(pause).write_remote(RemotePipe::new(&context, "p").writer(0));
            p
        });
        let (paused, pipe, p) = (paused.await, RemotePipe::new(&context, "p"), Pipeline::new());
        let (sender, items) = p.sender();
        items.write_remote(pipe.writer(0));
        let running = p.start().await.unwrap();
        assert_mentions(paused.resume().await, &["writer 0 of the remote pipe `p`", "taken over"]);
        sender.send(2_u64).await.unwrap();
        drop(sender);
        running.wait().await.unwrap();
        assert_eq!(read(&pipe, 0).await.unwrap(), [2]);
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_stands_still_loses_its_place_and_commits_nothing() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::<u64>::new(&server.connect().await, "p");
        write([1, 2], &pipe, 0).await.unwrap();
        let paused = Paused::start(server.url(), async |context, pause| {
            let p = Pipeline::new();
            p.read_remote(RemotePipe::new(&context, "p").reader(0)).map(pause).count();
            p
        });
        let (paused, p) = (paused.await, Pipeline::new());
        p.read_remote(pipe.reader(0)).through("stuck", Then::stuck()).count();
        let running = p.start().await.unwrap();
        assert_mentions(paused.resume().await, &["reader 0 of the remote pipe `p`", "taken over"]);
        drop(running);
        assert_eq!(read(&pipe, 0).await.unwrap(), [1, 2]);
    })
    .await;
}

#[tokio::test]
async fn a_place_is_refused_to_a_second_run_or_stage_and_handed_on_by_an_edit() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::<u64>::new(&server.connect().await, "p");
        let version = |on_error: &str| {
            let end = format!("url: '{}', pipe: p, on_error: {on_error}", server.url());
            kit::file(&format!(
                "
                source: {{ type: input }}
                send: {{ type: write_remote, inputs: [source], {end} }}
                receive: {{ type: read_remote, {end} }}
                out: {{ type: output, inputs: [receive] }}"
            ))
        };
        let mut loaded = kit::Registry::new().load(&version("fail")).await.unwrap();
        let (sender, out) = (loaded.sender("source").unwrap(), loaded.receiver("out").unwrap());
        let live = loaded.start().await.unwrap();
        let editing = async {
            sender.send(kit::record(r#"{"n":1}"#)).await.unwrap();
            live.apply(&version("skip"), MINUTE).await.unwrap();
            let (writer, reader) = tokio::join!(write([1], &pipe, 0), read(&pipe, 0));
            assert_mentions(writer.unwrap_err(), &["writer 0 of the remote pipe `p` is in use"]);
            assert_mentions(reader.unwrap_err(), &["reader 0 of the remote pipe `p` is in use"]);
            sender.send(kit::record(r#"{"n":2}"#)).await.unwrap();
            drop(sender);
        };
        let (out, ()) = tokio::join!(out.map(|it| it.to_string()).collect::<Vec<_>>(), editing);
        assert_eq!(out, [r#"{"n":1}"#, r#"{"n":2}"#]);
        live.wait().await.unwrap();

        let p = Pipeline::new();
        p.read_remote(pipe.reader(0)).named("first").count();
        p.read_remote(pipe.reader(0)).count();
        assert_mentions(p.run().await.unwrap_err(), &["`first` is reader 0"]);
    })
    .await;
}
