use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use teejoin::stages::Follow;
use teejoin::{Restart, Retry};

use super::*;

mod random;
mod rotations;

struct Logs {
    dir: tempfile::TempDir,
    store: Store,
}

impl Logs {
    fn with(text: &str) -> Self {
        let logs = Self { dir: tempfile::tempdir().unwrap(), store: Store::memory() };
        logs.append("log", text);
        logs
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn append(&self, name: &str, text: &str) {
        let file = fs::File::options().append(true).create(true).open(self.path(name));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn copy_and_truncate(&self, copy: &str) {
        fs::copy(self.path("log"), self.path(copy)).unwrap();
        fs::write(self.path("log"), "").unwrap();
    }

    /// As the command does it, which keeps the file's time.
    fn gzip(&self, name: &str) {
        let packed = fs::File::create(self.path(&format!("{name}.gz"))).unwrap();
        let mut encoder = flate2::write::GzEncoder::new(packed, flate2::Compression::fast());
        encoder.write_all(&fs::read(self.path(name)).unwrap()).unwrap();
        let modified = self.path(name).metadata().unwrap().modified().unwrap();
        encoder.finish().unwrap().set_modified(modified).unwrap();
        self.remove(name);
    }

    fn follow(&self) -> Follow {
        Follow::new(self.path("log")).interval(MILLI).saved()
    }

    fn pipeline(&self) -> Pipeline {
        Pipeline::new().checkpoints(&self.store, "test")
    }

    /// One run, which is shut down once it has emitted as many lines as `expected` has.
    async fn expect(&self, follow: Follow, expected: &[&str]) {
        let (p, seen) = (self.pipeline(), Log::default());
        let log = seen.clone();
        let lines = p.follow_lines(follow).named("log");
        lines.try_for_each(move |line| log.note(format!("{} {line}", line.number())));
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        until(|| seen.entries().len() >= expected.len()).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(seen.entries(), expected);
    }
}

on_two_workers! {
    async fn it_goes_on_behind_the_last_whole_line() {
        let long = "x".repeat(5000);
        let logs = Logs::with("\u{feff}a\r\nb");
        logs.expect(logs.follow(), &["1 a"]).await;
        logs.expect(logs.follow(), &[]).await;
        logs.append("log", &format!("c\n{long}\n"));
        logs.expect(logs.follow(), &["2 bc", &format!("3 {long}")]).await;
        logs.append("log", "d\n");
        logs.expect(logs.follow(), &["4 d"]).await;
    }

    async fn a_file_that_was_renamed_between_runs_is_read_to_its_end_first() {
        let logs = Logs::with("a\n");
        logs.expect(logs.follow(), &["1 a"]).await;
        fs::rename(logs.path("log"), logs.path("log.1")).unwrap();
        logs.append("log.1", "b\n");
        logs.expect(logs.follow(), &["2 b"]).await;
        logs.append("log.1", "c");
        logs.append("log", "d\n");
        logs.expect(logs.follow(), &["3 c", "1 d"]).await;
    }

    async fn only_new_leaves_out_only_what_came_before_the_first_run() {
        let logs = Logs::with("a\nb");
        logs.expect(logs.follow().only_new(), &[]).await;
        logs.append("log", "c\n");
        logs.expect(logs.follow().only_new(), &["2 bc"]).await;

        let logs = Logs::with("");
        fs::remove_file(logs.path("log")).unwrap();
        logs.expect(logs.follow().only_new().wait_for_file(), &[]).await;
        logs.append("log", "a\n");
        logs.expect(logs.follow().only_new().wait_for_file(), &["1 a"]).await;
    }

    async fn lines_that_a_failed_run_had_not_finished_come_again() {
        let logs = Logs::with("a\n");
        logs.expect(logs.follow(), &["1 a"]).await;
        logs.append("log", "b\n");
        let p = logs.pipeline().checkpoint_interval(MILLI);
        p.follow_lines(logs.follow())
            .named("log")
            .delay(20 * MILLI, 9)
            .try_for_each(|_| Err("down"));
        assert_mentions(p.run().await.unwrap_err(), &["down"]);
        logs.expect(logs.follow(), &["2 b"]).await;
    }

    async fn a_restart_below_rewinds_it_to_the_last_commit() {
        let logs = Logs::with("");
        logs.expect(logs.follow(), &[]).await;
        logs.append("log", "a\n");
        logs.expect(logs.follow(), &["1 a"]).await;
        logs.append("log", "b\n");
        let (p, failed) = (logs.pipeline(), Arc::new(AtomicBool::new(false)));
        let fails_once = move || {
            let failed = Arc::clone(&failed);
            Then::new(move |n| {
                std::future::ready(if failed.swap(true, Relaxed) {
                    Ok(n)
                } else {
                    Err("down".into())
                })
            })
        };
        let numbers = p.follow_lines(logs.follow()).named("log").map(|line| line.number());
        let restart = Restart::new(Retry::attempts(2).backoff(MILLI, MILLI), fails_once);
        let mut numbers = numbers.through("flaky", restart).receiver();
        let _running = p.start().await.unwrap();
        assert_eq!(numbers.recv().await, Some(2));
    }

    async fn another_path_or_no_store_is_an_error() {
        let logs = Logs::with("a\n");
        logs.expect(logs.follow(), &["1 a"]).await;
        let p = logs.pipeline();
        p.follow_lines(Follow::new(logs.path("other")).saved()).named("log").count();
        assert_mentions(p.run().await.unwrap_err(), &["`log`", "no longer fits", "other"]);
        let p = Pipeline::new();
        p.follow_lines(logs.follow()).count();
        assert_mentions(p.run().await.unwrap_err(), &["no store"]);
    }

    async fn without_saved_it_starts_no_checkpoints() {
        let logs = Logs::with("a\n");
        let p = logs.pipeline();
        let lines = p.follow_lines(logs.path("log")).take(1).delay_until_end().count();
        p.run().await.unwrap();
        assert_eq!(lines.get().unwrap(), 1);
    }
}
