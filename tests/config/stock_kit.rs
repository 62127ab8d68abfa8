//! Short ways to say what a stock stage gives.

pub use crate::kit::*;

/// The records as one line of JSON without quotes.
pub fn brief(records: &[String]) -> String {
    records.join(" ").replace('"', "")
}

/// Checks the records, and that each error mentions its text.
#[track_caller]
pub fn assert_gives(
    result: Result<(Vec<String>, Vec<String>), String>,
    out: &str,
    errors: &[&str],
) {
    let (records, bad) = result.unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(brief(&records), out);
    assert_eq!(bad.len(), errors.len(), "{bad:?}");
    bad.iter().zip(errors).for_each(|(error, text)| assert_mentions(error, &[text]));
}

/// Like [`through`], with the sources `a` and `b`, which `settings` must connect.
pub async fn through_two(
    settings: &str,
    a: &str,
    b: &str,
) -> Result<(Vec<String>, Vec<String>), String> {
    run(&file(&format!(
        "
        a: {{ type: values, records: {a} }}
        b: {{ type: values, records: {b} }}
        it: {{ {settings} }}
        out: {{ type: output, inputs: [it] }}
        bad: {{ type: output, inputs: [it.errors] }}"
    )))
    .await
}
