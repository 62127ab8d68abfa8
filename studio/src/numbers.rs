//! Numbers on their way to the page and back. JavaScript rounds the long ones, and makes `1` of
//! `1.0` and `19.9` of `19.90`.

use teejoin::record::Value;

/// Gives the numbers in `new` that the user has not changed the digits that they have in `old`.
pub(crate) fn keep_numbers(old: &Value, new: &mut Value) {
    match (old, new) {
        (Value::List(old), Value::List(new)) => keep_in_items(old.iter(), new.iter_mut()),
        (Value::Record(old), Value::Record(new)) => {
            let names = new.names().clone();
            let gone = old.iter().filter(|(name, _)| names.position(name).is_none());
            let mut renamed = Vec::new();
            for (name, new) in names.iter().zip(new.values_mut()) {
                match old.get(name) {
                    Some(old) => keep_numbers(old, new),
                    None => renamed.push(new),
                }
            }
            keep_in_items(gone.map(|(_, value)| value), renamed.into_iter());
        }
        (old, new) if old.as_float().is_some() && similarity(old, new) > 0 => *new = old.clone(),
        _ => {}
    }
}

/// Items may have been added, removed, moved or edited, so each is paired with the one most like it.
fn keep_in_items<'a>(
    old: impl Iterator<Item = &'a Value>,
    new: impl Iterator<Item = &'a mut Value>,
) {
    let (mut unpaired, mut edited): (Vec<_>, Vec<_>) = (old.collect(), Vec::new());
    for new in new {
        let whole = similarity(new, new);
        let is_same = |old: &&Value| similarity(old, new) == whole && similarity(old, old) == whole;
        match unpaired.iter().position(is_same) {
            Some(at) => keep_numbers(unpaired.remove(at), new),
            None => edited.push(new),
        }
    }
    for new in edited {
        // Of equals, this takes the first.
        if let Some(old) = unpaired.iter().rev().max_by_key(|old| similarity(old, new)) {
            keep_numbers(old, new);
        }
    }
}

/// How many of their scalars look the same to the page.
fn similarity(a: &Value, b: &Value) -> usize {
    match (a, b) {
        (Value::List(a), Value::List(b)) => a.iter().zip(b).map(|(a, b)| similarity(a, b)).sum(),
        (Value::Record(a), Value::Record(b)) => {
            // A field that has been renamed is still in its place.
            let partner = |name, at| b.get(name).or(b.values().get(at));
            let fields = a.iter().enumerate();
            fields.filter_map(|(at, (name, a))| Some(similarity(a, partner(name, at)?))).sum()
        }
        _ => a.as_float().map_or_else(|| a == b, |float| Some(float) == b.as_float()).into(),
    }
}

/// Makes floats of the numbers that differ from one only in spelling, so the page can edit them.
pub(crate) fn simplify(value: &mut Value) {
    match value {
        Value::List(items) => items.iter_mut().for_each(simplify),
        Value::Record(record) => record.values_mut().iter_mut().for_each(simplify),
        Value::Number(number) => {
            let float = Value::Float(number.to_f64());
            if float == *value {
                *value = float;
            }
        }
        _ => {}
    }
}
