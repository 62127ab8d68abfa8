//! Prints the most frequent words of a file. A word is a run of ASCII letters, lower-cased.
//!
//! `cargo run --example wordcount -- FILE`, or with no `FILE` for a few built-in lines.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::Context;
use teejoin::prelude::*;

const SAMPLE: &str = "\
A tee splits the flow, and a join merges the flow.
The pipe holds what the next stage has yet to take.
";

fn words(line: Vec<u8>) -> Vec<String> {
    let runs = line.split(|byte| !byte.is_ascii_alphabetic()).filter(|run| !run.is_empty());
    runs.map(|run| String::from_utf8_lossy(run).to_ascii_lowercase()).collect()
}

async fn report(text: impl BufRead + Send + 'static) -> Result<String, teejoin::Error> {
    let p = Pipeline::new();
    // Lines are bytes, so the text need not be UTF-8.
    let lines = p.iter(text.split(b'\n')).try_map(|line| line).named("read");
    let counts = lines.flat_map(words).fold(HashMap::<_, u64>::new(), |mut counts, word| {
        *counts.entry(word).or_default() += 1;
        counts
    });
    p.run().await?;

    let mut counts = Vec::from_iter(counts.get()?);
    counts.sort_unstable_by(|(a, m), (b, n)| n.cmp(m).then_with(|| a.cmp(b)));
    let top: String = counts.iter().take(10).map(|(word, n)| format!("{n:>7} {word}\n")).collect();
    let total: u64 = counts.iter().map(|(_, n)| n).sum();
    Ok(format!("{top}words={total} distinct={}\n", counts.len()))
}

async fn report_file(path: &Path) -> anyhow::Result<String> {
    let context = || format!("cannot read {}", path.display());
    report(BufReader::new(File::open(path).with_context(context)?)).await.with_context(context)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let report = match std::env::args_os().nth(1) {
        Some(path) => report_file(path.as_ref()).await?,
        None => report(SAMPLE.as_bytes()).await?,
    };
    match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn anything_but_an_ascii_letter_ends_a_word_and_ties_go_by_alphabet() {
        let report = report(&b"\xef\xbb\xbfTee's\r\n\r\njoin\xffTEE"[..]).await.unwrap();
        assert_eq!(report, "      2 tee\n      1 join\n      1 s\nwords=4 distinct=3\n");
    }

    #[tokio::test]
    #[ignore = "needs TEEJOIN_DATA"]
    async fn real_data_alice_has_the_words_that_an_independent_count_found() {
        let data = std::env::var_os("TEEJOIN_DATA").expect("TEEJOIN_DATA must name a folder");
        let report = report_file(&Path::new(&data).join("alice/11-0.txt")).await.unwrap();
        assert!(report.starts_with("   1818 the\n    940 and\n    809 to\n"), "{report}");
        assert!(report.ends_with("words=30423 distinct=3009\n"), "{report}");
    }
}
