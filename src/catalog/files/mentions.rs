//! The fields that a pipeline file names, as far as its text shows.
//!
//! A CSV header takes their spelling, so a word that names no field must stay out: a column `Type`
//! is not renamed because stages have a `type`.

use std::sync::LazyLock;

use regex::Regex;

/// `r.name`, `r["name"]`, `sum(name)`, and the settings that hold a field's name or a list of them.
static MENTION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let word = r"(?:[0-9A-Za-z_]|[^\x00-\x7f])+";
    let setting = "(?:table_|right_)?by|columns|fields?|keep|(?:id|key|name|subject|value)_from";
    let pattern = format!(
        r#"(?mx) ^[\ \t]*\#.* | [\ \t]\#\ .*
        | (?-u:\b) r \. ({word})
        | (?-u:\b) r \[ " ([^"\n]+) " \]
        | :[\ \t]+ ["']? [a-z_0-9]+ \( ({word}) [,)]
        | (?-u:\b) (?:{setting}) : [\ \t]* (\[[^\]]*\] | (?:\r?\n[\ \t]*-\ .*)+ | [^{{}},\#\r\n]+)"#
    );
    Regex::new(&pattern).ok()
});

pub(crate) fn field_names(text: &str) -> impl Iterator<Item = &str> {
    let mentions = MENTION.iter().flat_map(move |pattern| pattern.captures_iter(text));
    let lists = mentions.filter_map(|groups| groups.iter().skip(1).flatten().next());
    let names = lists.flat_map(|list| list.as_str().split([',', '[', ']', '\n']));
    let names = names.map(|name| name.trim().trim_start_matches("- ").trim_matches(['"', '\'']));
    names.filter(|name| !name.is_empty())
}
