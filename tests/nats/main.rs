//! JetStream, on real servers. `.ci/nats` installs the program.

#[path = "../support/nats.rs"]
mod servers;
#[macro_use]
#[path = "../support/mod.rs"]
mod support;

/// Makes a test of each function, on a server of its own.
macro_rules! on_each_store {
    ($(async fn $name:ident($store:ident: Store) $body:block)*) => {$(
        #[test]
        fn $name() {
            // This thread owns the server, so it is stopped even if the test's thread hangs.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            let server = runtime.unwrap().block_on(crate::Server::start());
            let url = server.url();
            run_on(Runtime::TwoWorkers, async move || {
                let context = crate::servers::connect(&url).await;
                let $store = Store::jetstream(&context, "tests", 1).await.unwrap();
                $body
            });
        }
    )*};
}

/// The unit tests of the pipe's format. To build all the library's once more, with this feature,
/// would take over a minute.
#[allow(dead_code, reason = "they use a part")]
#[path = "../../src/connect/nats"]
mod unit {
    mod publish {
        pub struct Outgoing;

        impl Outgoing {
            pub fn new(_: String, _: &str, _: bytes::Bytes) -> Self {
                Self
            }

            pub fn header(self, _: &str, _: impl ToString) -> Self {
                self
            }
        }
    }

    mod pipe {
        mod wire;

        fn check_name(_: &str, _: &str) -> Result<(), String> {
            Ok(())
        }
    }
}

use teejoin::extend;

mod crashes;
mod exact;
mod from_files;
mod kills;
#[path = "../config/kit.rs"]
mod kit;
mod owners;
mod pipe;
mod pipe_faults;
mod pipe_signals;
mod poison;
mod sink;
mod source;
mod store;
#[path = "../messaging/suite/mod.rs"]
mod suite;
#[path = "../support/values.rs"]
mod values;
#[cfg(feature = "shared")]
mod variables;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_nats::jetstream::{Context, stream::Config};
use servers::{Cluster, Process, Server};
use support::*;
use teejoin::connect::nats::{RemotePipe, Sink, Source};
use teejoin::{Receiver, Retry, Running};

const MINUTE: Duration = Duration::from_secs(60);

/// Fails a test that hangs.
async fn watched(test: impl Future<Output = ()>) {
    tokio::time::timeout(2 * MINUTE, test).await.expect("the test hangs");
}

/// Makes the stream `S`, for the subjects `s` and those below it.
async fn make_stream(context: &Context, config: Config) {
    let subjects = vec!["s".into(), "s.>".into()];
    context.create_stream(Config { name: "S".into(), subjects, ..config }).await.unwrap();
}

async fn publish(context: &Context, subject: &str, body: impl ToString) {
    context.publish(subject.to_owned(), body.to_string().into()).await.unwrap().await.unwrap();
}

async fn stored(context: &Context, stream: &str) -> u64 {
    context.get_stream(stream).await.map_or(0, |stream| stream.cached_info().state.messages)
}

async fn eventually(mut reached: impl AsyncFnMut() -> bool) {
    while !reached().await {
        tokio::time::sleep(5 * MILLI).await;
    }
}

async fn next<T: Send + 'static>(receiver: &mut Receiver<T>, count: usize) -> Vec<T> {
    receiver.take(count).collect().await
}

/// The warnings of this thread, which runs all of a test's tasks.
fn warnings() -> (Log, tracing::subscriber::DefaultGuard) {
    struct Lines(Log);
    impl std::io::Write for Lines {
        fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
            self.0.note(String::from_utf8_lossy(line)).ok();
            Ok(line.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let log = Log::default();
    let lines = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    let subscriber = subscriber.with_writer(move || Lines(lines.clone())).finish();
    (log, tracing::subscriber::set_default(subscriber))
}

async fn until_warned(log: &Log, part: &str) {
    eventually(async || log.entries().iter().any(|line| line.contains(part))).await;
}
