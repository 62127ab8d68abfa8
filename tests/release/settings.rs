//! The names that a released pipeline file may have used. It takes every feature to see them all.

use super::*;

/// A release had these as settings of some types. Every stage takes them.
const OPTIONS: &[&str] = &["saved"];

#[test]
fn every_released_type_port_and_setting_is_kept_and_no_more_are_required() {
    let today = settings_of_stage_types();
    let today: Vec<Vec<_>> = today.iter().map(|line| line.split(' ').collect()).collect();
    for release in releases() {
        for line in fs::read_to_string(release.join("settings.txt")).unwrap().lines() {
            let then: Vec<_> = line.split(' ').collect();
            let now = today.iter().find(|now| now[0] == then[0]).expect(line);
            for word in then.iter().filter(|word| !OPTIONS.contains(word)) {
                let is_kept = now.contains(word) || now.contains(&word.trim_end_matches('!'));
                assert!(is_kept, "`{}` has lost `{word}`, or requires it", then[0]);
            }
            for word in now.iter().filter(|word| word.ends_with('!')) {
                assert!(then.contains(word), "`{}` has come to require `{word}`", then[0]);
            }
        }
    }
}
