//! Replicated detectors that share a set of suspects, and a threshold that changes while they run.
//!
//! ```text
//! cargo run --example intrusion
//! cargo run --example intrusion --features nats -- --nats 127.0.0.1:4222 [--run ID]
//! ```
//!
//! With `--nats`, processes that give the same `--run` share both variables.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};
use teejoin::messaging::Store;
use teejoin::prelude::*;
use teejoin::shared::{
    Mutable, Protocol, Scope, Set, Shared, SharedMut, Storable, Value, Variable,
};
use teejoin::stages::Replicas;

const HOSTS: [&str; 4] = ["mail", "git", "wiki", "vpn"];

struct Login {
    host: &'static str,
    client: Ipv4Addr,
    failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Allowed,
    /// This attempt made the client a suspect.
    Caught,
    Blocked,
}

/// Watches some of the hosts. It is the same code in one process and in many.
#[derive(Stage, Default)]
struct Detector {
    #[input(on_login)]
    logins: Input<Login>,
    #[output]
    verdicts: Output<Verdict>,
    #[shared]
    threshold: Shared<Value<u32>>,
    #[shared]
    suspects: SharedMut<Set<Ipv4Addr>>,
    failures: HashMap<(&'static str, Ipv4Addr), u32>,
}

impl Detector {
    async fn on_login(&mut self, Login { host, client, failed }: Login) -> StageResult {
        let verdict = if self.suspects.contains(&client).await? {
            Verdict::Blocked
        } else {
            let failures = self.failures.entry((host, client)).or_default();
            *failures = if failed { *failures + 1 } else { 0 };
            if *failures < self.threshold.get().await?.0 {
                Verdict::Allowed
            } else {
                self.suspects.insert(client).await?;
                Verdict::Caught
            }
        };
        Ok(self.verdicts.send(verdict).await?)
    }
}

/// A store, and the id of the run in it.
type Cluster = Option<(Store, String)>;

fn variable<D: Storable>(name: &str, initial: D, cluster: &Cluster) -> Variable<D, Mutable> {
    let variable = Variable::new(name, initial).scope(Scope::Public).mutable();
    match cluster {
        Some((store, run)) => variable.store(store).run(run).protocol(Protocol::Causal),
        None => variable,
    }
}

/// Plays two attacks, and lowers the threshold between them. Returns what it printed.
async fn play(cluster: Cluster) -> Result<Vec<String>> {
    let p = Pipeline::new();
    p.declare(variable("threshold", Value(5_u32), &cluster));
    p.declare(variable("suspects", Set::<Ipv4Addr>::default(), &cluster));
    let (sender, logins) = p.sender::<Login>();
    let by_host = Replicas::by_key(3, |login: &Login| login.host);
    let verdicts =
        logins.replicate("watch", by_host, |f| f.through("detector", Detector::default()));
    let mut verdicts = verdicts.receiver();
    let running = p.start().await?;
    let threshold = running.variable_mut::<Value<u32>>("threshold")?;

    let mut story = Vec::new();
    let mut attempt = async |host, client, failed| {
        sender.send(Login { host, client, failed }).await.ok().context("the run has ended")?;
        verdicts.recv().await.context("the run has ended")
    };
    for (limit, client) in [(5, Ipv4Addr::new(203, 0, 113, 7)), (2, Ipv4Addr::new(203, 0, 113, 9))]
    {
        threshold.set(limit).await?;
        let mut guesses = 1;
        while attempt(HOSTS[0], client, true).await? == Verdict::Allowed {
            guesses += 1;
        }
        let mut closed = 0;
        for host in HOSTS {
            closed += usize::from(attempt(host, client, false).await? == Verdict::Blocked);
        }
        story.push(format!(
            "threshold {limit}: {client} stopped at guess {guesses}, and blocked on {closed} hosts"
        ));
    }
    drop(sender);
    running.wait().await?;
    let suspects = running.variable::<Set<Ipv4Addr>>("suspects")?.get().await?;
    story.push(format!("{} suspects", suspects.len()));
    Ok(story)
}

#[cfg(feature = "nats")]
async fn connect(url: &str) -> Result<Store> {
    let client = async_nats::connect(url).await.with_context(|| format!("cannot reach {url}"))?;
    Ok(Store::jetstream(&async_nats::jetstream::new(client), "intrusion", 1).await?)
}

#[cfg(not(feature = "nats"))]
async fn connect(_: &str) -> Result<Store> {
    bail!("`--nats` needs the example to be built with `--features nats`")
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let cluster = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => None,
        ["--nats", url] => Some((connect(url).await?, fastrand::u64(..).to_string())),
        ["--nats", url, "--run", run] => Some((connect(url).await?, run.to_owned())),
        _ => bail!("usage: intrusion [--nats URL [--run ID]]"),
    };
    play(cluster).await?.iter().for_each(|line| println!("{line}"));
    Ok(())
}

#[tokio::test]
async fn every_replica_blocks_a_suspect_and_follows_the_threshold() {
    let cluster = Some((Store::memory(), "1".to_owned()));
    let story = [
        "threshold 5: 203.0.113.7 stopped at guess 5, and blocked on 4 hosts",
        "threshold 2: 203.0.113.9 stopped at guess 2, and blocked on 4 hosts",
        "2 suspects",
    ];
    assert_eq!(play(None).await.unwrap(), story);
    assert_eq!(play(cluster.clone()).await.unwrap(), story);
    assert!(play(cluster).await.unwrap()[0].contains("at guess 1"), "a second process knows them");
}
