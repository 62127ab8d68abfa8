//! Help for a name that is not known.

/// Comparing two names costs the product of their lengths.
const LONGEST: usize = 100;
const MOST_LISTED: usize = 24;

/// Suggests the known name that is nearest to `name`, or else lists them if they are few.
pub(super) fn suggestion<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let known: Vec<_> =
        known.into_iter().filter(|known| name.len().max(known.len()) <= LONGEST).collect();
    let likeness = |other: &str| {
        strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
    };
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    if likeness(nearest) >= 0.5 {
        return Some(format!("did you mean `{nearest}`?"));
    }
    (known.len() <= MOST_LISTED).then(|| format!("there are: `{}`", known.join("`, `")))
}
