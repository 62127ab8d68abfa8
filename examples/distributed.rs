//! Counts the words of a file with two worker processes, over NATS JetStream.
//!
//! With `nats-server -js` running:
//! `cargo run --features nats --example distributed -- 127.0.0.1:4222 FILE`
//!
//! This process reads the lines and adds up the counts. The workers, which it starts, share the
//! lines between them. They could as well run on other machines.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use futures::future::try_join_all;
use teejoin::connect::nats::{RemotePipe, async_nats};
use teejoin::messaging::Codec;
use teejoin::prelude::*;
use tokio::process::Command;

const WORKERS: usize = 2;
/// Makes this program a worker. It holds the server, the job's name and the worker's place.
const ROLE: &str = "DISTRIBUTED_WORKER";

type Counts = HashMap<String, u64>;

/// Runs of ASCII letters, lower-cased.
fn words(line: Vec<u8>) -> Vec<String> {
    let runs = line.split(|byte| !byte.is_ascii_alphabetic()).filter(|run| !run.is_empty());
    runs.map(|run| String::from_utf8_lossy(run).to_ascii_lowercase()).collect()
}

fn lines_of(p: &Pipeline, path: &Path) -> anyhow::Result<Flow<Vec<u8>>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(p.iter(BufReader::new(file).split(b'\n')).try_map(|line| line).named("read"))
}

fn tally(mut counts: Counts, word: String) -> Counts {
    *counts.entry(word).or_default() += 1;
    counts
}

/// The two places where the pipeline is cut. Every process describes them alike.
struct Cuts {
    lines: RemotePipe<Vec<u8>>,
    words: RemotePipe<String>,
}

impl Cuts {
    async fn connect(server: &str, job: &str) -> anyhow::Result<Self> {
        let client = async_nats::connect(server).await;
        let context =
            async_nats::jetstream::new(client.with_context(|| format!("cannot reach {server}"))?);
        let lines = RemotePipe::with_codec(&context, format!("{job}-lines"), Codec::bytes());
        let words = RemotePipe::new(&context, format!("{job}-words"));
        Ok(Self { lines: lines.readers(WORKERS), words: words.writers(WORKERS) })
    }
}

async fn work(role: &str) -> anyhow::Result<()> {
    let [server, job, place] = role.split(' ').collect::<Vec<_>>()[..] else {
        bail!("{ROLE} must be `SERVER JOB PLACE`");
    };
    let (cuts, place) = (Cuts::connect(server, job).await?, place.parse()?);
    let p = Pipeline::new();
    p.read_remote(cuts.lines.reader(place)).flat_map(words).write_remote(cuts.words.writer(place));
    p.run().await?;
    Ok(())
}

/// `arguments` make this program's own executable reach [`work`].
async fn count(server: &str, path: &Path, arguments: &[&str]) -> anyhow::Result<Counts> {
    let job = format!("words-{:016x}", fastrand::u64(..));
    let cuts = Cuts::connect(server, &job).await?;
    let (reading, counting) = (Pipeline::new(), Pipeline::new());
    lines_of(&reading, path)?.write_remote(cuts.lines.writer(0));
    let counts = counting.read_remote(cuts.words.reader(0)).fold(Counts::new(), tally);

    let worker = async |place| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).env(ROLE, format!("{server} {job} {place}")).kill_on_drop(true);
        let status = command.status().await?;
        ensure!(status.success(), "worker {place} has failed: {status}");
        Ok(())
    };
    let here = async { Ok(tokio::try_join!(reading.run(), counting.run())?) };
    let result = tokio::try_join!(here, try_join_all((0..WORKERS).map(worker)));
    tokio::try_join!(cuts.lines.delete(), cuts.words.delete())?;
    result?;
    Ok(counts.get()?)
}

fn report(counts: Counts) -> String {
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable_by(|(a, m), (b, n)| n.cmp(m).then_with(|| a.cmp(b)));
    let top: String = counts.iter().take(10).map(|(word, n)| format!("{n:>7} {word}\n")).collect();
    let total: u64 = counts.iter().map(|(_, n)| n).sum();
    format!("{top}words={total} distinct={}\n", counts.len())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr).init();
    if let Ok(role) = std::env::var(ROLE) {
        return work(&role).await;
    }
    let [server, path] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: distributed SERVER FILE");
    };
    let counts = count(&server.to_string_lossy(), path.as_ref(), &[]).await?;
    match io::stdout().write_all(report(counts).as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
#[path = "../tests/support/nats.rs"]
mod servers;

#[cfg(test)]
mod tests {
    use super::*;

    const AS_WORKER: [&str; 2] = ["tests::two_workers_count_as_one_process_does", "--exact"];

    #[tokio::test]
    async fn two_workers_count_as_one_process_does() {
        if let Ok(role) = std::env::var(ROLE) {
            return work(&role).await.unwrap();
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = [&include_bytes!("../LICENSE-APACHE")[..], b"not\xffUTF-8\r\n"].concat();
        std::fs::write(&file, text.repeat(30)).unwrap();
        let p = Pipeline::new();
        let local = lines_of(&p, file.path()).unwrap().flat_map(words).fold(Counts::new(), tally);
        p.run().await.unwrap();

        let server = servers::Server::start().await;
        let counts = count(&server.url(), file.path(), &AS_WORKER).await.unwrap();
        assert_eq!(counts["utf"], 30);
        assert_eq!(counts, local.get().unwrap());
    }

    #[tokio::test]
    #[ignore = "needs TEEJOIN_DATA"]
    async fn real_data_alice_has_the_words_that_an_independent_count_found() {
        let data = std::env::var_os("TEEJOIN_DATA").expect("TEEJOIN_DATA must name a folder");
        let (server, path) =
            (servers::Server::start().await, Path::new(&data).join("alice/11-0.txt"));
        let report = report(count(&server.url(), &path, &AS_WORKER).await.unwrap());
        assert!(report.ends_with("words=30423 distinct=3009\n"), "{report}");
    }
}
