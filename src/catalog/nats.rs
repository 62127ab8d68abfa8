//! JetStream's streams, and pipes between processes.

use std::path::PathBuf;

use async_nats::jetstream::Context;
use schemars::JsonSchema;
use serde::Deserialize;

use super::wire::{self, Message};
use crate::config::{
    Build, ClientTls, Problem, Recovery, Registry, Rejected, Resources, StageType, reach,
};
use crate::connect::nats::{RemotePipe, Sink, Source};
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::stages::DeadLetter;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "NATS";
    registry.register::<ReadJetStream>(FAMILY, "read_jetstream");
    registry.register::<WriteJetStream>(FAMILY, "write_jetstream");
    registry
        .register::<ReadRemote>(FAMILY, "read_remote")
        .register::<WriteRemote>(FAMILY, "write_remote");
}

/// Adds those of the connection to the settings, and makes them a stage type that connects and then calls `add`.
macro_rules! stage_type {
    ($(#[$about:meta])* struct $name:ident has no $ports:ident $(, repeats if $shared:ident)? { $($settings:tt)* }) => {
        $(#[$about])*
        #[derive(Deserialize, JsonSchema)]
        struct $name {
            /// The server, or several joined by commas.
            url: String,
            $($settings)*
            /// Has it use TLS. `{}` trusts the system's authorities.
            tls: Option<ClientTls>,
            /// A `.creds` file, with a user's JWT and seed.
            credentials: Option<PathBuf>,
            #[serde(skip)]
            context: Option<Context>,
        }

        impl StageType for $name {
            const $ports: &[&str] = &[];
            const CONNECTS: bool = true;
            const HAS_SECRETS: bool = true;

            fn recovery(&self) -> Recovery {
                let is_shared = false $(|| self.$shared)?;
                if is_shared { Recovery::Redelivers } else { Recovery::Exact }
            }

            fn check(&self, _: &Resources) -> Result<(), Problem> {
                reach::nats_servers(&self.url).map(drop)
            }

            async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
                let (tls, credentials) = (self.tls.as_ref(), self.credentials.as_deref());
                self.context = Some(reach::jetstream_with(&self.url, tls, credentials).await?);
                Ok(())
            }

            fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
                self.add(cx, self.context.as_ref().ok_or_else(|| Problem::new("it is not connected"))?)
            }
        }
    };
}

stage_type! {
    /// Emits the records of a JetStream stream, and acknowledges each once it has passed every stage.
    struct ReadJetStream has no INPUTS, repeats if shared {
        /// The stream, which must exist.
        stream: String,
        /// The durable consumer, which is made if it is missing.
        consumer: String,
        /// Says that other stages read the same consumer. Each then gets a share of its messages, at
        /// least once.
        #[serde(default)]
        shared: bool,
        /// How often a message may make the run fail or crash. The default is 5. It then goes to `errors`,
        /// or else to the stream `teejoin_dead_<stream>`, as does at once one whose record fails.
        max_attempts: Option<u32>,
        /// Reads on when the stream has dropped unread messages. By default that fails the run.
        #[serde(default)]
        allow_gaps: bool,
    }
}

impl ReadJetStream {
    fn add(&self, cx: &mut Build<'_>, context: &Context) -> Result<(), Problem> {
        let source = Source::with_codec(context, &self.stream, &self.consumer, Message::codec());
        let source = self.max_attempts.into_iter().fold(source, Source::max_attempts);
        let source = if self.allow_gaps { source.allow_gaps() } else { source };
        let source = if self.shared { source.shared() } else { source };
        let (messages, refusals) = (cx.pipeline())
            .read_jetstream_with_refusals(source, Some(|it, origin| it.origin = origin));
        wire::decode(cx, messages)?;
        wire::reject_all(cx, refusals)
    }
}

/// The way to `errors` for a source's dead letters.
fn dead_letters(cx: &mut Build<'_>) -> Target<DeadLetter<Vec<u8>>> {
    let (target, letters) = cx.pipeline().relay();
    let nothing = cx.each(letters, |letter: DeadLetter<Vec<u8>>, _: &mut Output<Record>| {
        Err(Rejected::new(letter.cause(), wire::as_it_came(letter.input())))
    });
    let _ = nothing.for_each(drop);
    target
}

stage_type! {
    /// Publishes each record to a subject that a JetStream stream takes.
    struct WriteJetStream has no OUTPUTS {
        /// The subject.
        subject: String,
        /// A field whose value is added to the subject, after a dot.
        subject_from: Option<Text>,
        /// The field that has each message's id. The stream drops a repeat of a recent id on the same
        /// subject.
        id_from: Option<Text>,
    }
}

impl WriteJetStream {
    fn add(&self, cx: &mut Build<'_>, context: &Context) -> Result<(), Problem> {
        let mut sink = Sink::with_codec(context, &self.subject, Message::codec());
        if self.subject_from.is_some() {
            sink = sink.subject_by(|message| message.labels.first().cloned().unwrap_or_default());
        }
        if self.id_from.is_some() {
            sink = sink.id_by(|message| message.labels.last().cloned().unwrap_or_default());
        }
        let labels = self.subject_from.iter().chain(&self.id_from);
        let messages = wire::encoded(cx, labels);
        let (_, refusals) = messages.write_jetstream_with_refusals(sink, |it| it.origin.clone());
        wire::reject_all(cx, refusals)
    }
}

stage_type! {
    /// Emits what other processes give to `write_remote`, and finishes when they all have.
    struct ReadRemote has no INPUTS {
        /// The pipe's name. A pipe remembers its end, so each run needs a new one.
        pipe: String,
        /// Which of the readers it is, from 0.
        #[serde(default)]
        place: usize,
        /// How many writers the pipe has. The default is 1.
        writers: Option<usize>,
        /// How many readers the pipe has. The default is 1.
        readers: Option<usize>,
        /// How many servers keep the pipe. The default is 1.
        servers: Option<usize>,
    }
}

impl ReadRemote {
    fn add(&self, cx: &mut Build<'_>, context: &Context) -> Result<(), Problem> {
        let pipe = pipe(context, &self.pipe, [self.writers, self.readers, self.servers]);
        let mut reader = pipe.reader(self.place).dead_letters(dead_letters(cx));
        if self.writers > Some(1) {
            let writers = crate::stages::event_time::Parts::default();
            cx.has_parts(writers.clone());
            reader.marking = Some((writers, |message, mark| message.origin.set_mark(mark)));
        }
        let messages = cx.pipeline().read_remote(reader);
        wire::decode(cx, messages)
    }
}

stage_type! {
    /// Sends each record to one `read_remote` in another process.
    struct WriteRemote has no OUTPUTS {
        /// The pipe's name. A pipe remembers its end, so each run needs a new one.
        pipe: String,
        /// Which of the writers it is, from 0.
        #[serde(default)]
        place: usize,
        /// How many writers the pipe has. The default is 1.
        writers: Option<usize>,
        /// How many readers the pipe has. The default is 1.
        readers: Option<usize>,
        /// How many servers keep the pipe. The default is 1.
        servers: Option<usize>,
        /// Sends records that agree in these fields to the same reader.
        #[serde(default)]
        by: Vec<Text>,
    }
}

impl WriteRemote {
    fn add(&self, cx: &mut Build<'_>, context: &Context) -> Result<(), Problem> {
        let pipe = pipe(context, &self.pipe, [self.writers, self.readers, self.servers]);
        let pipe = if self.by.is_empty() { pipe } else { pipe.by_key(|it| it.labels.clone()) };
        let writer = pipe.writer(self.place);
        let fits = move |message: &Message| pipe.check_size(message.body.len());
        let _ = wire::encoded_if(cx, &self.by, fits).write_remote(writer);
        Ok(())
    }
}

fn pipe(context: &Context, name: &str, counts: [Option<usize>; 3]) -> RemotePipe<Message> {
    let [writers, readers, servers] = counts.map(|count| count.unwrap_or(1));
    let pipe = RemotePipe::with_codec(context, name, Message::codec());
    pipe.writers(writers).readers(readers).replicas(servers)
}
