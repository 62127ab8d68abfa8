//! A CSV header takes the spelling of the fields that the file names, so those must stay the same.

use crate::config::{Error, PipelineFile};
use crate::extend::{HashMap, HashSet};
use crate::optimize::Plan;
use crate::record::Value;

const SECTION: &[&str] = &["x-spellings", "fields"];

fn csv_readers(plan: &Plan) -> Vec<&str> {
    let readers = plan.outline.stages.iter().filter(|stage| stage.type_name == "read_csv");
    readers.map(|stage| &*stage.name).collect()
}

/// Whether every reader already knows each name in `changed`.
pub(super) fn adds_no_spelling(plan: &Plan, changed: &PipelineFile, mentioned: &[String]) -> bool {
    let types_of = |reader| plan.file.get(&["stages", reader, "types"]).unwrap_or_default();
    let types: Vec<_> = csv_readers(plan).into_iter().map(types_of).collect();
    let is_typed =
        |name: &str, types: &Value| types.as_record().is_some_and(|it| it.get(name).is_some());
    let mentioned: HashSet<_> = mentioned.iter().collect();
    let is_known =
        |name: &String| mentioned.contains(name) || types.iter().all(|types| is_typed(name, types));
    changed.mentioned_names().iter().all(is_known)
}

/// Lists the names that `original` has and the plan has lost.
pub(in crate::optimize) fn keep_spellings(
    plan: &mut Plan,
    original: &PipelineFile,
) -> Result<(), Error> {
    if csv_readers(plan).is_empty() || plan.changes.is_empty() {
        return Ok(());
    }
    let before = original.mentioned_names();
    let now: HashSet<_> = plan.file.mentioned_names().into_iter().collect();
    let mut alike = HashMap::<_, HashSet<_>>::default();
    for name in &before {
        alike.entry(name.to_lowercase()).or_default().insert(name);
    }
    // Of those that differ only in case the last counts, so their order is kept too.
    let is_due = |name: &&String| !now.contains(*name) || alike[&name.to_lowercase()].len() > 1;
    let mut seen = HashSet::default();
    let last_uses = before.iter().filter(is_due).rev().filter(|name| seen.insert(name.as_str()));
    let mut due: Vec<_> = last_uses.map(|name| Value::from(name.as_str())).collect();
    due.reverse();
    if due.is_empty() {
        return Ok(());
    }
    let listed = if let Some(Value::List(old)) = plan.file.get(SECTION) { old } else { [].into() };
    let listed =
        listed.iter().filter(|name| name.as_text().is_none_or(|name| !seen.contains(name)));
    plan.file.set(SECTION, listed.chain(&due).collect::<Vec<_>>())
}
