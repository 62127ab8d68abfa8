//! From a line of stages to the text of a pipeline file. The loader does all the checking.

use serde_json::Value;
use teejoin::config::{Registry, TypeInfo};

use crate::commands::stages::{items, kind};
use crate::failure::unknown;

/// The settings whose text is a script, and so runs to the end of the stage.
const SCRIPTS: &[&str] = &["when", "script"];

/// Gives the text, and the name of the last stage. `ending` is added unless that is a sink.
pub fn to_file(line: &str, ending: &str, registry: &Registry) -> Result<(String, String), String> {
    let (mut text, mut names) = ("version: 1\nstages:\n".to_owned(), Vec::<String>::new());
    let stages = split(line, is_a_bar)?;
    let mut is_open = true;
    for (at, stage) in stages.iter().chain([&ending]).map(|stage| stage.trim()).enumerate() {
        if at == stages.len() && !is_open {
            break;
        }
        let (type_name, rest) = stage.split_once(char::is_whitespace).unwrap_or((stage, ""));
        if type_name.is_empty() {
            return Err("a stage is missing: write `TYPE SETTINGS | TYPE SETTINGS ..`".into());
        }
        let count = names.iter().filter(|name| name.split('-').next() == Some(type_name)).count();
        let name =
            if count == 0 { type_name.to_owned() } else { format!("{type_name}-{}", count + 1) };
        text += &format!("  {}:\n    type: {}\n", scalar(&name), scalar(type_name));
        names.last().inspect(|before| text += &format!("    inputs: [{}]\n", scalar(before)));
        // The loader says best what is wrong with a type that is not there.
        if let Some(info) = registry.types().find(|info| info.name() == type_name) {
            let settings =
                settings(info, rest.trim()).map_err(|why| format!("in `{type_name}`: {why}"))?;
            text.extend(settings.iter().map(|(key, value)| format!("    {key}: {value}\n")));
            is_open = !info.outputs().is_empty();
        }
        names.push(name);
    }
    Ok((text, names.pop().unwrap_or_default()))
}

/// Each with its value as YAML.
fn settings(info: &TypeInfo, text: &str) -> Result<Vec<(String, String)>, String> {
    let (schema, properties) = (info.schema(), &info.schema()["properties"]);
    let required = || items(&schema["required"]).filter_map(Value::as_str);
    let is_a_setting = |key: &str| properties.get(key).is_some() || COMMON.contains(&key);
    let mut words = split(text, |text, at| text[at..].starts_with(char::is_whitespace))?;
    words.retain(|word| !word.is_empty());
    if let Some(script) = required().find(|name| SCRIPTS.contains(name))
        && words.first().is_some_and(|word| !pair(word).is_some_and(|(key, _)| is_a_setting(key)))
    {
        return Ok(vec![(script.to_owned(), scalar(unquoted(text).unwrap_or(text)))]);
    }
    let pairs = words.iter().filter_map(|word| pair(word));
    let given: Vec<_> = pairs.map(|(key, _)| key).collect();
    let map =
        required().find(|name| kind(&properties[name]).starts_with("map") && !given.contains(name));
    let mut open = required().filter(|name| !given.contains(name) && Some(*name) != map);
    let (mut settings, mut entries) = (Vec::new(), Vec::new());
    for word in words {
        match (pair(word), map) {
            (Some((key, value)), _) if is_a_setting(key) => {
                settings.push((key.to_owned(), yaml(value, &properties[key])?))
            }
            (Some((key, value)), Some(_)) => entries.push(format!(
                "{}: {}",
                yaml(key, &Value::Null)?,
                yaml(value, &Value::Null)?
            )),
            (Some((key, _)), None) => {
                let known = properties.as_object().into_iter().flat_map(|all| all.keys());
                return Err(unknown("setting", key, known.map(String::as_str)));
            }
            (None, _) => {
                let key = open.next().ok_or_else(|| {
                    format!("`{word}` needs the name of its setting, as in `NAME={word}`. A list has commas")
                })?;
                settings.push((key.to_owned(), yaml(word, &properties[key])?));
            }
        }
    }
    settings.extend(
        map.filter(|_| !entries.is_empty())
            .map(|map| (map.to_owned(), format!("{{ {} }}", entries.join(", ")))),
    );
    Ok(settings)
}

/// The settings that every stage has, and that mean something on one line.
const COMMON: &[&str] = &["on_error", "replicas"];

/// `key=value`. A path such as `out/k=1/x` is none.
fn pair(word: &str) -> Option<(&str, &str)> {
    let (key, value) = word.split_once('=')?;
    let is_plain = key.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    (!key.is_empty() && (is_plain || unquoted(key).is_some())).then_some((key, value))
}

fn unquoted(word: &str) -> Option<&str> {
    ['"', '\'']
        .into_iter()
        .find_map(|it| word.strip_prefix(it)?.strip_suffix(it).filter(|rest| !rest.contains(it)))
}

fn yaml(value: &str, schema: &Value) -> Result<String, String> {
    let (kind, single) =
        (kind(schema), |value| unquoted(value).map_or_else(|| scalar(value), quoted));
    Ok(if value.starts_with(['[', '{']) && kind != "text" {
        value.to_owned()
    } else if kind.starts_with("list") {
        let items = split(value, |text, at| text[at..].starts_with(','))?;
        format!("[{}]", items.into_iter().map(single).collect::<Vec<_>>().join(", "))
    } else {
        single(value)
    })
}

fn scalar(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "_./-()".contains(c));
    if is_plain && text.contains(char::is_alphanumeric) { text.to_owned() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// `||` is a script's.
fn is_a_bar(text: &str, at: usize) -> bool {
    text[at..].starts_with('|') && !text[at + 1..].starts_with('|') && !text[..at].ends_with('|')
}

/// Cuts `text` at each such character that is outside quotes and brackets.
fn split(text: &str, is_a_cut: impl Fn(&str, usize) -> bool) -> Result<Vec<&str>, String> {
    let (mut parts, mut start, mut open) = (Vec::new(), 0, Vec::new());
    let mut characters = text.char_indices();
    while let Some((at, c)) = characters.next() {
        match (open.last(), c) {
            (Some(&end), _) if c == end => _ = open.pop(),
            (Some('"'), '\\') => _ = characters.next(),
            (Some('"' | '\'' | '`'), _) => {}
            (_, '"' | '\'' | '`') => open.push(c),
            (_, '(') => open.push(')'),
            (_, '[') => open.push(']'),
            (_, '{') => open.push('}'),
            (None, _) if is_a_cut(text, at) => {
                parts.push(&text[start..at]);
                start = at + c.len_utf8();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    open.last().map_or(Ok(parts), |end| Err(format!("a closing {end} is missing")))
}
