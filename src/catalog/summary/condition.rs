//! What `count_if` counts.

use std::cmp::Ordering;

use crate::catalog::common::compare;
use crate::record::Value;
use crate::record::json::JsonParser;

type Test = fn(Ordering) -> bool;

/// A comparison of a field with a constant.
#[derive(Clone)]
pub(super) struct Condition {
    test: Test,
    pub other: Value,
}

impl Condition {
    /// Also gives the field's name. A bare name is compared with `true`.
    pub fn parse(text: &str) -> Result<(&str, Self), String> {
        let tests: [(_, Test); 6] = [
            ("==", Ordering::is_eq),
            ("!=", Ordering::is_ne),
            ("<=", Ordering::is_le),
            (">=", Ordering::is_ge),
            ("<", Ordering::is_lt),
            (">", Ordering::is_gt),
        ];
        let Some(at) = text.find(['=', '!', '<', '>']) else {
            return Ok((text, Self { test: Ordering::is_eq, other: true.into() }));
        };
        let (field, rest) = text.split_at(at);
        let parsed = tests.into_iter().find_map(|(sign, test)| {
            let other = JsonParser::default().parse(rest.strip_prefix(sign)?.trim()).ok()?;
            matches!(other, Value::Bool(_) | Value::Text(_))
                .then_some(())
                .or(other.as_float().map(drop))?;
            Some(Self { test, other })
        });
        let help = "`count_if` takes a field that is a bool, or compares one with a number or a text, as \
                    in `count_if(status >= 500)`. Compute anything more in a `map`";
        let field = field.trim();
        Ok((field.strip_prefix("r.").unwrap_or(field), parsed.ok_or(help)?))
    }

    /// Whether a value can be compared with its constant.
    pub fn takes(&self, value: &Value) -> bool {
        value.kind() == self.other.kind() || value.cmp_numbers(&self.other).is_some()
    }

    pub fn holds(&self, value: &Value) -> bool {
        (self.test)(compare(value, &self.other))
    }
}
