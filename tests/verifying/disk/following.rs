//! A follower with checkpoints loses no line of a rotating log, whatever becomes of its runs.

use std::io::Write;
use std::time::Duration;

use teejoin::extend::fs::{self, File};
use teejoin::messaging::Store;
use teejoin::prelude::*;
use teejoin::stages::{Destination, Follow};
use teejoin::testing::simulation::{crash_during, cut_power, disk_path, random};
use tokio::time::sleep;

use super::{any_trouble, at, no_trouble, outcomes, seeds, text};

async fn copy_for(time: Duration, store: &Store) -> Result<(), teejoin::Error> {
    let p =
        Pipeline::new().checkpoints(store, "copy").checkpoint_interval(Duration::from_millis(20));
    let log = Follow::new(at("app.log")).interval(Duration::from_millis(30)).saved();
    p.follow_lines(log).named("log").write_lines(Destination::append(at("copy")));
    let running = p.start().await?;
    sleep(time).await;
    running.shutdown(Duration::from_secs(10)).await.map(drop)
}

#[derive(Default)]
struct Logger {
    lines: u32,
    rotations: u32,
}

impl Logger {
    /// What it writes is durable, and it meets no fault.
    fn log(&mut self) {
        no_trouble();
        if random(0..4) == 0 && self.lines > 0 {
            self.rotations += 1;
            for number in (1..self.rotations).rev() {
                let [from, to] = [number, number + 1].map(|it| at(&format!("app.log.{it}")));
                fs::rename(from, to).unwrap();
            }
            fs::rename(at("app.log"), at("app.log.1")).unwrap();
        }
        let mut file = File::options().append(true).create(true).open(at("app.log")).unwrap();
        for _ in 0..random(1..4) {
            self.lines += 1;
            writeln!(file, "<{}>", self.lines).unwrap();
        }
        file.sync_all().and_then(|()| File::open(disk_path())?.sync_all()).unwrap();
    }
}

#[test]
fn a_follower_with_checkpoints_copies_each_line_once() {
    let counts = outcomes(seeds(60), async || {
        let (store, mut logger) = (Store::memory(), Logger::default());
        logger.log();
        // Rotations from before the first start are not read.
        copy_for(Duration::from_millis(50), &store).await.unwrap();
        for _ in 0..4 {
            let logging = async {
                for _ in 0..3 {
                    logger.log();
                    any_trouble(400);
                    sleep(Duration::from_millis(random(1..60))).await;
                }
            };
            let copying = crash_during(copy_for(Duration::from_millis(150), &store));
            tokio::join!(logging, copying);
            cut_power();
            // A crashed run keeps its name in the store for a while.
            sleep(Duration::from_secs(60)).await;
        }
        no_trouble();
        copy_for(Duration::from_secs(1), &store).await.unwrap();
        cut_power();
        let copy = text(at("copy")).unwrap();
        assert_eq!(copy, String::from_iter((1..=logger.lines).map(|it| format!("<{it}>\n"))));
        logger.rotations
    });
    assert!(counts.iter().any(|&rotations| rotations > 1), "no log was rotated twice");
}
