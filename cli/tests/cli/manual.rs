//! The manual's shell snippets. Each `teejoin` line is run, in a copy of `examples/pipelines`.
//!
//! In a `console` block a command follows `$ `, and the lines below it are its standard output.

#[allow(dead_code, reason = "the library's tests read the prose")]
#[path = "../../../tests/manual/pages.rs"]
mod pages;

use std::fs;
use std::path::{Path, PathBuf};

use pages::Block;
use teejoin_studio::Studio;

use crate::kit::*;

/// What `top` and `tap` look into. It goes on until it is stopped.
const RUNNING: &str = "version: 1
stages:
  tick: { type: clock, period: 10ms }
  read: { type: set, inputs: [tick], fields: { line: no digits } }
  parse: { type: parse_regex, inputs: [read], field: line, pattern: '(?P<n>[0-9])' }
  write: { type: write_jsonl, inputs: [parse, parse.errors], path: '-' }
";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn copy_directory(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_directory(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

/// Each command, with its output if that is shown.
fn commands(Block { kind, text, .. }: &Block) -> Vec<(&str, Option<&str>)> {
    if kind == "sh" {
        return text.lines().map(|line| (line, None)).collect();
    }
    let mut rest = text.strip_prefix("$ ");
    assert!(rest.is_some(), "it does not begin with a command");
    let mut commands = Vec::new();
    while let Some(text) = rest {
        let (own, next) = text.split_at(text.find("\n$ ").map_or(text.len(), |at| at + 1));
        commands.extend(own.split_once('\n').map(|(command, shown)| (command, Some(shown))));
        rest = next.strip_prefix("$ ");
    }
    commands
}

/// Gives what it prints, if it is a command that ends by itself.
fn teejoin(place: &Place, arguments: &[&str]) -> Option<String> {
    match arguments {
        ["studio", ..] => {
            // The port that the manual names may be taken.
            let mut arguments = arguments.to_vec();
            if let Some(at) = arguments.iter().position(|word| *word == "--port") {
                arguments[at + 1].parse::<u16>().unwrap();
                arguments[at + 1] = "0";
            }
            let said =
                if Studio::missing_page().is_some() { "Node.js" } else { "the studio is at" };
            place.start(&arguments).err.until(said);
            None
        }
        ["top" | "tap", ..] => {
            let run = place.start(&["run", "p.yaml"]);
            run.out.next();
            place.start(arguments).out.next();
            run.signal(Signal::TERM);
            run.finish().exits(0);
            None
        }
        _ => Some(place.call(arguments).exits(0).out),
    }
}

/// Cargo takes too long to run, but what it is asked for must exist.
fn check_targets(arguments: &[&str]) {
    for pair in arguments.windows(2) {
        let path = match (arguments[0], pair) {
            (_, ["--test", name]) => format!("tests/{name}"),
            (_, ["--bench", name]) => format!("benches/{name}"),
            (_, ["--example", name]) => format!("examples/{name}"),
            (_, ["-p", name]) => name.strip_prefix("teejoin-").unwrap_or(".").to_owned(),
            ("install", ["--path", path]) => (*path).to_owned(),
            _ => continue,
        };
        let path = root().join(path);
        assert!(path.exists() || path.with_extension("rs").exists(), "there is no {path:?}");
    }
}

/// Gives what `teejoin` prints.
fn follow(place: &Place, line: &str) -> Option<String> {
    let words = line.split('\'').enumerate().flat_map(|(at, part)| match at % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    });
    let words = words.take_while(|word| !word.starts_with('#'));
    let words: Vec<_> = words.skip_while(|word| word.contains('=')).collect();
    match &words[..] {
        ["teejoin", arguments @ ..]
        | ["cargo", "run", "--release", "-p", "teejoin-cli", "--", arguments @ ..] => {
            return teejoin(place, arguments);
        }
        ["cargo", arguments @ ..] => check_targets(arguments),
        [] | ["curl", ..] => {}
        ["cd", path] | [path, ..] => assert!(root().join(path).exists(), "nothing checks `{line}`"),
    }
    None
}

#[test]
fn every_command_in_the_manual_runs_and_prints_what_is_shown() {
    let mut pages_with_output = Vec::new();
    for page in pages::read(&root()) {
        for block in page.blocks.iter().filter(|block| matches!(&*block.kind, "sh" | "console")) {
            let place = Place::with(RUNNING);
            copy_directory(&examples(), &place.path(""));
            for (line, shown) in commands(block) {
                // A failure shows this.
                println!("{}: {line}", block.place);
                let printed = follow(&place, line);
                if shown.is_some() {
                    assert_eq!(printed.as_deref(), shown);
                    pages_with_output.push(page.name.clone());
                }
            }
        }
    }
    assert!(pages_with_output.contains(&"docs/tutorial-yaml.md".to_owned()));
}
