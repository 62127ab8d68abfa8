//! Random writes, rotations, stops and starts, with a reader that takes lines when it pleases.

use fastrand::Rng;
use teejoin::{Receiver, Running};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Naming {
    /// `log.1` is the newest.
    Shifting,
    Dated,
}

/// A program that writes a log, and what rotates that.
struct Writer<'a> {
    logs: &'a Logs,
    naming: Naming,
    copies: bool,
    /// How many rotations stay plain.
    plain: usize,
    /// Each file begins with it.
    banner: String,
    /// The names, from the oldest.
    rotations: Vec<String>,
    /// What is left of a line that has been begun.
    rest: String,
    lines: Vec<String>,
    late: Vec<String>,
}

impl Writer<'_> {
    fn write(&mut self, rng: &mut Rng) {
        let is_empty = self.logs.path("log").metadata().map_or(true, |file| file.len() == 0);
        let mut text = std::mem::take(&mut self.rest);
        let mut lines = Vec::new();
        lines.extend((is_empty && !self.banner.is_empty()).then(|| self.banner.clone()));
        let (first, words) = (self.lines.len(), rng.choice([2, 2, 8, 8, 1500]).unwrap());
        lines.extend((0..rng.usize(2..20)).map(|n| format!("{first}.{n} ").repeat(words)));
        text.extend(lines.iter().map(|line| format!("{line}\n")));
        self.rest = text.split_off(text.len() - rng.choice([0, 0, 1, 3]).unwrap());
        self.logs.append("log", &text);
        self.lines.extend(lines);
    }

    fn end_line(&mut self) {
        self.logs.append("log", &std::mem::take(&mut self.rest));
    }

    fn write_late(&mut self) {
        if let Some(name) = self.rotations.last().filter(|name| !name.ends_with(".gz"))
            && !self.copies
            && self.rotations.len() > 2
        {
            self.late.push(format!("late {}", self.late.len()));
            self.logs.append(name, &format!("{}\n", self.late[self.late.len() - 1]));
        }
    }

    fn rotate(&mut self, rng: &mut Rng) {
        if !self.copies {
            self.end_line();
        }
        let count = self.rotations.len();
        let name = match self.naming {
            Naming::Dated => format!("log-2030-01-01-{count:02}"),
            Naming::Shifting => {
                for (age, name) in (2..count + 2).rev().zip(&mut self.rotations) {
                    let next =
                        format!("log.{age}{}", if name.ends_with("gz") { ".gz" } else { "" });
                    self.logs.rename(&std::mem::replace(name, next.clone()), &next);
                }
                "log.1".to_owned()
            }
        };
        if self.copies {
            self.logs.copy_and_truncate(&name);
        } else {
            self.logs.rename("log", &name);
            if rng.bool() {
                self.logs.append("log", "");
            }
        }
        self.rotations.push(name);
        if let Some(name) = count.checked_sub(self.plain).map(|index| &mut self.rotations[index]) {
            self.logs.gzip(name);
            *name += ".gz";
        }
    }
}

async fn start(logs: &Logs) -> (Running, Receiver<String>) {
    let p = logs.pipeline().capacity(1);
    let lines = p.follow_lines(logs.follow().interval(SECOND)).named("log").map(String::from);
    let (lines, running) = (lines.receiver(), p.start().await.unwrap());
    running.ready().await.unwrap();
    (running, lines)
}

async fn take(lines: &mut Receiver<String>, most: usize, seen: &mut Vec<String>) {
    for _ in 0..most {
        let Ok(line) = tokio::time::timeout(4 * SECOND, lines.recv()).await else { return };
        seen.extend(line);
    }
}

async fn stop((running, lines): (Running, Receiver<String>), seen: &mut Vec<String>, seed: u64) {
    let (ended, rest) = tokio::join!(running.shutdown(HOUR), lines.collect::<Vec<_>>());
    ended.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    seen.extend(rest);
}

async fn check(seed: u64) {
    let (mut rng, logs, mut seen) = (Rng::with_seed(seed), Logs::with(""), Vec::new());
    let mut writer = Writer {
        logs: &logs,
        naming: rng.choice([Naming::Shifting, Naming::Dated]).unwrap(),
        copies: rng.bool(),
        plain: rng.choice([0, 1, usize::MAX]).unwrap(),
        banner: "banner".repeat(rng.choice([0, 1, 1000]).unwrap()),
        rotations: Vec::new(),
        rest: String::new(),
        lines: Vec::new(),
        late: Vec::new(),
    };
    for _ in 0..2 {
        writer.write(&mut rng);
        writer.end_line();
        writer.rotate(&mut rng);
    }
    let earlier = writer.lines.len();
    writer.end_line();
    let mut run = Some(start(&logs).await);
    for _ in 0..40 {
        let step = rng.u8(..12);
        // Shown if the test fails.
        println!("seed {seed}: step {step}, running: {}", run.is_some());
        match (step, &mut run) {
            (0..4, _) => writer.write(&mut rng),
            (4..6, _) => writer.rotate(&mut rng),
            (6, _) => writer.write_late(),
            (7..9, _) => tokio::time::sleep(SECOND).await,
            (9..11, Some((_, lines))) => take(lines, rng.usize(..60), &mut seen).await,
            (_, Some(_)) => stop(run.take().unwrap(), &mut seen, seed).await,
            (_, None) => run = Some(start(&logs).await),
        }
    }
    writer.write(&mut rng);
    writer.end_line();
    let mut run = if let Some(run) = run { run } else { start(&logs).await };
    take(&mut run.1, usize::MAX, &mut seen).await;
    stop(run, &mut seen, seed).await;

    let (mut late, lines): (Vec<_>, Vec<_>) =
        seen.into_iter().partition(|it| it.starts_with("late"));
    let short =
        |lines: &[String]| Vec::from_iter(lines.iter().map(|it| format!("{:.7}/{}", it, it.len())));
    assert_eq!(short(&lines), short(&writer.lines[earlier..]), "seed {seed}");
    late.sort();
    writer.late.sort();
    assert_eq!(late, writer.late, "seed {seed}");
}

on_a_paused_clock! {
    async fn each_line_comes_once_and_in_order_through_any_rotations_and_restarts() {
        let first: u64 = std::env::var("TEEJOIN_SEED").map_or(0, |seed| seed.parse().unwrap());
        // The last has late writes into two empty rotations.
        for seed in (first..first + 60).chain([3828]) {
            check(seed).await;
        }
    }
}
