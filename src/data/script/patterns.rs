//! Regular expressions in scripts.

use std::cell::RefCell;

use hashlink::LruCache;
use regex::Regex;

use super::ir::Function;
use super::limits::{MAX_TEXT, too_long};
use crate::record::{Names, Text, Value};

const MOST_KEPT: usize = 64;
const MOST_MATCHES: usize = 1 << 20;

struct Pattern {
    regex: Regex,
    /// Of the groups that have one.
    names: Names,
}

thread_local! {
    /// A regex is quickest on the thread that has first used it.
    static KEPT: RefCell<LruCache<Text, Pattern>> = RefCell::new(LruCache::new(MOST_KEPT));
}

pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| {
        let whole = error.to_string();
        let cause = whole.rsplit("error: ").next().unwrap_or_default();
        format!("the pattern is no regular expression: {cause}")
    })
}

pub(super) fn call(function: Function, arguments: &[&Value]) -> Result<Value, String> {
    let [Value::Text(text), Value::Text(pattern), rest @ ..] = arguments else {
        return Err("it takes text and a pattern".into());
    };
    KEPT.with_borrow_mut(|kept| {
        if let Some(pattern) = kept.get(pattern) {
            return pattern.apply(function, text, rest);
        }
        let regex = compile(pattern)?;
        let names = Names::new(regex.capture_names().flatten()).unwrap_or_default();
        let new = Pattern { regex, names };
        let result = new.apply(function, text, rest);
        kept.insert(pattern.clone(), new);
        result
    })
}

impl Pattern {
    fn apply(&self, function: Function, text: &str, rest: &[&Value]) -> Result<Value, String> {
        let Self { regex, names } = self;
        match (function, rest) {
            (Function::Matches, []) => Ok(regex.is_match(text).into()),
            (Function::Captures, []) => Ok(regex.captures(text).map_or(Value::Null, |groups| {
                let value = |group: Option<regex::Match<'_>>| group.map(|it| it.as_str()).into();
                if names.is_empty() {
                    return Value::List(groups.iter().map(value).collect());
                }
                names.record(names.iter().map(|name| value(groups.name(name))).collect()).into()
            })),
            (Function::FindMatches, []) => list(regex.find_iter(text).map(|it| it.as_str())),
            (Function::SplitAtMatches, []) => list(regex.split(text)),
            (Function::ReplaceMatches, [Value::Text(with)]) => self.replace(text, with),
            (Function::ReplaceMatches, _) => {
                Err("it takes text, a pattern and the new text".into())
            }
            _ => Err("it takes text and a pattern".into()),
        }
    }

    fn replace(&self, text: &str, with: &str) -> Result<Value, String> {
        self.check_groups(with)?;
        let (mut new, mut from) = (String::new(), 0);
        for groups in self.regex.captures_iter(text) {
            let whole = groups.get_match();
            if new.len() + with.matches('$').count().saturating_mul(whole.len()) > MAX_TEXT {
                return Err(too_long());
            }
            new.push_str(&text[std::mem::replace(&mut from, whole.end())..whole.start()]);
            groups.expand(with, &mut new);
        }
        Ok((new + &text[from..]).into())
    }

    /// The library puts nothing for a group that is not there, as for `$1st`.
    fn check_groups(&self, with: &str) -> Result<(), String> {
        for rest in with.split("$$").flat_map(|part| part.split('$').skip(1)) {
            let name = match rest.strip_prefix('{').and_then(|it| it.split_once('}')) {
                Some((name, _)) => name,
                None => rest
                    .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                    .next()
                    .unwrap_or(""),
            };
            let is_numbered = name.parse().is_ok_and(|it: usize| it < self.regex.captures_len());
            if !name.is_empty() && !is_numbered && self.names.position(name).is_none() {
                return Err(format!(
                    "the pattern has no group `{name}`. Write `${{1}}` before a letter, and `$$` for a dollar"
                ));
            }
        }
        Ok(())
    }
}

fn list<'t>(parts: impl Iterator<Item = &'t str>) -> Result<Value, String> {
    let parts: Box<[_]> = parts.take(MOST_MATCHES + 1).map(Value::from).collect();
    if parts.len() > MOST_MATCHES {
        return Err(format!("there are more than {MOST_MATCHES} matches"));
    }
    Ok(Value::List(parts))
}
