//! Another program as a filter.

use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};

use futures::future::{Either, select};
use futures::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};

use super::common::read_each;
use super::line_format::{Format, LINE, MAX_BYTES};
use crate::Checkpoint;
use crate::config::{Build, Problem, Recovery, Registry, Resources, StageType};
use crate::prelude::*;
use crate::record::json::JsonParser;
use crate::record::{Field, Names, Record};
use crate::stages::needs_network;

/// As much as a pipe holds.
const CHUNK: usize = 64 * 1024;

pub(super) fn register(registry: &mut Registry) {
    registry.register::<RunCommand>("Programs", "run_command");
}

/// Gives each record to a program as a line, and emits a record for each line that it prints.
///
/// The program starts with the first record. What it prints on standard error is logged.
#[derive(Clone, Deserialize, JsonSchema)]
struct RunCommand {
    /// The program and its arguments. No shell reads them.
    command: Vec<String>,
    /// What a line holds.
    #[serde(default)]
    format: Format,
    /// What a line from the program holds. The default is `format`.
    output_format: Option<Format>,
    /// The exit codes that mean success. The default is `[0]`; `grep` needs `[0, 1]`.
    ok_codes: Option<Vec<i32>>,
    /// Says that the program treats each line by itself. It is then ended at each checkpoint and
    /// started anew. Otherwise no checkpoint can pass it.
    #[serde(default)]
    stateless: bool,
    /// The longest line from the program, in bytes. The default is 1 MiB.
    max_bytes: Option<usize>,
}

impl StageType for RunCommand {
    const HAS_SECRETS: bool = true;

    fn check(&self, _: &Resources) -> Result<(), Problem> {
        match self.command.is_empty() {
            true => Err(Problem::of_setting("command", "name a program, as in `[grep, error]`")),
            false => Ok(()),
        }
    }

    fn recovery(&self) -> Recovery {
        if self.stateless { Recovery::Unaffected } else { Recovery::Unknown }
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (format, mut field) = (self.format, Field::new(LINE));
        let line_of = move |record: &Record| format.encode(&mut field, record);
        let lines = read_each(cx, "in", line_of, |line, _| line);
        let (input, turn, events, out, context, stdin, unsent, complaint) = Default::default();
        let settings = self.clone();
        let filter = Filter {
            input,
            turn,
            events,
            out,
            cx: context,
            settings,
            stdin,
            unsent,
            complaint,
            child: Child::None,
        };
        let lines = lines.then("run_command", filter);
        if !self.stateless {
            lines.stage_ref().refuse_checkpoints(
                "its program may keep lines back, which a crash would lose. If that treats each line \
                 by itself, set `stateless: true`",
            );
        }
        let format = self.output_format.unwrap_or(self.format);
        let (names, mut json) = (Names::new([LINE]).unwrap_or_default(), JsonParser::default());
        let records = cx.each(lines, move |line, out| {
            format.record_of(line, &names, &mut json)?.into_iter().for_each(|it| out.emit(it));
            Ok(())
        });
        cx.output(records);
        Ok(())
    }
}

enum Event {
    /// Whole lines, but for the last of all.
    Printed(Vec<u8>),
    Complained(Vec<u8>),
    Ended(ExitStatus),
}

#[derive(Clone, Copy, PartialEq)]
enum Child {
    None,
    Running,
    /// It has ended before its input did, as `head` does.
    Done,
}

#[derive(Stage)]
#[stage(on_validate = validate, on_checkpoint = checkpoint, on_finish = end, on_reset = reset)]
struct Filter {
    #[input(on_line)]
    input: Input<Vec<u8>>,
    /// Takes turns with the input, so lines are written once after each slice.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    /// Owns the child, which is killed when this is dropped.
    #[feed(on_event, inner)]
    events: Feed<io::Result<Event>>,
    #[output]
    out: Output<Vec<u8>>,
    #[context]
    cx: StageContext,
    settings: RunCommand,
    child: Child,
    stdin: Option<ChildStdin>,
    unsent: Vec<u8>,
    /// The last line of its standard error.
    complaint: String,
}

impl Filter {
    fn validate(&mut self) -> StageResult {
        Ok(needs_network()?)
    }

    async fn on_line(&mut self, line: Vec<u8>) -> StageResult {
        if self.unsent.is_empty() {
            self.turn = Feed::iter([()]);
        }
        self.unsent.extend(line);
        self.unsent.push(b'\n');
        if self.unsent.len() < CHUNK { Ok(()) } else { self.flush().await }
    }

    async fn on_turn(&mut self, (): ()) -> StageResult {
        self.flush().await
    }

    /// Reads while it writes, since the program may be waiting to print.
    async fn flush(&mut self) -> StageResult {
        if self.child == Child::None && !self.unsent.is_empty() {
            self.start()
                .map_err(|error| self.failure(format_args!("cannot be started: {error}")))?;
        }
        while !self.unsent.is_empty() && self.child == Child::Running && !self.out.is_closed() {
            self.out.ready().await;
            let Some(stdin) = &mut self.stdin else { break };
            let next = match select(pin!(stdin.write(&self.unsent)), pin!(self.events.recv())).await
            {
                Either::Left((written, _)) => Ok(written),
                Either::Right((event, _)) => Err(event),
            };
            match next {
                Ok(Ok(count)) => drop(self.unsent.drain(..count)),
                // It reads no more, and its exit code will say why.
                Ok(Err(_)) => self.wait().await?,
                Err(event) => self.on_event(event.ok_or_else(|| self.failure("is gone"))?)?,
            }
        }
        self.cx.count_dropped(memchr::memchr_iter(b'\n', &self.unsent).count() as u64);
        self.unsent.clear();
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        let (program, arguments) = self.settings.command.split_at(1);
        let mut command = Command::new(&program[0]);
        command.args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C is for the pipeline, which then lets the program finish its lines.
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command.spawn()?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let most = self.settings.max_bytes.unwrap_or(MAX_BYTES);
        let printed = lines(stdout, most).map(|lines| lines.map(Event::Printed));
        let complaints = lines(stderr, CHUNK).map(|lines| lines.map(Event::Complained));
        (self.stdin, self.child) = (child.stdin.take(), Child::Running);
        let mut group = Group(child);
        let end = stream::once(async move { group.wait().await.map(Event::Ended) });
        self.events =
            Feed::stream(stream::select(printed, complaints).chain(end)).counted_by(|_| 0);
        Ok(())
    }

    fn on_event(&mut self, event: io::Result<Event>) -> StageResult {
        match event.map_err(|error| self.failure(format_args!("cannot be read: {error}")))? {
            Event::Printed(lines) => {
                let most = self.settings.max_bytes.unwrap_or(MAX_BYTES);
                for line in lines.strip_suffix(b"\n").unwrap_or(&lines).split(|&it| it == b'\n') {
                    if line.len() > most {
                        return Err(self.failure(format_args!(
                            "printed a line longer than `max_bytes`, {most} bytes"
                        )));
                    }
                    self.out.emit(line.strip_suffix(b"\r").unwrap_or(line).to_vec());
                }
            }
            Event::Complained(lines) => {
                for line in String::from_utf8_lossy(&lines).lines().filter(|it| !it.is_empty()) {
                    tracing::warn!(program = self.settings.command[0], "{line}");
                    self.complaint = format!(": {line:.300}");
                }
            }
            Event::Ended(status) => {
                let codes = self.settings.ok_codes.as_deref().unwrap_or(&[0]);
                if !status.code().is_some_and(|code| codes.contains(&code)) {
                    return Err(self.failure(format_args!("ended with {status}{}", self.complaint)));
                }
                let is_early = self.stdin.take().is_some();
                self.child = if is_early { Child::Done } else { Child::None };
                match (is_early, self.settings.stateless) {
                    (true, true) => return Err(self.failure("ended before its input did")),
                    (true, false) => self.cx.finish(),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Emits all that the program prints until it has ended.
    async fn wait(&mut self) -> StageResult {
        while self.child == Child::Running && !self.out.is_closed() {
            self.out.ready().await;
            let event = self.events.recv().await.ok_or_else(|| self.failure("is gone"))?;
            self.on_event(event)?;
        }
        Ok(())
    }

    async fn end(&mut self) -> StageResult {
        self.flush().await?;
        self.stdin = None;
        self.wait().await
    }

    async fn checkpoint(&mut self, _: &mut Checkpoint) -> StageResult {
        self.end().await
    }

    fn reset(&mut self) -> StageResult {
        (self.events, self.stdin, self.unsent) = Default::default();
        self.child = Child::None;
        Ok(())
    }

    /// Fatal, since nobody knows which lines it took with it.
    fn failure(&self, what: impl std::fmt::Display) -> StageError {
        StageError::fatal(format!("the program `{}` {what}", self.settings.command[0]))
    }
}

/// A child that takes those which it has started with it, unless it has ended by itself.
struct Group(tokio::process::Child);

impl Group {
    async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.wait().await
    }
}

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        let leader = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        leader.inspect(|&leader| _ = kill_process_group(leader, Signal::KILL));
    }
}

/// Runs of whole lines. A line of more than `most` bytes is cut behind those.
fn lines(pipe: impl AsyncRead + Unpin, most: usize) -> impl Stream<Item = io::Result<Vec<u8>>> {
    stream::try_unfold(BufReader::with_capacity(CHUNK, pipe), move |mut pipe| async move {
        let there = pipe.fill_buf().await?;
        let mut lines = there[..memchr::memrchr(b'\n', there).map_or(0, |last| last + 1)].to_vec();
        pipe.consume(lines.len());
        if lines.is_empty() {
            (&mut pipe).take((most as u64).saturating_add(1)).read_until(b'\n', &mut lines).await?;
        }
        Ok((!lines.is_empty()).then_some((lines, pipe)))
    })
}
