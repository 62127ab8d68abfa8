//! Finding a run, and asking it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::join_all;
use teejoin::config::printable;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::{Greeting, Reply, Request, VERSION, directory, full_name};
use crate::failure::Failure;

/// A process that is suspended accepts a connection, and never greets it.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection {
    pub greeting: Greeting,
    stream: BufReader<UnixStream>,
}

impl Connection {
    /// Asks the run that `which` names by process id or file, or else the only one.
    pub async fn ask(which: Option<&Path>, request: &Request) -> Result<Self, Failure> {
        let mut run = Self::find(which).await?;
        let Greeting { version, pid, .. } = run.greeting;
        if version != VERSION {
            return Err(Failure::refused(format_args!(
                "process {pid} speaks version {version} of the protocol, and this speaks \
                 {VERSION}; use the program that started it"
            )));
        }
        let line = serde_json::to_string(request).map_err(Failure::failed)? + "\n";
        run.stream.write_all(line.as_bytes()).await.map_err(lost)?;
        Ok(run)
    }

    /// `None` once the run has ended.
    pub async fn next(&mut self) -> Result<Option<Reply>, Failure> {
        let mut line = String::new();
        match self.stream.read_line(&mut line).await {
            Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(lost(error)),
            _ if !line.ends_with('\n') => Ok(None),
            _ => match serde_json::from_str(&line).map_err(|error| lost(error.into()))? {
                Reply::Refused(why) => Err(Failure::refused(why)),
                reply => Ok(Some(reply)),
            },
        }
    }

    /// Whether any run has that process id or file.
    pub async fn exists(which: &Path) -> bool {
        Self::sort(Some(which)).await.is_ok_and(|(meant, _)| !meant.is_empty())
    }

    /// The runs that are meant, and the others.
    async fn sort(which: Option<&Path>) -> Result<(Vec<Self>, Vec<Self>), Failure> {
        let entries = directory::open().and_then(std::fs::read_dir).map_err(Failure::failed)?;
        let all = join_all(entries.flatten().map(|entry| Self::greeted(entry.path()))).await;
        let mut all: Vec<_> = all.into_iter().flatten().collect();
        all.sort_by_key(|run| run.greeting.pid);
        let is_meant = |run: &Self| {
            let Greeting { pid, file, .. } = &run.greeting;
            which.is_none_or(|it| it == Path::new(&pid.to_string()) || full_name(it) == *file)
        };
        Ok(all.into_iter().partition(is_meant))
    }

    async fn find(which: Option<&Path>) -> Result<Self, Failure> {
        let (mut meant, others) = Self::sort(which).await?;
        let list = |runs: &[Self]| -> String {
            runs.iter()
                .map(|run| format!("\n  {}  {}", run.greeting.pid, printable(&run.greeting.file)))
                .collect()
        };
        let why = match (meant.len(), which) {
            (1, _) => return Ok(meant.remove(0)),
            (0, Some(which)) if !others.is_empty() => {
                format!(
                    "`{}` is not running; these are:{}",
                    printable(which.display()),
                    list(&others)
                )
            }
            (0, _) => "no pipeline is running".to_owned(),
            _ => format!("several pipelines are running; give a process id:{}", list(&meant)),
        };
        Err(Failure::Refused(format!("error: {why}")))
    }

    /// `None` for a socket that a killed run has left.
    async fn greeted(socket: PathBuf) -> Option<Self> {
        let mut stream = BufReader::new(UnixStream::connect(socket).await.ok()?);
        let mut line = String::new();
        timeout(GREETING_TIMEOUT, stream.read_line(&mut line)).await.ok()?.ok()?;
        Some(Self { greeting: serde_json::from_str(&line).ok()?, stream })
    }
}

fn lost(error: io::Error) -> Failure {
    Failure::failed(format_args!("lost the connection to the run: {error}"))
}
