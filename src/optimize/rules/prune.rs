//! Dropping the fields that nothing reads, and the maps that write only those and cannot fail.
//!
//! A set of needed fields is closed only ahead of a stage that names its fields, so their order
//! matters only while it is open, and then nothing is dropped.

use super::spellings::adds_no_spelling;
use crate::config::registry::effects::Role;
use crate::config::{Error, Passes};
use crate::extend::HashMap;
use crate::optimize::editing::{counted, quoted};
use crate::optimize::graph::{Graph, Stage};
use crate::optimize::{Plan, proof, scripts};
use crate::record::Text;
use crate::script::ir::FieldSet;

/// The share of a reader's work that goes into making values.
const MAKING_VALUES: f64 = 0.5;

pub(in crate::optimize) fn prune(plan: &mut Plan, graph: &Graph) -> Result<(), Error> {
    let mentioned = plan.file.mentioned_names();
    let mut needs = vec![FieldSet::all(); graph.stages.len()];
    for &at in &graph.backwards {
        let stage = &graph.stages[at];
        let mut after = FieldSet { is_open: stage.is_watched, ..FieldSet::default() };
        let passes = |port: &str| match stage.effects.passes {
            Passes::All => true,
            Passes::On(only) => port == only,
            Passes::Read | Passes::Nothing => false,
        };
        let passed = stage.consumers.iter().filter(|(port, _)| passes(port));
        passed.for_each(|(_, consumer)| after.add(&needs[*consumer]));
        if matches!(&*stage.type_name, "read_csv" | "read_jsonl") {
            narrow_reader(plan, stage, &after, &mentioned)?;
        } else if !stage.has_errors_read {
            needs[at] = prune_stage(plan, stage, after)?;
        }
    }
    Ok(())
}

/// Gives the fields that are needed before it.
fn prune_stage(plan: &mut Plan, stage: &Stage, mut after: FieldSet) -> Result<FieldSet, Error> {
    let (name, effects) = (&*stage.name, &stage.effects);
    let is_dead = !effects.writes.is_empty() && !effects.writes.meets(&after);
    if is_dead && stage.is_removable() && proof::never_fails(effects) {
        let gain = plan.cheapen(name, 1.0).unwrap_or_else(|| "1 stage fewer".to_owned());
        plan.note(&[name], format!("removed `{name}`, since nothing reads what it writes"), gain);
        plan.remove(name)?;
        return Ok(after);
    }
    match &effects.script {
        Some((_, program)) if effects.role == Role::Map => {
            return Ok(scripts::needs_before(program, &after));
        }
        Some(_) => {}
        None => after.named.retain(|field| !effects.writes.named.contains(field)),
    }
    after.add(&effects.reads);
    Ok(after)
}

fn narrow_reader(
    plan: &mut Plan,
    reader: &Stage,
    needed: &FieldSet,
    mentioned: &[String],
) -> Result<(), Error> {
    let name = &*reader.name;
    if needed.is_open || !reader.is_editable || plan.file.get(&["stages", name, "keep"]).is_some() {
        return Ok(());
    }
    let seen = plan.profile.as_ref().and_then(|profile| profile.fields(name)).unwrap_or_default();
    let places: HashMap<_, _> = seen.iter().map(|(field, _)| &**field).zip(0..).collect();
    let place = |field: &Text| places.get(&**field).copied();
    let mut kept: Vec<_> = needed.named.iter().collect();
    kept.sort_by_key(|field| place(field).unwrap_or(usize::MAX));
    let mut file = plan.file.clone();
    file.set(&["stages", name, "keep"], &kept)?;
    file.set(&["stages", name, "keep_as_hint"], true)?;
    // A name with `${` would be taken for a variable.
    if kept.iter().any(|field| field.contains("${")) || !adds_no_spelling(plan, &file, mentioned) {
        return Ok(());
    }
    plan.file = file;
    let left = kept.iter().filter(|field| place(field).is_some()).count();
    let share = if seen.is_empty() { 0.0 } else { 1.0 - left as f64 / seen.len() as f64 };
    let gain = plan.cheapen(name, share * MAKING_VALUES);
    if let Some(metrics) = plan.metrics_mut(name) {
        metrics.fields.retain(|field| needed.named.contains(&field.name));
        metrics.bytes_per_record = (metrics.bytes_per_record as f64 * (1.0 - share)) as u64;
    }
    let fields =
        if kept.is_empty() { "no field".into() } else { format!("only {}", quoted(&kept)) };
    let gain = gain.unwrap_or_else(|| format!("at most {} a record", counted(kept.len(), "field")));
    plan.note(&[name], format!("`{name}` keeps {fields}, since nothing reads the rest"), gain);
    Ok(())
}
