//! The run's side of the socket.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, FuturesUnordered, LocalBoxStream};
use serde::Serialize;
use teejoin::config::{Live, printable};
use teejoin::record::Record;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::WriteHalf;
use tokio::net::{UnixListener, UnixStream};

use super::{Greeting, Reply, Request, VERSION, directory, full_name};
use crate::failure::unknown;
use crate::log::{self, Level};
use crate::metrics::Metrics;

const LONGEST_REQUEST: u64 = 1 << 20;

struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    fn open() -> io::Result<Self> {
        let path = directory::open()?.join(format!("{}.sock", std::process::id()));
        // A killed process may have had this id. One in another container may have it still.
        if std::os::unix::net::UnixStream::connect(&path).is_err() {
            let _ = std::fs::remove_file(&path);
        }
        Ok(Self { listener: UnixListener::bind(&path)?, path })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// No failure here ends the run. Dropping it removes the socket.
pub struct Server {
    socket: Option<Socket>,
    greeting: Greeting,
}

impl Server {
    pub fn open(file: &Path) -> Self {
        let socket = Socket::open().inspect_err(|error| {
            log::line(
                Level::Warn,
                printable(format_args!("`top` and `tap` will not find this run: {error}")),
            );
        });
        let greeting =
            Greeting { version: VERSION, pid: std::process::id(), file: full_name(file) };
        Self { socket: socket.ok(), greeting }
    }

    pub async fn serve(self, live: &Live) -> Infallible {
        let Some(socket) = &self.socket else { return std::future::pending().await };
        let mut clients = FuturesUnordered::new();
        loop {
            tokio::select! {
                client = socket.listener.accept() => match client {
                    Ok((client, _)) => clients.push(answer(client, live, &self.greeting)),
                    // Such as when descriptors have run out, which would make this spin.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                Some(_) = clients.next() => {}
            }
        }
    }
}

async fn answer(mut client: UnixStream, live: &Live, greeting: &Greeting) -> io::Result<()> {
    let (reader, mut writer) = client.split();
    send(&mut writer, greeting).await?;
    let mut lines = BufReader::new(reader.take(LONGEST_REQUEST)).lines();
    let Some(request) = lines.next_line().await? else { return Ok(()) };
    let mut replies = match replies(&request, live) {
        Ok(replies) => replies,
        Err(why) => return send(&mut writer, &Reply::Refused(why)).await,
    };
    loop {
        tokio::select! {
            reply = replies.next() => match reply {
                Some(reply) => send(&mut writer, &reply).await?,
                None => return Ok(()),
            },
            // The client has left.
            _ = lines.next_line() => return Ok(()),
        }
    }
}

async fn send(writer: &mut WriteHalf<'_>, message: &impl Serialize) -> io::Result<()> {
    writer.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
}

fn replies<'a>(request: &str, live: &'a Live) -> Result<LocalBoxStream<'a, Reply>, String> {
    match serde_json::from_str(request).map_err(|error| format!("a bad request: {error}"))? {
        Request::Metrics { every } => {
            let metrics = move |pause| async move {
                tokio::time::sleep(pause).await;
                Some((Reply::Metrics(Metrics::with_lag(live).await), every))
            };
            Ok(stream::unfold(Duration::ZERO, metrics).boxed_local())
        }
        Request::Variables => {
            let all =
                live.variables().into_iter().map(|it| (it.name().to_owned(), it.value().clone()));
            Ok(stream::iter([Reply::Record(Record::from_iter(all).to_string())]).boxed_local())
        }
        Request::SetVariable { name, value } => {
            let value = serde_json::from_str(&value).map_err(|error| error.to_string())?;
            let set = async move {
                match live.set_variable(&name, value).await {
                    Ok(()) => Reply::Record(String::new()),
                    Err(error) => {
                        Reply::Refused(error.to_string().trim_start_matches("error: ").into())
                    }
                }
            };
            Ok(stream::once(set).boxed_local())
        }
        Request::Tap { output, every } => {
            let pipes = pipes(live, &output)?;
            let taps = pipes.iter().map(|pipe| live.tap(pipe, every, Record::clone));
            let taps = taps.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
            let records = stream::select_all(taps);
            Ok(records.map(|record| Reply::Record(record.to_string())).boxed_local())
        }
    }
}

/// The pipes of `stage` or `stage.port`. There is at least one.
fn pipes(live: &Live, output: &str) -> Result<Vec<String>, String> {
    let outline = live.outline();
    let (name, port) =
        output.split_once('.').map_or((output, None), |(name, port)| (name, Some(port)));
    let stage = outline.stages().iter().find(|stage| stage.name() == name);
    let stage = stage
        .ok_or_else(|| unknown("stage", name, outline.stages().iter().map(|stage| stage.name())))?;
    let port = match (port, stage.outputs()) {
        (Some(port), _) => port,
        (None, []) => return Err(format!("`{name}` sends nothing; tap a stage that it reads")),
        (None, [only]) => only,
        (None, _) => "out",
    };
    let ports = || stage.outputs().iter().map(String::as_str).chain(["errors"]);
    if !ports().any(|known| known == port) {
        return Err(unknown("output", port, ports()));
    }
    let is_read =
        outline.links().iter().any(|link| link.producer() == name && link.output() == port);
    let pipes = Some(live.pipes_of(name, port)).filter(|pipes| is_read && !pipes.is_empty());
    pipes.ok_or_else(|| format!("no pipe leaves `{name}.{port}`, so there is nothing to tap"))
}
