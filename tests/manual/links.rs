//! Every link to a page or a heading of the manual leads somewhere, also from the source.

use std::fs;
use std::path::Path;

use crate::pages::{Page, files};
use crate::{ROOT, manual};

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let text = heading.split("](").next().unwrap().trim_start_matches(['#', ' ']).to_lowercase();
    text.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
}

fn resolves(from: &Path, link: &str) -> bool {
    let (path, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) };
    if wanted.is_empty() {
        return target.exists();
    }
    let text = fs::read_to_string(target).unwrap_or_default();
    text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
}

#[test]
fn every_link_of_a_page_leads_to_a_file_and_a_heading() {
    let root = Path::new(ROOT);
    let mut links = Vec::new();
    for page in manual().into_iter().chain([Page::read(root, "CHANGELOG.md".to_owned())]) {
        let targets = page.prose.iter().flat_map(|prose| prose.split("](").skip(1));
        let targets = targets.map(|rest| rest.split(')').next().unwrap().to_owned());
        links.extend(targets.filter(|it| !it.contains("://")).map(|it| (page.name.clone(), it)));
    }
    assert!(links.len() >= 100, "only {} were found", links.len());
    links.retain(|(page, link)| !resolves(&root.join(page), link));
    assert!(links.is_empty(), "these lead nowhere: {links:#?}");
}

#[test]
fn every_page_that_the_source_names_exists() {
    let root = Path::new(ROOT);
    let folders =
        ["src", "cli/src", "studio/src", "loom-tests/src", "benches", "examples", "tests"];
    let mut named = Vec::new();
    for file in folders.iter().flat_map(|folder| files(root, folder, ".rs")) {
        let text = fs::read_to_string(root.join(&file)).unwrap();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/-_.".contains(c));
        let paths = words.map(|word| word.trim_matches(['.', '/']));
        let pages = paths.filter(|path| path.starts_with("docs/") && path.ends_with(".md"));
        named.extend(pages.map(|page| (file.clone(), page.to_owned())));
    }
    assert!(named.len() >= 20, "only {} were found", named.len());
    named.retain(|(_, page)| !root.join(page).exists());
    assert!(named.is_empty(), "these do not exist: {named:#?}");
}
