//! `read_lines` with `follow`. The clock is paused, so a run reads all that there is.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::files::{Rows, read_path, utf16};
use crate::kit::*;

/// Holds the file `log`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.append(b"");
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn append(&self, bytes: &[u8]) {
        let log = fs::File::options().append(true).create(true).open(self.path("log"));
        log.unwrap().write_all(bytes).unwrap();
    }
}

fn following(path: &Path, settings: &str, reads_errors: bool) -> PipelineFile {
    let bad = if reads_errors { "bad: { type: output, inputs: [read.errors] }" } else { "" };
    let text = format!(
        "version: 1
stores: {{ kept: memory }}
checkpoints: {{ name: test, store: kept }}
stages:
  read: {{ type: read_lines, path: '${{PATH}}', follow: true, {settings} }}
  out: {{ type: output, inputs: [read] }}
  {bad}"
    );
    PipelineFile::parse("test.yaml", &text).unwrap().with_var("PATH", path.to_string_lossy())
}

/// Has `file` run while `meanwhile` does.
async fn run_while(file: PipelineFile, meanwhile: impl AsyncFnOnce(&Live)) -> Result<Rows, String> {
    let mut loaded = Registry::new().load(&file).await.map_err(|error| error.to_string())?;
    let [out, bad] = ["out", "bad"].map(|name| {
        let records = stream::iter(loaded.receiver(name).ok()).flatten();
        records.map(|record| record.to_string()).collect::<Vec<_>>()
    });
    let live = loaded.start().await.map_err(|error| error.to_string())?;
    let stopped = async {
        look().await;
        meanwhile(&live).await;
        look().await;
        live.shutdown(HOUR).await
    };
    let (out, bad, result) = tokio::join!(out, bad, stopped);
    result.map(|_| (out, bad)).map_err(|error| error.to_string())
}

async fn look() {
    tokio::time::sleep(250 * MILLI).await;
}

fn texts(records: &[String]) -> Vec<String> {
    let text = |json: &String| record(json).get("line").unwrap().as_text().unwrap().to_owned();
    records.iter().map(text).collect()
}

/// Settings, and a file with good and bad lines.
fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let wide = "\u{feff}上é\r\n\r\n🦀 far too long\nĊ\u{d00}\n";
    vec![
        ("", "\u{feff}é\r\n10%\r20%\n".into()),
        ("encoding: windows-1252", b"caf\xe9\n\xc3\xa9\nna\xefve\n".into()),
        ("", b"\xc3\xa9\ncaf\xe9\nlast\n".into()),
        ("", b"one\rtwo\rthree\r".into()),
        ("max_bytes: 9", utf16(wide, u16::to_le_bytes)),
        ("max_bytes: 9", utf16(wide, u16::to_be_bytes)),
        ("encoding: utf-16le", utf16("a\nb\n", u16::to_le_bytes)),
        ("encoding: shift_jis", b"\x82\xa0\nb\xff\n\x82\n\x82\xa2\n".into()),
        ("encoding: shift_jis", "\u{feff}é\né\né\n".into()),
    ]
}

/// How much of a long line is shown depends on how much had come.
fn without_texts((out, bad): Rows) -> (Vec<String>, Vec<Option<Value>>) {
    (out, bad.iter().map(|error| record(error).get("error").cloned()).collect())
}

on_a_paused_clock! {
    async fn a_file_that_grows_a_byte_at_a_time_gives_the_records_of_an_unfollowed_one() {
        for (settings, bytes) in samples() {
            let folder = Folder::new();
            let followed = run_while(following(&folder.path("log"), settings, true), async |_| {
                for byte in &bytes {
                    folder.append(&[*byte]);
                    look().await;
                }
            });
            let followed = followed.await.map(without_texts);
            let whole = read_path(&format!("type: read_lines, {settings}"), &folder.path("log")).await;
            assert_eq!(followed, whole.map(without_texts), "{}", bytes.escape_ascii());
        }
    }

    async fn a_utf16_log_stays_one_when_it_is_truncated() {
        let folder = Folder::new();
        folder.append(&utf16("\u{feff}a\nhal", u16::to_le_bytes));
        let rows = run_while(following(&folder.path("log"), "", true), async |_| {
            fs::copy(folder.path("log"), folder.path("log.1")).unwrap();
            fs::write(folder.path("log"), utf16("f\nb\n", u16::to_le_bytes)).unwrap();
        });
        assert_eq!(texts(&rows.await.unwrap().0), ["a", "half", "b"]);
    }

    async fn a_bad_line_fails_the_run_unless_errors_is_read() {
        let folder = Folder::new();
        folder.append(b"a\nfar too long\nb\n");
        let file = |reads_errors| following(&folder.path("log"), "max_bytes: 4", reads_errors);
        let (out, bad) = run_while(file(true), async |_| ()).await.unwrap();
        assert_eq!(texts(&out), ["a", "b"]);
        assert_mentions(bad.concat(), &[r#""stage":"read""#, "line 2", r#""line":"far too long""#]);
        let error = run_while(file(false), async |_| ()).await.unwrap_err();
        assert_mentions(error, &["line 2", "`max_bytes`"]);
    }

    async fn a_loss_goes_to_errors_or_is_skipped_or_fails_the_run_at_its_end() {
        for (settings, reads_errors) in [("", true), ("on_error: skip", false), ("", false)] {
            let folder = Folder::new();
            folder.append(b"a\nhalf");
            let file = following(&folder.path("log"), settings, reads_errors);
            match run_while(file, async |_| fs::write(folder.path("log"), "b\n").unwrap()).await {
                Ok((out, bad)) => {
                    assert!(reads_errors || !settings.is_empty());
                    assert_eq!(texts(&out), ["a", "b"]);
                    assert_eq!(bad.concat().contains("at least 4 bytes"), reads_errors);
                }
                Err(error) => {
                    assert!(!reads_errors && settings.is_empty());
                    assert_mentions(error, &["at least 4 bytes"]);
                }
            }
        }
    }

    async fn an_edit_to_a_path_that_cannot_be_followed_is_refused() {
        for settings in ["", "saved: true"] {
            let folder = Folder::new();
            fs::write(folder.path("packed"), b"\x1f\x8b").unwrap();
            fs::write(folder.path("other"), b"").unwrap();
            let mut paths = vec![folder.path("missing"), folder.path(""), folder.path("packed")];
            paths.extend((!settings.is_empty()).then(|| folder.path("other")));
            let rows = run_while(following(&folder.path("log"), settings, true), async |live| {
                for path in paths {
                    let error = live.apply(&following(&path, settings, true), HOUR).await;
                    assert_mentions(error.unwrap_err(), &[path.to_str().unwrap()]);
                }
                folder.append(b"still\n");
            });
            assert_eq!(texts(&rows.await.unwrap().0), ["still"]);
        }
    }
}

on_two_workers! {
    async fn a_stop_changes_no_record_and_the_position_is_kept_under_the_name_of_0_1_0() {
        for (settings, bytes) in samples() {
            let (folder, mut rows) = (Folder::new(), Vec::new());
            fs::write(folder.path("log"), &bytes).unwrap();
            let whole = read_path(&format!("type: read_lines, {settings}"), &folder.path("log")).await;
            let (whole, _) = whole.unwrap();
            fs::write(folder.path("log"), "").unwrap();
            let text = format!(
                "version: 1
stores: {{ kept: {{ sqlite: '${{DIR}}/log.sqlite' }} }}
checkpoints: {{ name: test, store: kept }}
stages:
  read: {{ type: read_lines, path: '${{DIR}}/log', follow: true, saved: true, on_error: skip, {settings} }}
  out: {{ type: output, inputs: [read] }}"
            );
            let file = PipelineFile::parse("test.yaml", &text).unwrap();
            let file = file.with_var("DIR", folder.0.path().to_string_lossy());
            let (start, end) = bytes.split_at(bytes.len() / 2);
            for (part, awaited) in [(start, 1), (end, whole.len())] {
                folder.append(part);
                let mut loaded = Registry::new().load(&file).await.unwrap();
                let mut out = loaded.receiver("out").unwrap().map(|record| record.to_string());
                let live = loaded.start().await.unwrap();
                while rows.len() < awaited {
                    rows.push(out.next().await.unwrap());
                }
                let (ended, rest) = tokio::join!(live.shutdown(HOUR), out.collect::<Vec<_>>());
                rows.extend(ended.map(|_| rest).unwrap());
            }
            assert_eq!(rows, whole, "{}", bytes.escape_ascii());
            let store = teejoin::messaging::Store::sqlite(folder.path("log.sqlite")).await.unwrap();
            assert!(store.forget_state("test", "read/follow_lines#1").await.unwrap());
        }
    }
}
