//! What is rotated between two runs. The clock is paused, so a run reads all that there is.

use ciborium::Value;

use super::*;

impl Logs {
    /// The lines of one run, and how it ended.
    async fn run_as(&self, follow: Follow) -> (String, Result<(), teejoin::Error>) {
        let (p, seen) = (self.pipeline(), Log::default());
        let log = seen.clone();
        p.follow_lines(follow.interval(SECOND)).named("log").try_for_each(move |it| log.note(it));
        let running = p.start().await.unwrap();
        tokio::time::sleep(10 * SECOND).await;
        let ended = running.shutdown(HOUR).await.map(drop);
        (seen.entries().join(" "), ended)
    }

    async fn run(&self) -> String {
        let (lines, ended) = self.run_as(self.follow()).await;
        ended.map(|()| lines).unwrap()
    }

    async fn run_with_loss(&self, told: &str) -> String {
        let (lines, ended) = self.run_as(self.follow()).await;
        assert_mentions(ended.unwrap_err(), &["`log`", told]);
        lines
    }
}

/// Saves the state that it is given.
#[derive(Stage)]
#[stage(on_restore = restore, on_checkpoint = save)]
struct Saver {
    #[input(on_item)]
    input: Input<()>,
    state: Value,
}

impl Saver {
    fn on_item(&mut self, (): ()) -> StageResult {
        Ok(())
    }

    fn restore(&mut self, _: &teejoin::SavedState) -> StageResult {
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&self.state)
    }
}

/// A log that holds `a\nb\nc`, and the state that release 0.1.0 wrote after its first two lines.
#[cfg(unix)]
async fn left_by_0_1_0() -> Logs {
    const STATE: &[u8] =
        b"\xa2hsettingsothe file in.logestate\xa4dfile\x82\x19\xfe\x00\x1a\x00\x98\
        \xe9\x03dhead\xa2flength\x05dhash\x1b\xb2\x08\x0e\xcc\xdf\xd3\xdfweafter\xa2foffset\x04\
        elines\x02cold\x00";
    fn field(map: &mut Value, index: usize) -> &mut Value {
        &mut map.as_map_mut().unwrap()[index].1
    }
    let logs = Logs::with("");
    logs.append("log.1", "earlier\n");
    logs.append("log", "a\nb\nc");
    let mut state: Value = ciborium::from_reader(STATE).unwrap();
    *field(&mut state, 0) = format!("the file {}", logs.path("log").display()).into();
    let inode = std::os::unix::fs::MetadataExt::ino(&logs.path("log").metadata().unwrap());
    field(field(&mut state, 1), 0).as_array_mut().unwrap()[1] = inode.into();
    let p = logs.pipeline();
    p.iter([()]).to(p.add("log", Saver { input: Input::default(), state }).input);
    p.run().await.unwrap();
    logs
}

#[cfg(unix)]
on_a_paused_clock! {
    async fn a_position_of_0_1_0_resumes_in_its_file() {
        let logs = left_by_0_1_0().await;
        logs.append("log", "c\nd\n");
        assert_eq!(logs.run().await, "cc d");
        logs.rename("log.1", "log.2");
        logs.rename("log", "log.1");
        logs.append("log", "e\n");
        assert_eq!(logs.run().await, "e");
    }

    async fn a_position_of_0_1_0_resumes_through_rotations() {
        let logs = left_by_0_1_0().await;
        logs.append("log", "c\n");
        logs.rename("log.1", "log.3");
        logs.rename("log", "log.2");
        logs.gzip("log.2");
        logs.append("log.1", "d\n");
        logs.append("log", "e\n");
        assert_eq!(logs.run().await, "cc d e");
        assert_eq!(logs.run().await, "");
    }

    async fn a_link_that_is_pointed_at_each_new_file_is_followed() {
        let logs = Logs::with("a\n");
        let point_at = |name| {
            std::os::unix::fs::symlink(name, logs.path("link")).unwrap();
            logs.rename("link", "log");
        };
        logs.append("day-20291231", "earlier\n");
        logs.rename("log", "day-20300101");
        logs.append("day-20300101", "b\n");
        point_at("day-20300101");
        assert_eq!(logs.run().await, "a b");
        logs.append("day-20300102", "c\n");
        logs.append("day-20300103", "d\n");
        point_at("day-20300103");
        assert_eq!(logs.run().await, "c d");
    }
}

on_a_paused_clock! {
    async fn rotations_are_read_in_order_by_any_usual_names_and_no_other_file_is() {
        for names in [
            ["a.log.4", "a.log.3", "a.log.2", "a.log.1"],
            ["a.log.8", "a.log.9", "a.log.10", "a.log.11"],
            ["a.log-20291231", "a.log-20300101", "a.log-20300102", "a.log-20300103"],
            ["a-2029-12-31T23.log", "a-2030-01-01T00.log", "a-2030-01-01T01.log", "a-2030-01-01T02.log"],
            ["a.4.log", "a.3.log", "a.2.log", "a.1.log"],
        ] {
            for packed in 0..=4 {
                let logs = Logs::with("");
                let follow = || Follow::new(logs.path("a.log")).saved();
                logs.append(names[0], "earlier\n");
                logs.append("a.log", "a\n");
                assert_eq!(logs.run_as(follow()).await.0, "a");
                logs.append("a.log", "b\n");
                logs.rename("a.log", names[1]);
                for (name, text) in [(names[2], "c\n"), (names[3], "d\n"), ("a.log", "e\n")] {
                    logs.append(name, text);
                }
                for other in ["a.log.bak", "a.log2", "a-2.log", "b.log.1", "a.log.1.txt"] {
                    logs.append(other, "unrelated\n");
                }
                names[..packed].iter().for_each(|name| logs.gzip(name));
                for expected in ["b c d e", ""] {
                    let (lines, ended) = logs.run_as(follow()).await;
                    assert_eq!((&*lines, ended.ok()), (expected, Some(())), "{names:?} {packed}");
                }
            }
        }
    }

    async fn a_truncated_file_is_read_on_in_its_copy_though_it_has_outgrown_the_offset() {
        let banner = "banner".repeat(1000);
        let logs = Logs::with(&format!("{banner}\na\n"));
        logs.run().await;
        logs.append("log", "b\n");
        logs.copy_and_truncate("log.old");
        logs.append("log", &format!("{banner}\nc\nd\ne\n"));
        assert_eq!(logs.run().await, format!("b {banner} c d e"));
    }

    async fn a_copy_shows_that_an_empty_file_or_a_banner_was_truncated() {
        for banner in ["", "banner\n"] {
            let logs = Logs::with(banner);
            logs.run().await;
            logs.append("log", "a\n");
            logs.copy_and_truncate("log.1");
            logs.append("log", &format!("{banner}b\n"));
            assert_eq!(logs.run().await, format!("a {}b", banner.replace('\n', " ")));
        }
    }

    async fn a_backup_that_no_truncation_follows_is_not_read() {
        let logs = Logs::with("a\n");
        logs.run().await;
        logs.append("log", "b\n");
        fs::copy(logs.path("log"), logs.path("log-20300101")).unwrap();
        logs.append("log", "c\n");
        logs.rename("log", "log.1");
        logs.append("log", "d\n");
        assert_eq!(logs.run().await, "b c d");
    }

    async fn late_writes_are_read_from_a_rotation_that_has_been_compressed_since() {
        let logs = Logs::with("a\n");
        logs.run().await;
        logs.rename("log", "log.1");
        logs.append("log", "b\n");
        assert_eq!(logs.run().await, "b");
        logs.append("log.1", "late\n");
        logs.gzip("log.1");
        assert_eq!(logs.run().await, "late");
    }

    async fn a_file_that_is_gone_fails_one_run_which_reads_its_successor_whole() {
        for is_removed in [true, false] {
            let logs = Logs::with("banner\na\n");
            logs.run().await;
            if is_removed {
                logs.remove("log");
            }
            fs::write(logs.path("log"), "banner\nb\nc\n").unwrap();
            assert_eq!(logs.run_with_loss("after its first 9 bytes").await, "banner b c");
            assert_eq!(logs.run().await, "");
        }
    }

    async fn a_gap_in_the_numbers_of_rotations_is_a_loss() {
        for middle in ["log.1", "log.2"] {
            let logs = Logs::with("a\n");
            logs.run().await;
            logs.rename("log", "log.3");
            logs.append(middle, "b\n");
            logs.append("log", "c\n");
            assert_eq!(logs.run_with_loss("1 of them are gone").await, "b c");
            assert_eq!(logs.run().await, "");
        }
    }

    async fn a_damaged_rotation_is_a_loss() {
        let logs = Logs::with("a\n");
        logs.run().await;
        logs.rename("log", "log.2");
        logs.append("log.1", "b\n");
        logs.gzip("log.1");
        let packed = fs::read(logs.path("log.1.gz")).unwrap();
        fs::write(logs.path("log.1.gz"), &packed[..11]).unwrap();
        logs.append("log", "c\n");
        assert_eq!(logs.run_with_loss("no whole copy").await, "c");
    }

    async fn a_long_log_that_is_restored_under_another_inode_is_read_on() {
        let logs = Logs::with(&String::from_iter((0..5000).map(|n| format!("{n}\n"))));
        logs.run().await;
        fs::copy(logs.path("log"), logs.path("restored")).unwrap();
        logs.rename("restored", "log");
        logs.append("log", "next\n");
        assert_eq!(logs.run().await, "next");
    }

    async fn a_line_that_is_too_long_is_reported_by_one_run_only() {
        let logs = Logs::with("far too long");
        for (more, errors) in [("", 1), (" and longer\nok\n", 0)] {
            logs.append("log", more);
            let p = logs.pipeline();
            let follow = logs.follow().lines(teejoin::stages::LineOptions::new().max_bytes(4));
            p.follow_lines(follow).named("log").on_error(OnError::Skip).for_each(drop);
            let running = p.start().await.unwrap();
            tokio::time::sleep(10 * MILLI).await;
            let summary = running.shutdown(HOUR).await.unwrap();
            assert_eq!(summary.stage("log").unwrap().errors(), errors);
            assert_eq!(counts(&summary, "log").1, 1 - errors);
        }
    }
}

/// A log whose first line has been read, and that has then been rotated to these names.
async fn rotated_to(first: &str, second: &str) -> Logs {
    let logs = Logs::with("a\n");
    assert_eq!(logs.run().await, "a");
    std::fs::rename(logs.path("log"), logs.path(first)).unwrap();
    logs.append(second, "b\n");
    let later = std::fs::metadata(logs.path(first)).unwrap().modified().unwrap() + SECOND;
    std::fs::File::open(logs.path(second)).unwrap().set_modified(later).unwrap();
    logs.append("log", "c\n");
    logs
}

on_a_paused_clock! {
    async fn a_middle_rotation_is_found_with_a_month_in_its_name_or_no_number() {
        for (first, second) in [("log.2030-Jan-31", "log.2030-Feb-01"), ("log.old.1", "log.old")] {
            assert_eq!(rotated_to(first, second).await.run().await, "b c", "{second}");
        }
    }

    async fn a_rotation_that_cannot_be_unpacked_stops_the_run_until_it_has_been() {
        for (first, second) in [("log.20300101", "log.20300102.bz2"), ("log.2", "log.1.xz")] {
            let logs = rotated_to(first, second).await;
            assert_mentions(logs.run_as(logs.follow()).await.1.unwrap_err(), &[second, "Unpack"]);
            std::fs::rename(logs.path(second), logs.path(second).with_extension("")).unwrap();
            assert_eq!(logs.run().await, "b c");
        }
    }
}
