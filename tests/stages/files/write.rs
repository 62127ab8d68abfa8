//! The writer.

use std::fmt;

use super::*;

async fn write_lines(destination: impl Into<Destination>, lines: &[u64]) -> Result<(), String> {
    let p = Pipeline::new();
    let written = p.iter(lines.to_vec()).write_lines(destination).on_error(OnError::Skip);
    let _ = p.run().await;
    written.get().map_err(|error| error.to_string())
}

/// A writer that has opened its destination, and skips what errors it may.
async fn start(destination: impl Into<Destination>) -> (teejoin::Sender<u64>, teejoin::Running) {
    let p = Pipeline::new();
    let (sender, items) = p.sender();
    items.write_lines(destination).on_error(OnError::Skip);
    let running = p.start().await.unwrap();
    running.ready().await.unwrap();
    (sender, running)
}

/// Fails halfway through writing an odd number.
struct EvenOnly(u64);

impl fmt::Display for EvenOnly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        if self.0.is_multiple_of(2) { Ok(()) } else { Err(fmt::Error) }
    }
}

on_both_runtimes! {
    async fn every_item_is_written_in_order() {
        let dir = Scratch::new();
        let line = |n| format!("{n:0500}");
        let expected = String::from_iter((0..3000).map(|n| line(n) + "\n"));
        for p in pipelines() {
            p.iter(0..3000).map(line).write_lines(dir.path("out"));
            p.run().await.unwrap();
            assert!(text_of(&dir.path("out")) == expected);
        }
    }

    async fn a_failure_at_any_moment_leaves_the_old_file_and_no_other() {
        let dir = Scratch::new();
        let path = dir.file("out", "old");
        for failing in (0..10).cycle().take(200) {
            let p = Pipeline::new().capacity(1);
            let fail = Then::new(move |n| async move {
                if n < failing { Ok(n) } else { Err("no".into()) }
            });
            p.iter(0..).through("fail", fail).map(|_| vec![0; BLOCK]).write_bytes(&path);
            assert_eq!(p.run().await.unwrap_err().stage(), Some("fail"));
            assert_eq!((dir.names(), text_of(&path)), (vec!["out".into()], "old".into()));
        }
    }
}

on_two_workers! {
    async fn a_file_is_replaced_when_an_endless_source_is_shut_down() {
        let dir = Scratch::new();
        let path = dir.file("out", "old");
        let (sender, running) = start(&path).await;
        sender.send(1).await.unwrap();
        until(|| counts(&running.summary(), "write_lines#1").0 == 1).await;
        assert_eq!(text_of(&path), "old");
        assert!(running.shutdown(HOUR).await.unwrap().cut_short().is_empty());
        assert_eq!((dir.names(), text_of(&path)), (vec!["out".into()], "1\n".into()));
    }

    async fn a_writer_that_has_finished_waits_for_the_runs_success() {
        let dir = Scratch::new();
        for succeeds in [false, true] {
            let (path, p) = (dir.file("out", "old"), Pipeline::new());
            p.iter([1]).write_lines(&path).named("write");
            let (_sender, other) = p.sender::<u8>();
            other.count();
            let running = p.start().await.unwrap();
            until(|| running.summary().stage("write").unwrap().has_finished()).await;
            assert_eq!(text_of(&path), "old");
            if !succeeds {
                running.abort();
            }
            assert_eq!(running.shutdown(HOUR).await.is_ok(), succeeds);
            let text = if succeeds { "1\n" } else { "old" };
            assert_eq!((dir.names(), text_of(&path)), (vec!["out".into()], text.into()));
        }
    }

    async fn a_shutdown_replaces_no_file_if_it_cuts_a_source_short() {
        let dir = Scratch::new();
        type Source = fn(&Pipeline) -> Flow<u64>;
        let sources: [(Source, bool); 5] = [
            (|p| p.iter(0..1 << 50), true),
            (|p| p.stream(futures::stream::iter(0..1 << 50)), true),
            (|p| p.iter(0..).endless(false), true),
            (|p| p.iter(0..), false),
            (|p| p.iter(0..1 << 50).endless(true), false),
        ];
        for (source, is_cut_short) in sources {
            let (path, p) = (dir.file("out", "old"), Pipeline::new());
            source(&p).named("source").write_lines(&path);
            let running = p.start().await.unwrap();
            let error = running.shutdown(HOUR).await.err().map(|error| error.kind());
            assert_eq!(error, is_cut_short.then_some(teejoin::ErrorKind::Incomplete));
            assert_eq!(running.summary().cut_short() == ["source"], is_cut_short);
            assert_eq!((dir.names().len(), text_of(&path) == "old"), (1, is_cut_short));
        }
    }

    async fn a_job_replaces_no_file_once_an_edit_has_lost_its_items() {
        let dir = Scratch::new();
        let (path, p) = (dir.file("out", "old"), Pipeline::new());
        let stuck = Then::new(|_: u64| std::future::pending::<StageResult<u64>>());
        p.iter(0..5).through("work", stuck).write_lines(&path);
        let running = p.start().await.unwrap();
        until(|| counts(&running.summary(), "work").0 == 1).await;
        let edit = running.edit().await;
        edit.replace_with("work", |numbers: Flow<u64>| numbers.map(|n| n));
        let _ = edit.apply(Duration::ZERO).await;
        assert_eq!(running.wait().await.unwrap_err().kind(), teejoin::ErrorKind::Incomplete);
        assert_eq!(text_of(&path), "old");
    }

    async fn a_source_that_is_no_longer_needed_is_not_cut_short() {
        let (dir, p) = (Scratch::new(), Pipeline::new());
        p.iter(0..1_u64 << 50).take(1).write_lines(dir.path("out"));
        p.iter(0..1_u64 << 50).auxiliary().count();
        assert!(p.run().await.unwrap().cut_short().is_empty());
        assert_eq!(text_of(&dir.path("out")), "0\n");
    }

    async fn a_directory_is_listed_without_the_files_that_wait_in_it() {
        let dir = Scratch::new();
        let (_sender, _running) = start(dir.path("out")).await;
        let (p, other) = (Pipeline::new(), dir.file("other", ""));
        let paths = p.read_dir(teejoin::stages::Directory::new(dir.root()).recursive());
        let paths = paths.collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(paths.get().unwrap(), [other]);
    }

    async fn an_open_store_is_not_written_over() {
        let dir = Scratch::new();
        let store = teejoin::messaging::Store::sqlite(dir.path("db")).await.unwrap();
        let queue = store.queue::<u8>("q").await.unwrap();
        for path in [dir.path("db"), dir.path("db-wal")] {
            for destination in [Destination::replace(&path), Destination::append(&path)] {
                assert_mentions(write_lines(destination, &[1]).await.unwrap_err(), &["a store"]);
            }
        }
        queue.send(&1).await.unwrap();
    }

    async fn an_appended_file_is_begun_again_when_it_is_rotated_or_deleted() {
        let dir = Scratch::new();
        let (path, rotated) = (dir.path("out"), dir.path("out.1"));
        let (sender, _running) = start(Destination::append(&path)).await;
        for n in 1..=3 {
            sender.send(n).await.unwrap();
            until(|| fs::read_to_string(&path).is_ok_and(|text| text == format!("{n}\n"))).await;
            if n == 1 { fs::rename(&path, &rotated) } else { fs::remove_file(&path) }.unwrap();
        }
        assert_eq!(text_of(&rotated), "1\n");
    }

    async fn no_items_make_an_empty_file() {
        let dir = Scratch::new();
        let path = dir.file("out", "old");
        write_lines(&path, &[]).await.unwrap();
        assert_eq!(text_of(&path), "");
    }

    async fn a_run_does_not_write_what_it_reads() {
        let dir = Scratch::new();
        let path = dir.file("text", "tee");
        for destination in [Destination::replace(&path), Destination::append(&path)] {
            let (source, flow) = (Pipeline::new(), Pipeline::new());
            source.read_lines(&path).write_lines(destination.clone());
            flow.iter([path.clone()]).read_lines().write_lines(destination);
            assert_mentions(source.run().await.unwrap_err(), &["this run reads it"]);
            assert_mentions(flow.run().await.unwrap_err(), &["this run writes it"]);
        }
        assert_eq!(text_of(&path), "tee");
    }

    async fn a_writer_that_fails_only_at_its_end_fails_the_run() {
        let dir = Scratch::new();
        let (sender, running) = start(dir.path("out")).await;
        sender.send(1).await.unwrap();
        fs::create_dir(dir.path("out")).unwrap();
        let error = running.shutdown(HOUR).await.unwrap_err();
        let place = format!("cannot replace {}", dir.path("out").display());
        assert_mentions(error, &[&place]);
        assert_eq!(dir.names(), ["out"]);
    }

    async fn a_destination_that_cannot_be_opened_fails_before_the_run_is_ready() {
        let dir = Scratch::new();
        for path in [dir.path("missing/out"), dir.path("missing/"), dir.root().into()] {
            for destination in [Destination::replace(&path), Destination::append(&path)] {
                let p = Pipeline::new();
                let (_sender, items) = p.sender::<u8>();
                items.write_lines(destination).on_error(OnError::Skip);
                let error = p.start().await.unwrap().ready().await.unwrap_err();
                assert_mentions(error, &["cannot write", path.to_str().unwrap()]);
            }
        }
        assert_eq!(dir.names(), [""; 0]);
    }

    async fn appended_lines_begin_on_a_line_of_their_own() {
        let dir = Scratch::new();
        let olds = [None, Some(""), Some("a\n"), Some("a")];
        for (old, new) in olds.into_iter().zip(["1\n", "1\n", "a\n1\n", "a\n1\n"]) {
            let path = old.map_or(dir.path("out"), |old| dir.file("out", old));
            write_lines(Destination::append(&path), &[1]).await.unwrap();
            assert_eq!(text_of(&path), new);
        }
    }

    async fn appending_keeps_the_zeros_that_a_file_ends_in() {
        let dir = Scratch::new();
        for old in ["a\0b\0", "a\0\n\0", "\0\0"] {
            let path = dir.file("out", old);
            write_lines(Destination::append(&path), &[1]).await.unwrap();
            assert_eq!(text_of(&path), format!("{old}\n1\n"));
        }
    }

    async fn an_appended_line_waits_for_no_other() {
        let dir = Scratch::new();
        let (sender, _running) = start(Destination::append(dir.path("out"))).await;
        for (n, so_far) in [(1, "1\n"), (2, "1\n2\n")] {
            sender.send(n).await.unwrap();
            until(|| text_of(&dir.path("out")) == so_far).await;
        }
    }

    async fn an_item_that_cannot_be_formatted_is_an_error_and_leaves_no_trace() {
        let (dir, p) = (Scratch::new(), Pipeline::new());
        p.iter(0..5).map(EvenOnly).write_lines(dir.path("out")).on_error(OnError::Skip);
        let summary = p.run().await.unwrap();
        assert_eq!(summary.stage("write_lines#1").unwrap().errors(), 2);
        assert_eq!(text_of(&dir.path("out")), "0\n2\n4\n");
    }
}

#[cfg(unix)]
on_two_workers! {
    async fn a_replaced_file_keeps_its_permissions() {
        use std::os::unix::fs::PermissionsExt;
        let dir = Scratch::new();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        write_lines(dir.path("out"), &[1]).await.unwrap();
        assert_eq!(mode(&dir.path("out")), mode(&dir.file("ordinary", "")));
        for kept in [0o600, 0o777] {
            fs::set_permissions(dir.path("out"), fs::Permissions::from_mode(kept)).unwrap();
            write_lines(dir.path("out"), &[1]).await.unwrap();
            assert_eq!(mode(&dir.path("out")), kept);
        }
    }

    async fn a_link_stays_a_link_whether_or_not_its_file_exists() {
        let dir = Scratch::new();
        let links = [dir.link("outer", "inner"), dir.link("inner", "file")];
        for n in [1, 2] {
            write_lines(&links[0], &[n]).await.unwrap();
            assert!(links.iter().all(|link| link.is_symlink()));
            assert_eq!(text_of(&dir.path("file")), format!("{n}\n"));
        }
        let error = write_lines(dir.link("cycle", "cycle"), &[1]).await.unwrap_err();
        assert_mentions(error, &["cannot write", "cycle"]);
    }

    async fn a_last_write_that_fails_fails_the_run_under_any_policy() {
        let (dir, p) = (Scratch::new(), Pipeline::new());
        let path = dir.named_pipe("pipe");
        // More than a pipe holds, so the write is under way when the reader leaves.
        p.iter([vec![0; 64 * BLOCK]]).write_bytes(&path).on_error(OnError::Skip);
        let running = p.start().await.unwrap();
        drop(fs::File::open(&path).unwrap());
        let error = running.wait().await.unwrap_err();
        assert_mentions(error, &["cannot write", path.to_str().unwrap()]);
    }

    async fn a_slow_reader_holds_the_source_back() {
        use std::io::Read;
        let (dir, p) = (Scratch::new(), Pipeline::new().capacity(1));
        let path = dir.named_pipe("pipe");
        p.iter(0..200).map(|n| vec![n; BLOCK]).write_bytes(&path);
        let running = p.start().await.unwrap();
        let (mut pipe, mut block) = (fs::File::open(&path).unwrap(), vec![0; BLOCK]);
        for n in 0..200 {
            pipe.read_exact(&mut block).unwrap();
            assert!(block == vec![n; BLOCK]);
            assert!(counts(&running.summary(), "write_bytes#1").0 < u64::from(n) + 32);
        }
        running.wait().await.unwrap();
    }
}
