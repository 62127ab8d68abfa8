//! Keeps the passwords that are written in a file out of the lines that errors quote.

use std::sync::LazyLock;

use regex::Regex;

/// Each alternative has the secret as its one group. A `${VAR}` is none.
const SECRET: &str = concat!(
    r#"://([^\s/$]+)@|password=([^\s$"&,}=][^\s"&,}]*)"#,
    r#"|(?i:password|authorization|token)["']?: +("[^"$\n]*"|'[^'$\n]*'|[^\s"'$\[{][^,}$\n]*)"#,
);

/// Every byte keeps its place.
pub(crate) fn masked(text: &str) -> String {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(SECRET).expect("it is valid"));
    let mut masked = text.to_owned();
    for found in PATTERN.captures_iter(text) {
        for secret in found.iter().skip(1).flatten() {
            masked.replace_range(secret.range(), &"*".repeat(secret.len()));
        }
    }
    masked
}
