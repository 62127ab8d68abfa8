//! The follower. The clock is paused, so a test changes the file between two looks.

use std::io::Write;

use teejoin::testing::{Probe, TestRun};

use super::*;

struct Following {
    lines: Probe<String>,
    run: TestRun,
}

impl Following {
    async fn start(follow: impl Into<Follow>) -> Self {
        let p = Pipeline::new().capacity(1);
        let lines = Probe::new(p.follow_lines(follow).on_error(OnError::Skip).map(numbered));
        let run = TestRun::start(p).await;
        run.ready().await.unwrap();
        Self { lines, run }
    }

    /// These lines come, and no more.
    async fn expect(&mut self, lines: &[&str]) {
        self.lines.expect(Vec::from_iter(lines.iter().map(|line| line.to_string()))).await;
        self.lines.expect_nothing(SECOND).await;
    }

    /// Returns how many errors were skipped.
    async fn stop(mut self) -> u64 {
        let summary = self.run.shutdown(HOUR).await.unwrap();
        self.lines.expect_end().await;
        summary.stage("follow_lines#1").unwrap().errors()
    }
}

fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::File::options().append(true).open(path).unwrap().write_all(bytes.as_ref()).unwrap();
}

fn text(word: &str, lines: u64) -> String {
    (1..=lines).map(|n| format!("{word} {n}\n")).collect()
}

fn expected(word: &str, lines: u64) -> Vec<String> {
    (1..=lines).map(|n| format!("{n} {word} {n}")).collect()
}

on_a_paused_clock! {
    async fn truncation_growth_and_rotation_between_two_looks_give_each_line_once() {
        let dir = Scratch::new();
        let path = dir.file("log", text("old", 10));
        let mut log = Following::start(&path).await;
        log.lines.expect(expected("old", 10)).await;
        log.expect(&[]).await;

        fs::write(&path, text("new", 100)).unwrap();
        fs::rename(&path, dir.path("log.1")).unwrap();
        dir.file("log", "last\n");
        log.lines.expect(expected("new", 100)).await;
        log.expect(&["1 last"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn a_line_that_arrives_a_byte_at_a_time_is_emitted_once_it_has_ended() {
        let dir = Scratch::new();
        let path = dir.file("log", "");
        let mut log = Following::start(&path).await;
        for byte in "\u{FEFF}café\r".bytes() {
            append(&path, [byte]);
            log.expect(&[]).await;
        }
        append(&path, "\nunfinished");
        log.expect(&["1 café"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn an_unfinished_line_is_emitted_when_its_file_is_replaced() {
        let dir = Scratch::new();
        let path = dir.file("log", "gone");
        let mut log = Following::start(&path).await;
        fs::remove_file(&path).unwrap();
        log.expect(&[]).await;
        dir.file("log", "new\n");
        log.expect(&["1 gone", "1 new"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn an_unfinished_line_that_is_truncated_away_is_an_error_and_no_line() {
        let dir = Scratch::new();
        let path = dir.file("log", "cut");
        let mut log = Following::start(&path).await;
        log.expect(&[]).await;
        fs::write(&path, "new\n").unwrap();
        log.expect(&["1 new"]).await;
        assert_eq!(log.stop().await, 1);
    }

    async fn a_line_that_a_copy_and_a_truncation_part_is_emitted_whole() {
        let dir = Scratch::new();
        let path = dir.file("log", "a\nhal");
        let mut log = Following::start(&path).await;
        log.expect(&["1 a"]).await;
        fs::copy(&path, dir.path("log.1")).unwrap();
        fs::write(&path, "f\nb\n").unwrap();
        log.expect(&["1 half", "2 b"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn a_copy_that_lacks_the_last_lines_read_is_not_read_again() {
        let dir = Scratch::new();
        let path = dir.file("log", text("old", 10));
        let mut log = Following::start(&path).await;
        log.lines.expect(expected("old", 10)).await;
        fs::copy(&path, dir.path("log.1")).unwrap();
        append(&path, "after the copy\n");
        log.expect(&["11 after the copy"]).await;
        fs::write(&path, "new\n").unwrap();
        log.expect(&["1 new"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn the_hole_that_a_writer_leaves_behind_a_truncation_is_no_text() {
        let dir = Scratch::new();
        let mut writer = fs::File::create(dir.path("log")).unwrap();
        writer.write_all(text("old", 10_000).as_bytes()).unwrap();
        let mut log = Following::start(dir.path("log")).await;
        fs::copy(dir.path("log"), dir.path("log.1")).unwrap();
        writer.set_len(0).unwrap();
        writer.write_all(b"new\n").unwrap();
        log.lines.expect(expected("old", 10_000)).await;
        log.expect(&["1 new"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn late_writes_into_a_rotated_file_are_read_and_end_its_last_line() {
        let dir = Scratch::new();
        let (path, rotated) = (dir.file("log", "a\nhal"), dir.path("log.1"));
        let mut log = Following::start(&path).await;
        fs::rename(&path, &rotated).unwrap();
        dir.file("log", "b\n");
        log.expect(&["1 a", "1 b"]).await;
        append(&rotated, "f\n");
        log.expect(&["2 half"]).await;
        tokio::time::sleep(100 * SECOND).await;
        append(&rotated, "late\nno ending");
        append(&path, "c\n");
        log.expect(&["3 late", "2 c"]).await;
        log.expect(&["4 no ending"]).await;
        append(&rotated, "\nlast\n");
        log.expect(&["5 last"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn files_that_come_and_go_while_the_pipe_is_full_are_read() {
        let dir = Scratch::new();
        let path = dir.file("log", text("first", 30_000));
        let mut log = Following::start(&path).await;
        for word in ["second", "third", "fourth"] {
            tokio::time::sleep(SECOND).await;
            fs::rename(dir.file("next", text(word, 2)), &path).unwrap();
        }
        log.lines.expect(expected("first", 30_000)).await;
        for word in ["second", "third", "fourth"] {
            log.lines.expect(expected(word, 2)).await;
        }
        assert_eq!(log.stop().await, 0);
    }

    async fn more_rotations_than_it_keeps_open_are_all_read() {
        let dir = Scratch::new();
        let path = dir.file("log", text("first", 30_000));
        let mut log = Following::start(&path).await;
        for n in 0..120 {
            tokio::time::sleep(SECOND / 5).await;
            fs::rename(&path, dir.path(&format!("log.{}", 1_900_000_000 + n))).unwrap();
            dir.file("log", format!("file {n}\n"));
        }
        log.lines.expect(expected("first", 30_000)).await;
        log.lines.expect(Vec::from_iter((0..120).map(|n| format!("1 file {n}")))).await;
        log.expect(&[]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn bytes_that_are_truncated_unread_fail_the_run_at_its_end_with_their_number() {
        let (dir, p) = (Scratch::new(), Pipeline::new().capacity(1));
        let (old, line) = (100_000, "0123456789\n");
        let path = dir.file("log", line.repeat(old));
        let mut lines = p.follow_lines(&path).map(String::from).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        fs::write(&path, "new\n").unwrap();
        let mut read = 0;
        while let Some(next) = lines.recv().await.filter(|next| next != "new") {
            assert_eq!(next, line.trim_end());
            read += 1;
        }
        let error = running.shutdown(HOUR).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Incomplete);
        let size = format!("at least {} bytes after its line {read}", (old - read) * line.len());
        assert_mentions(error, &[path.to_str().unwrap(), &size]);
    }

    async fn a_file_that_the_run_writes_is_no_rotation() {
        let (dir, p) = (Scratch::new(), Pipeline::new());
        let (path, out) = (dir.file("log", "a\n"), dir.path("log.2"));
        p.follow_lines(&path).write_lines(Destination::append(&out));
        let running = p.start().await.unwrap();
        fs::rename(&path, dir.path("log.1")).unwrap();
        dir.file("log", "b\n");
        tokio::time::sleep(10 * SECOND).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(text_of(&out), "a\nb\n");
    }

    async fn a_renamed_file_is_read_on_while_its_successor_is_empty() {
        let dir = Scratch::new();
        let (path, rotated) = (dir.file("log", "a\n"), dir.path("log.1"));
        let mut log = Following::start(&path).await;
        fs::rename(&path, &rotated).unwrap();
        dir.file("log", "");
        log.expect(&["1 a"]).await;
        append(&rotated, "b\n");
        log.expect(&["2 b"]).await;
        append(&rotated, "c\n");
        append(&path, "d\n");
        log.expect(&["3 c", "1 d"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn a_file_rotated_while_the_pipe_is_full_is_read_to_its_end() {
        let dir = Scratch::new();
        let word = "x".repeat(1000);
        let path = dir.file("log", text(&word, 500));
        let mut log = Following::start(&path).await;
        tokio::time::sleep(SECOND).await;
        fs::rename(dir.file("next", "last\n"), &path).unwrap();
        log.lines.expect(expected(&word, 500)).await;
        log.expect(&["1 last"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn bad_lines_can_be_skipped_and_a_long_one_is_one_error() {
        let dir = Scratch::new();
        let path = dir.file("log", b"a\n\xFF\nfar too long");
        let mut log = Following::start(Follow::new(&path).lines(at_most(4))).await;
        log.expect(&["1 a"]).await;
        append(&path, " and longer still\nb\n");
        log.expect(&["4 b"]).await;
        assert_eq!(log.stop().await, 2);
    }

    async fn a_missing_file_can_be_waited_for_and_all_its_lines_are_new() {
        let dir = Scratch::new();
        let follow = Follow::new(dir.path("log")).wait_for_file().only_new();
        let mut log = Following::start(follow).await;
        log.expect(&[]).await;
        dir.file("log", "a\n");
        log.expect(&["1 a"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn it_looks_for_more_once_in_each_interval() {
        let dir = Scratch::new();
        let path = dir.file("log", "");
        let mut log = Following::start(Follow::new(&path).interval(60 * SECOND)).await;
        log.expect(&[]).await;
        append(&path, "a\n");
        log.lines.expect_nothing(58 * SECOND).await;
        tokio::time::sleep(2 * SECOND).await;
        assert_eq!(counts(&log.run.summary(), "follow_lines#1").1, 1);
        log.expect(&["1 a"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn only_new_leaves_out_the_whole_lines_good_or_bad_and_numbers_the_rest() {
        let dir = Scratch::new();
        let path = dir.file("log", [text("old", 20_000).as_bytes(), b"\xFF\nhal"].concat());
        let mut log = Following::start(Follow::new(&path).only_new()).await;
        append(&path, "f\nnew\n");
        log.expect(&["20002 half", "20003 new"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn only_new_loses_nothing_to_a_truncation_just_after_the_start() {
        for _ in 0..50 {
            let dir = Scratch::new();
            let path = dir.file("log", text("old", 100));
            let p = Pipeline::new();
            let lines = p.follow_lines(Follow::new(&path).only_new()).map(numbered).receiver();
            let running = p.start().await.unwrap();
            running.ready().await.unwrap();
            fs::write(&path, "new\n").unwrap();
            let lines = lines.take_until(tokio::time::sleep(SECOND));
            assert_eq!(lines.collect::<Vec<_>>().await, ["1 new"]);
        }
    }

    async fn only_new_emits_an_unfinished_line_that_is_never_added_to() {
        let dir = Scratch::new();
        let path = dir.file("log", "old\nhalf");
        let mut log = Following::start(Follow::new(&path).only_new()).await;
        fs::rename(dir.file("next", "new\n"), &path).unwrap();
        log.expect(&["2 half", "1 new"]).await;
        assert_eq!(log.stop().await, 0);
    }

    async fn only_new_reports_an_old_fault_that_costs_new_text() {
        for old in [&b"\xFF\xFEa\0\n\0"[..], b"a\nfar too long"] {
            let dir = Scratch::new();
            let path = dir.file("log", old);
            let mut log = Following::start(Follow::new(&path).only_new().lines(at_most(4))).await;
            log.expect(&[]).await;
            append(&path, "b\0\n\0");
            log.expect(&[]).await;
            assert_eq!(log.stop().await, 1);
        }
    }
}

on_two_workers! {
    async fn truncation_and_rotation_at_any_moment_give_each_line_once() {
        for p in pipelines() {
            let dir = Scratch::new();
            let path = dir.file("log", text("old", 10));
            let follow = Follow::new(&path).interval(MILLI);
            let mut lines = p.follow_lines(follow).map(numbered).receiver();
            let running = p.start().await.unwrap();
            let mut seen: Vec<_> = lines.by_ref().take(10).collect().await;
            fs::write(&path, "").unwrap();
            text("new", 100).split_inclusive('\n').for_each(|line| append(&path, line));
            fs::rename(&path, dir.path("log.1")).unwrap();
            dir.file("log", text("last", 1));

            seen.extend(lines.by_ref().take(101).collect::<Vec<_>>().await);
            running.shutdown(HOUR).await.unwrap();
            seen.extend(lines.collect::<Vec<_>>().await);
            let parts = [expected("old", 10), expected("new", 100), expected("last", 1)];
            assert_eq!(seen, parts.concat());
        }
    }
}

#[cfg(target_os = "linux")]
on_a_paused_clock! {
    async fn a_rotated_line_waits_for_as_long_as_its_writer_has_the_file_open() {
        let dir = Scratch::new();
        let mut writer = fs::File::create(dir.path("log")).unwrap();
        writer.write_all(b"hal").unwrap();
        let mut log = Following::start(dir.path("log")).await;
        fs::rename(dir.path("log"), dir.path("log.1")).unwrap();
        dir.file("log", "new\n");
        log.expect(&["1 new"]).await;
        log.lines.expect_nothing(20 * SECOND).await;
        writer.write_all(b"f\nlast").unwrap();
        log.expect(&["1 half"]).await;
        drop(writer);
        log.expect(&["2 last"]).await;
        assert_eq!(log.stop().await, 0);
    }
}
