//! Identifiers for the names in a file, which can be any text.

use crate::extend::HashSet;

/// Gives no identifier twice.
#[derive(Clone)]
pub(super) struct Namer(HashSet<String>);

impl Namer {
    pub fn avoiding(taken: &[&str]) -> Self {
        Self(taken.iter().map(|name| (*name).to_owned()).collect())
    }

    /// In snake case.
    pub fn variable(&mut self, name: &str) -> String {
        let name = words(name).join("_");
        let is_free = name != "gen" && syn::parse_str::<syn::Ident>(&name).is_ok();
        self.unique(if is_free { name } else { format!("{name}_") })
    }

    fn unique(&mut self, wanted: String) -> String {
        let (mut name, mut number) = (wanted.clone(), 1);
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{}_{number}", wanted.trim_end_matches('_'));
        }
        name
    }
}

/// There is at least one, and it begins with a letter.
pub(super) fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut words: Vec<_> = words.map(str::to_ascii_lowercase).collect();
    if !words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic())) {
        words.insert(0, "x".to_owned());
    }
    words
}
