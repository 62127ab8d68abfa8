//! Decides which stages of a file save their state, and for how long.
//!
//! A *job* is a region whose sources all have an end, and would be read from the start by the next
//! run. Its states are its progress. It is resumed as a whole or, if any stage of it could not be,
//! starts over. In any other region a stage saves, unless nothing below it would let it.

use std::collections::BTreeMap;

use super::flows::{Flows, Ids};
use super::guarantees;
use super::spec::{Spec, StageSpec};
use super::unit::{Assembly, Unit};
use crate::config::{Error, Problem, Recovery};
use crate::engine::graph::{Checkpointing, Node, Saving, StageId, Topology};
use crate::engine::stage::Extent;
use crate::engine::state::{Job, Lifetime};
use crate::extend::{fs, stable_hash};
use crate::stages::files::place::directory_of;

/// How long each state is kept, and whether at every checkpoint.
pub(super) type Choices = BTreeMap<StageId, (Lifetime, bool)>;

const UNSAVED: (Lifetime, bool) = (Lifetime::Run, false);
const SAVED: (Lifetime, bool) = (Lifetime::Forever, true);

/// Settles that for the stages that `new` has and `old` has not, which are linked.
pub(super) fn decide(
    topology: &mut Topology,
    spec: &Spec,
    has_store: bool,
    old: &Assembly,
    new: &mut Assembly,
) -> Result<(), Error> {
    let described = describe(&Flows::new(topology, spec, new), old)?;
    described.into_iter().for_each(|(id, it)| topology.node_mut(id).checkpointing = it);
    let flows = Flows::new(topology, spec, new);
    let (mut choices, mut jobs) = (Choices::new(), Ids::new());
    if has_store {
        let blocked = flows.above(flows.all(|id, node| blocks(&flows, id, node)));
        for region in flows.regions().into_iter().filter(|region| is_a_job(&flows, region)) {
            choose_for_job(&flows, &region, &blocked, !spec.loading.is_trial, &mut choices);
            jobs.extend(region);
        }
        choose_for_streams(&flows, &jobs, &blocked, &mut choices)?;
    }
    let guarantees = guarantees::of_sinks(&flows, has_store, &choices, &jobs);
    let is_a_job = choices.values().any(|(lifetime, _)| *lifetime == Lifetime::Job);
    let resumes = choices.values().any(|choice| *choice == (Lifetime::Job, true));
    let is_irreversible = resumes && jobs.iter().any(|&id| cannot_take_back(&flows, id));
    topology.job = is_a_job.then(|| Job { digest: identify(spec, new), is_irreversible });
    for (id, choice) in choices {
        if !topology.nodes[&id].live {
            topology.node_mut(id).checkpointing.chosen = Some(choice);
        }
    }
    new.outline.stages.iter_mut().for_each(|it| it.guarantee = guarantees.get(&it.name).cloned());
    Ok(())
}

/// Gives the new nodes that have state what the file says of it.
fn describe(flows: &Flows<'_>, old: &Assembly) -> Result<Vec<(StageId, Checkpointing)>, Error> {
    let has_state = |node: &Node| node.checkpointing.saving != Saving::Nothing;
    let with_state = flows.all(|_, node| has_state(node));
    let names: Vec<_> = with_state.iter().map(|&id| flows.name(id)).collect();
    let mut stages = flows.topology.added().filter_map(|(&id, _)| Some(flows.stage(id)?.0));
    let asks_in_vain = |name: &str, saved, connects: bool| {
        saved == Some(true) && !connects && !names.contains(&name)
    };
    if let Some(stage) =
        stages.find(|it| asks_in_vain(&it.name, it.options.saved, it.info.connects))
    {
        return Err(stage
            .blame(Problem::of_setting("saved", "this stage has no state to save"))
            .into());
    }
    let is_another = |id: StageId| {
        let Some((stage, unit)) = flows.stage(id) else { return false };
        // A follower that saves refuses another file's position itself.
        let refuses = unit.inputs.is_empty() && stage.options.saved == Some(true);
        let node = &flows.topology.nodes[&id];
        let has_an_end = flows.rereads(id) && node.extent == Extent::Finite;
        // A sink must know what the one before it has not committed, wherever that went.
        let commits = node.checkpointing.saving == Saving::UntilCommitted && !node.is_source();
        let is_new_to = |old: &Unit| {
            let has_moved = !unit.has_the_files_of(old) && !refuses && !commits;
            old.type_name != unit.type_name || has_moved || (has_an_end && !unit.goes_on_from(old))
        };
        !node.live
            && old
                .units
                .get(&stage.name)
                .is_some_and(|old| !old.nodes.contains(&id) && is_new_to(old))
    };
    let mut all = Vec::new();
    for id in with_state.into_iter().filter(|id| !flows.topology.nodes[id].live) {
        let Some((stage, unit)) = flows.stage(id) else { continue };
        let mut it = flows.topology.nodes[&id].checkpointing.clone();
        let has_an_end = flows.rereads(id) && flows.topology.nodes[&id].extent == Extent::Finite;
        match stage.options.saved {
            // What it holds back would be lost, which is more than to forget.
            Some(false) if it.sends_old_items || it.saving == Saving::InJobs => {
                it.saving = never(it.saving)
            }
            Some(false) => (it.saving, it.objection_if_unsaved) = (never(it.saving), None),
            Some(true) if it.saving == Saving::ByDefault && !has_an_end => {
                it.saving = Saving::Always
            }
            _ => {}
        }
        it.about.label = stage.options.reset.clone().unwrap_or_default();
        if has_an_end {
            it.about.shape = format!(
                "its settings and input as they were ({:016x})",
                input_of(stage.meaning(), unit)
            );
        }
        let tables = flows.above(flows.producers(id, true));
        it.starts_afresh |= is_another(id)
            || tables.into_iter().any(|id| flows.topology.nodes[&id].is_source() && is_another(id));
        all.push((id, it));
    }
    Ok(all)
}

fn never(saving: Saving) -> Saving {
    if matches!(saving, Saving::UntilCommitted | Saving::InJobs) {
        Saving::Nothing
    } else {
        Saving::Never
    }
}

/// Whether no stage should save by default above it, since it would refuse their checkpoints. One
/// that fills a table is read whole by each run.
fn blocks(flows: &Flows<'_>, id: StageId, node: &Node) -> bool {
    let it = &node.checkpointing;
    let carrying: Vec<_> = node.inputs.iter().map(|input| !input.untimed).collect();
    let fills_a_table =
        node.outputs.iter().filter_map(|it| it.to).any(|to| flows.topology.input(to).untimed);
    it.objection.is_some()
        || (it.objection_if_unsaved.is_some()
            && matches!(it.saving, Saving::Nothing | Saving::Never))
        || it.input_rule.is_some_and(|rule| rule(&carrying).is_some())
        || node.inputs.iter().any(|input| input.pulled)
        || fills_a_table
        || flows.is_in_a_loop(id)
}

fn is_a_job(flows: &Flows<'_>, region: &Ids) -> bool {
    region.iter().all(|&id| {
        let node @ Node { checkpointing: it, .. } = &flows.topology.nodes[&id];
        let is_of_its_own_mind =
            it.saving == Saving::Always && (it.has_on_commit || node.is_source());
        let ends = node.extent == Extent::Finite || node.auxiliary;
        !is_of_its_own_mind && (!node.is_source() || (ends && !it.acknowledges))
    })
}

fn choose_for_job(
    flows: &Flows<'_>,
    region: &Ids,
    blocked: &Ids,
    commits: bool,
    choices: &mut Choices,
) {
    let nodes = || region.iter().map(|&id| (id, &flows.topology.nodes[&id]));
    let saves = |it: &Node| {
        matches!(
            it.checkpointing.saving,
            Saving::ByDefault | Saving::InJobs | Saving::UntilCommitted
        )
    };
    let saving: Vec<_> =
        nodes().filter(|(_, it)| saves(it)).map(|(id, _)| flows.name(id)).collect();
    let can_resume = |(id, node): (StageId, &Node)| match node.checkpointing.saving {
        _ if blocked.contains(&id) => false,
        _ if node.is_source() => saves(node) && !node.auxiliary,
        // A job that is given up must leave no trace in what outlasts it.
        Saving::Always => false,
        Saving::Never => flows.producers(id, true).next().is_some(),
        _ => {
            flows.recovery(id) != Recovery::Unknown
                || (saving.contains(&flows.name(id)) && !is_a_stock_sink(flows, id))
        }
    };
    let running =
        nodes().find(|(_, it)| it.live && it.is_source()).map(|(_, it)| it.checkpointing.saves);
    let resumes = running.unwrap_or_else(|| commits && nodes().all(can_resume));
    let is_read_again = commits && nodes().all(|(id, it)| !it.is_source() || flows.rereads(id));
    for (id, node) in nodes() {
        let appends = flows.stage(id).is_some_and(|(_, unit)| unit.appends);
        let choice = match node.checkpointing.saving {
            _ if node.live => (node.checkpointing.lifetime, node.checkpointing.saves),
            Saving::ByDefault if flows.producers(id, true).next().is_some() => UNSAVED,
            Saving::ByDefault | Saving::InJobs if resumes => (Lifetime::Job, true),
            Saving::ByDefault => UNSAVED,
            Saving::Always => (Lifetime::Forever, resumes),
            // If the job starts over, its file is cut back to where the job began.
            Saving::UntilCommitted if appends && is_read_again => (Lifetime::Job, resumes),
            _ => continue,
        };
        choices.insert(id, choice);
    }
}

/// Whether it is a sink that gets each record once, and cannot take back what it has committed.
fn cannot_take_back(flows: &Flows<'_>, id: StageId) -> bool {
    let writes_no_file = |(stage, unit): (&StageSpec, &Unit)| {
        stage.info.outputs.is_empty() && unit.writes.is_empty()
    };
    flows.commits(id) && flows.stage(id).is_some_and(writes_no_file)
}

/// Such a one says itself whether it can be resumed.
fn is_a_stock_sink(flows: &Flows<'_>, id: StageId) -> bool {
    flows.stage(id).is_some_and(|(stage, _)| stage.info.is_stock && stage.info.outputs.is_empty())
}

fn choose_for_streams(
    flows: &Flows<'_>,
    jobs: &Ids,
    blocked: &Ids,
    choices: &mut Choices,
) -> Result<(), Error> {
    let asks = |id: StageId, node: &Node, saving| {
        !jobs.contains(&id) && node.checkpointing.saving == saving
    };
    let mut blocked = blocked.clone();
    blocked.extend(flows.above(flows.all(|id, node| asks(id, node, Saving::InJobs))));
    let starts_checkpoints = flows.all(|id, node| match node.live {
        true => node.checkpointing.takes_part,
        false => {
            node.checkpointing.acknowledges
                || asks(id, node, Saving::Always)
                || (asks(id, node, Saving::ByDefault) && node.is_source() && !blocked.contains(&id))
        }
    });
    let checkpointed = flows.below(starts_checkpoints);
    let is_unsaved = |id, node: &Node| node.is_source() && !checkpointed.contains_key(&id);
    let reread = flows.below(flows.all(|id, node| is_unsaved(id, node) && flows.rereads(id)));
    // The same command may well be given the same input again.
    let piped =
        flows.below(flows.all(|id, node| is_unsaved(id, node) && node.extent == Extent::Unknown));
    let mut problems = Vec::new();
    for id in
        flows.all(|id, node| asks(id, node, Saving::ByDefault) || asks(id, node, Saving::Always))
    {
        let node = &flows.topology.nodes[&id];
        let table = flows.producers(id, true).next();
        let saves = match table {
            _ if node.live => node.checkpointing.saves,
            Some(table) => checkpointed.contains_key(&table),
            None if checkpointed.contains_key(&id) => true,
            None => !(blocked.contains(&id) || reread.contains_key(&id) || piped.contains_key(&id)),
        };
        choices.insert(id, if saves { SAVED } else { UNSAVED });
        if let Some((&source, (stage, _))) =
            reread.get(&id).zip(flows.stage(id)).filter(|_| saves && table.is_none())
        {
            let source = flows.name(source);
            let why = format!(
                "it would count the records of `{source}` twice, since that keeps no position and each run reads it from the start"
            );
            let help = format!(
                "let `{source}` keep its position, or set `saved: false` on `{}`",
                stage.name
            );
            problems.push(stage.blame(Problem::new(why).with_help(help)));
        }
    }
    Error::unless_empty(problems)
}

/// Adds the size and the age of each file that a stage reads to a digest.
fn input_of(digest: u64, unit: &Unit) -> u64 {
    let stamp = |path| fs::metadata(path).ok().map(|found| (found.len(), found.modified().ok()));
    stable_hash((digest, unit.reads.iter().map(stamp).collect::<Vec<_>>()))
}

/// Differs if a job, or what it reads or writes, does.
fn identify(spec: &Spec, assembly: &Assembly) -> String {
    let of_stage = |stage: &StageSpec| {
        let unit = &assembly.units[&stage.name];
        let folder = |path| directory_of(path).canonicalize().ok();
        let names: Vec<_> = unit.writes.iter().map(|it| (folder(it), it.file_name())).collect();
        (input_of(stage.meaning(), unit), names)
    };
    format!("{:016x}", stable_hash(Vec::from_iter(spec.stages.iter().map(of_stage))))
}
