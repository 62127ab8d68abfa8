//! The stages that read and write files and the standard streams.

mod directory;
mod follow;
mod lines;
mod round_trip;
mod standard;
mod write;

use std::fs;
use std::path::{Path, PathBuf};

use teejoin::stages::{Destination, Directory, Follow, Line, LineOptions};
use tempfile::TempDir;

use crate::support::*;

/// The size of one read.
const BLOCK: usize = 64 * 1024;
const BOM: &[u8] = b"\xEF\xBB\xBF";

/// A directory that goes with the test.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[cfg(unix)]
    fn link(&self, name: &str, target: &str) -> PathBuf {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self.path(name)
    }

    #[cfg(unix)]
    fn named_pipe(&self, name: &str) -> PathBuf {
        let made = std::process::Command::new("mkfifo").arg(self.path(name)).status();
        assert!(made.unwrap().success());
        self.path(name)
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.root()).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|e| e.unwrap().file_name().display().to_string()));
        names.sort();
        names
    }
}

fn text_of(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn numbered(line: Line) -> String {
    format!("{} {line}", line.number())
}

fn at_most(bytes: usize) -> LineOptions {
    LineOptions::new().max_bytes(bytes)
}

on_two_workers! {
    async fn settings_of_zero_fail_validation_by_stage_and_name() {
        let dir = Scratch::new();
        let path = dir.file("in", "");
        let p = Pipeline::new();
        p.read_lines_with(&path, at_most(0)).for_each(drop);
        p.iter([path.clone()]).read_lines_with(at_most(0)).for_each(drop);
        p.stdin_lines_with(at_most(0)).for_each(drop);
        p.follow_lines(Follow::new(&path).lines(at_most(0))).for_each(drop);
        p.follow_lines(Follow::new(&path).interval(Duration::ZERO)).for_each(drop);
        p.read_dir(Directory::new(dir.root()).max_depth(0)).for_each(drop);
        p.iter([1]).write_lines(Destination::append(dir.path("out")));

        let error = p.run().await.unwrap_err();
        let expected = [
            ("read_lines#1", "`max_bytes`"),
            ("read_lines#2", "`max_bytes`"),
            ("stdin_lines#1", "`max_bytes`"),
            ("follow_lines#1", "`max_bytes`"),
            ("follow_lines#2", "`interval`"),
            ("read_dir#1", "`max_depth`"),
        ];
        assert_eq!(error.faults().len(), expected.len(), "{error}");
        for (fault, (stage, setting)) in error.faults().iter().zip(expected) {
            assert_eq!(fault.stage(), Some(stage));
            assert_mentions(fault.message(), &[setting]);
        }
        assert_eq!(dir.names(), ["in"]);
    }

    async fn an_empty_path_fails_validation_by_stage_and_name() {
        let p = Pipeline::new();
        p.read_lines("").write_lines("");
        p.read_bytes("").write_bytes(Destination::append(""));
        p.read_dir("").for_each(drop);
        p.follow_lines(Follow::new("").wait_for_file()).for_each(drop);

        let error = p.run().await.unwrap_err();
        assert_eq!(error.faults().len(), 6, "{error}");
        let readers = ["read_lines", "read_bytes", "read_dir", "follow_lines"];
        for kind in readers.into_iter().chain(["write_lines", "write_bytes"]) {
            assert_mentions(&error, &[&format!("`{kind}#1`: `path` must not be empty")]);
        }
    }

    async fn a_source_that_cannot_be_opened_fails_the_run_under_any_policy() {
        let dir = Scratch::new();
        let (missing, file, folder) = (dir.path("missing"), dir.file("file", ""), dir.root());
        type Source = fn(&Pipeline, &Path) -> Flow<()>;
        let sources: [(Source, &Path); 4] = [
            (|p, path| p.read_lines(path).on_error(OnError::Skip).map(drop), folder),
            (|p, path| p.read_bytes(path).on_error(OnError::Skip).map(drop), folder),
            (|p, path| p.follow_lines(path).on_error(OnError::Skip).map(drop), folder),
            (|p, path| p.read_dir(path).on_error(OnError::Skip).map(drop), &file),
        ];
        for (source, of_the_wrong_kind) in sources {
            for path in [&missing, of_the_wrong_kind] {
                let p = Pipeline::new();
                source(&p, path).for_each(drop);
                let error = p.run().await.unwrap_err();
                assert_mentions(&error, &["cannot", path.to_str().unwrap()]);
                let cause = std::error::Error::source(&error).unwrap();
                let kind = cause.downcast_ref::<std::io::Error>().unwrap().kind();
                assert_eq!(kind == std::io::ErrorKind::NotFound, path == missing, "{error}");
            }
        }
    }
}

on_a_paused_clock! {
    async fn bytes_in_a_pipe_are_cut_into_lines_and_each_bad_one_is_an_error() {
        for policy in [OnError::Skip, OnError::default()] {
            let p = Pipeline::new();
            let bytes = p.iter([&b"a\n\xFF\n"[..], b"", b"\xFE\nb"].map(<[u8]>::to_vec)).gzip().gunzip();
            let lines = bytes.split_lines().named("lines").on_error(policy);
            let lines = lines.map(|line| (line.number(), line.into_text())).collect::<Vec<_>>();
            match p.run().await {
                Ok(summary) => {
                    assert_eq!(lines.get().unwrap(), [(1, "a".to_owned()), (4, "b".to_owned())]);
                    assert_eq!((policy, summary.stage("lines").unwrap().errors()), (OnError::Skip, 2));
                }
                Err(error) => {
                    assert_ne!(policy, OnError::Skip);
                    assert_mentions(error, &["lines", "the bytes, line 2"]);
                }
            }
        }
    }
}
