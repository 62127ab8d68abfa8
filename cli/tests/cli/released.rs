//! The subcommands and flags that releases have had. Lines are added here, and never removed.

use crate::kit::Place;

const RELEASED: &[&str] = &[
    "build --set -o --output --profile --cores --teejoin-path",
    "check --set",
    "completions",
    "graph --set --format",
    "optimize --set --profile --cores -o --output",
    "run --set --watch -q --quiet --grace --profile",
    "schema",
    "stages",
    #[cfg(feature = "studio")]
    "studio --set --port --host --allow-host",
    "tap --limit --every",
    "test --set --timeout",
    "top --once --every",
];

#[test]
fn every_released_subcommand_and_flag_is_kept() {
    let place = Place::with("");
    for line in RELEASED {
        let (subcommand, flags) = line.split_once(' ').unwrap_or((line, ""));
        let help = place.call(&[subcommand, "--help"]).exits(0).out;
        let words: Vec<_> = help.split([' ', ',', '\n']).collect();
        for flag in flags.split_whitespace() {
            assert!(words.contains(&flag), "`{subcommand}` has lost `{flag}`");
        }
    }
}
