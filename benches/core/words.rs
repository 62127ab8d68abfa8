//! Word count of 50 MB. Both sides allocate a `String` for each line and for each word.

use std::collections::HashMap;

use teejoin::prelude::*;
use tokio::runtime::Runtime;

use crate::support::{Target, best, row, timed};

const BYTES: usize = 50_000_000;

/// Lines of 12 words from a vocabulary of 5,000, the short words being the frequent ones.
fn text() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let word = |rank: usize| (0..2 + rank.ilog(3)).map(|_| random.alphabetic()).collect::<String>();
    let words: Vec<_> = (1..=5000).map(word).collect();
    let mut text = String::new();
    while text.len() < BYTES {
        for _ in 0..12 {
            text += &words[5000_f64.powf(random.f64()) as usize - 1];
            text.push(' ');
        }
        text.push('\n');
    }
    text
}

fn words(line: &str) -> impl Iterator<Item = String> {
    let runs = line.split(|c: char| !c.is_ascii_alphabetic());
    runs.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase)
}

#[derive(Stage, Default)]
struct Words {
    #[input(on_line)]
    lines: Input<String>,
    #[output]
    words: Output<String>,
}

impl Words {
    fn on_line(&mut self, line: String) -> StageResult {
        words(&line).for_each(|word| self.words.emit(word));
        Ok(())
    }
}

#[derive(Default, PartialEq, Debug)]
struct Counts(HashMap<String, u64>);

impl Extend<String> for Counts {
    fn extend<I: IntoIterator<Item = String>>(&mut self, words: I) {
        words.into_iter().for_each(|word| *self.0.entry(word).or_default() += 1);
    }
}

async fn ours(text: &'static str) -> Counts {
    let p = Pipeline::new();
    let words = p.iter(text.lines().map(str::to_owned)).through("words", Words::default());
    let counts = words.collect();
    p.run().await.unwrap();
    counts.get().unwrap()
}

fn by_hand(text: &str) -> Counts {
    let mut counts = Counts::default();
    for line in text.lines().map(str::to_owned) {
        counts.extend(words(&std::hint::black_box(line)));
    }
    counts
}

pub fn bench(runtime: &Runtime) {
    let text: &'static str = text().leak();
    let expected = by_hand(text);
    let [ours, by_hand] =
        best([&mut || timed(1, &expected, || runtime.block_on(ours(text))) / 1e6, &mut || {
            timed(1, &expected, || by_hand(text)) / 1e6
        }]);
    row("word count of 50 MB / hand-written loop", "ms", ours, by_hand, Target::AtMost(1.3));
}
