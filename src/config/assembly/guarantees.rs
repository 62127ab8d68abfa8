//! What each sink of a file can count on, if the process is killed and run again.

use std::collections::BTreeMap;

use super::flows::{Flows, Ids};
use super::saving::Choices;
use crate::config::{Guarantee, Recovery};
use crate::engine::graph::{Node, Saving, StageId};
use crate::engine::state::Lifetime;

pub(super) fn of_sinks(
    flows: &Flows<'_>,
    has_store: bool,
    choices: &Choices,
    jobs: &Ids,
) -> BTreeMap<String, Guarantee> {
    let saves = |id: StageId| choices.get(&id).is_some_and(|(_, saves)| *saves);
    let is_replayed = |id, node: &Node| saves(id) || node.checkpointing.acknowledges;
    let sources = |is_wanted: &dyn Fn(StageId, &Node) -> bool| {
        flows.below(flows.all(|id, node| node.is_source() && is_wanted(id, node)))
    };
    let lost = sources(&|id, node| !is_replayed(id, node) && !flows.rereads(id) && !node.auxiliary);
    let reread = sources(&|id, node| !is_replayed(id, node) && flows.rereads(id));
    let unsaved = sources(&|id, node| !is_replayed(id, node));
    let repeated = sources(&|id, node| {
        let opts_out = flows.stage(id).is_some_and(|(it, _)| it.options.saved == Some(false));
        node.checkpointing.acknowledges && (flows.recovery(id) != Recovery::Exact || opts_out)
    });
    let replayed = sources(&is_replayed);
    let forgetful = flows.below(flows.all(|id, node| {
        let has_state = matches!(node.checkpointing.saving, Saving::Never | Saving::ByDefault);
        has_state
            && !saves(id)
            && replayed.contains_key(&id)
            && flows.producers(id, true).next().is_none()
    }));
    let mut all = BTreeMap::new();
    for (&id, node) in flows.topology.nodes.iter() {
        let Some((stage, _)) = flows.stage(id).filter(|(it, _)| it.info.outputs.is_empty()) else {
            continue;
        };
        let blame = |set: &BTreeMap<StageId, StageId>, why| {
            set.get(&id).map(|&id| format!("`{}` {why}", flows.name(id)))
        };
        let is_taken_back =
            choices.get(&id).is_some_and(|(lifetime, _)| *lifetime == Lifetime::Job);
        let is_whole = node.checkpointing.saving == Saving::InJobs || is_taken_back;
        let repeats = (!flows.commits(id))
            .then(|| "it cannot take back what it has done".to_owned())
            .or_else(|| (!has_store).then(|| "the file has no `checkpoints`".to_owned()))
            .or_else(|| {
                blame(
                    &reread,
                    if jobs.contains(&id) {
                        "is read again, since the job cannot be resumed"
                    } else {
                        "is read from the start by each run"
                    },
                )
            })
            .or_else(|| blame(&unsaved, "keeps no position"))
            .or_else(|| blame(&repeated, "may send a record again"))
            .or_else(|| blame(&forgetful, "starts afresh in each run"));
        let guarantee = match (blame(&lost, "cannot send records again"), repeats) {
            (Some(why), _) => Guarantee::AtMostOnce(why),
            (None, Some(why)) if !(is_whole && !replayed.contains_key(&id) || is_taken_back) => {
                Guarantee::AtLeastOnce(why)
            }
            (None, _) => Guarantee::ExactlyOnce,
        };
        // Its last node is the one that writes.
        all.insert(stage.name.clone(), guarantee);
    }
    all
}
