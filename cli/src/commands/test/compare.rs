//! Comparing records as the JSON that they would be written as, so a time equals its text. Only the
//! spelling of a fraction is free: `19.90` is `19.9`.

use similar::TextDiff;
use teejoin::record::{Record, Value};

/// `None` if they agree. `actual` is JSON.
pub fn diff(
    expected: &[Record],
    actual: &[String],
    is_partial: bool,
    is_unordered: bool,
) -> Option<String> {
    let mut wanted: Vec<_> = expected.iter().map(Record::to_string).collect();
    let mut got = actual.to_vec();
    // A record that fits is shown as the one that it fits, so only the others differ.
    let records: Vec<_> = actual.iter().map(|json| serde_json::from_str(json).ok()).collect();
    let test = if is_partial { has_fields } else { records_agree };
    let fits = |index: usize, at: usize| {
        records[at].as_ref().is_some_and(|record| test(record, &expected[index]))
    };
    for (at, index) in pair_up(expected.len(), actual.len(), is_unordered, &fits) {
        got[at].clone_from(&wanted[index]);
    }
    if is_unordered {
        wanted.sort();
        got.sort();
    }
    let [wanted, got] =
        [wanted, got].map(|all| all.into_iter().map(|it| it + "\n").collect::<String>());
    (wanted != got).then(|| {
        let diff = TextDiff::from_lines(&wanted, &got);
        diff.unified_diff().context_radius(2).to_string()
    })
}

type Fits<'a> = dyn Fn(usize, usize) -> bool + 'a;

/// Gives the index of each actual record that has a partner, with that of the expected one.
fn pair_up(expected: usize, actual: usize, is_unordered: bool, fits: &Fits) -> Vec<(usize, usize)> {
    let mut partners = vec![None; actual];
    let mut next = 0;
    for index in 0..expected {
        if is_unordered {
            augment(index, &mut partners, &mut vec![false; actual], fits);
        } else if let Some(at) = (next..actual).find(|&at| fits(index, at)) {
            (partners[at], next) = (Some(index), at + 1);
        }
    }
    partners.into_iter().enumerate().filter_map(|(at, index)| Some((at, index?))).collect()
}

/// One expectation may fit several records, so it moves over if another needs the one that it took.
fn augment(index: usize, partners: &mut [Option<usize>], tried: &mut [bool], fits: &Fits) -> bool {
    let free = (0..partners.len()).find(|&at| partners[at].is_none() && fits(index, at));
    let place = free.or_else(|| {
        (0..partners.len()).find(|&at| {
            fits(index, at)
                && !std::mem::replace(&mut tried[at], true)
                && partners[at].is_some_and(|other| augment(other, partners, tried, fits))
        })
    });
    place.inspect(|&at| partners[at] = Some(index)).is_some()
}

/// A message may be reworded, so of a field `error` a part is enough.
fn has_fields(record: &Record, fields: &Record) -> bool {
    fields.iter().all(|(name, wanted)| match (record.get(name), wanted) {
        (Some(Value::Record(inner)), Value::Record(fields)) => has_fields(inner, fields),
        (Some(Value::Text(message)), Value::Text(part)) if name == "error" => {
            message.contains(&**part)
        }
        (value, _) => value.is_some_and(|value| agree(value, wanted)),
    })
}

fn records_agree(a: &Record, b: &Record) -> bool {
    a.names() == b.names() && all_agree(a.values(), b.values())
}

fn all_agree(a: &[Value], b: &[Value]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agree(a, b))
}

fn agree(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Record(a), Value::Record(b)) => records_agree(a, b),
        (Value::List(a), Value::List(b)) => all_agree(a, b),
        _ => a.kind() == b.kind() && a == b,
    }
}
