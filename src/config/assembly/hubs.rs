//! Works out the pipes that a file's links need.
//!
//! A port that several links share gets a *hub*: a broadcast after an output, a merge before an
//! input. One whose records a window must tell from others gets a tagger first. Hubs keep no state, so one whose links change is simply replaced.

use std::collections::BTreeMap;

use super::origins::{self, TimedInput, tag_name};
use super::prepared::Prepared;
use super::unit::{Assembly, PortName, Unit};
use crate::config::Build;
use crate::config::registry::options::OnError;
use crate::extend::HashSet;
use crate::prelude::*;
use crate::record::Record;
use crate::stages::event_time::Tagger;
use crate::stages::{Distribute, Merge};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hub {
    Tee,
    Merge,
    /// In place of a tee with no branch.
    Alarm,
}

impl Hub {
    fn fingerprint(self, peers: &[PortName]) -> String {
        format!("{self:?} {}", peers.join(" "))
    }
}

impl Prepared {
    /// Works out the pipes, and puts in the hubs that they need.
    pub(super) fn route(&self, p: &Pipeline, old: &Assembly, new: &mut Assembly) {
        let (mut consumers, mut producers) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for link in &new.outline.links {
            let (from, to) = (&new.units[&link.from], &new.units[&link.to]);
            let Some((_, input)) = to.inputs.iter().find(|(name, _)| *name == link.input) else {
                continue;
            };
            let all = producers.entry(input.clone()).or_default();
            for output in from.ports_of(&link.output) {
                consumers.entry(output.clone()).or_default().push(input.clone());
                all.push(output.clone());
            }
        }
        for unit in new.units.values().filter(|_| self.spec.loading.is_unfinished) {
            let outputs =
                unit.outputs.iter().filter(|(name, ..)| !unit.item_types.contains_key(name));
            for output in outputs.map(|(_, port, _)| port).chain(&unit.errors) {
                consumers.entry(output.clone()).or_default();
            }
        }
        let alarmed = self.alarmed(new);
        let tees = consumers.iter().filter(|(_, to)| to.len() != 1).map(|(port, to)| {
            (port, to, if to.is_empty() && alarmed.contains(port) { Hub::Alarm } else { Hub::Tee })
        });
        let merges = producers.iter().filter(|(_, from)| from.len() != 1);
        let wanted: BTreeMap<_, _> = (tees
            .chain(merges.map(|(port, from)| (port, from, Hub::Merge))))
        .map(|(port, peers, kind)| (hub_name(port, kind != Hub::Merge), (peers, kind)))
        .collect();

        let timed = origins::find(&self.spec, new);
        // A stage that is built anew has other parts.
        let tagged = timed.iter().flat_map(TimedInput::tagged).map(|(port, origin)| {
            (tag_name(port), (format!("{:?}", new.units[&origin.name].nodes), origin.parts.clone()))
        });
        let tagged: BTreeMap<_, _> = tagged.collect();

        for (name, hub) in &old.hubs {
            let wanted = wanted.get(name).map(|(peers, kind)| kind.fingerprint(peers));
            if wanted.as_ref().or(tagged.get(name).map(|it| &it.0)) == Some(&hub.fingerprint) {
                new.hubs.insert(name.clone(), hub.clone());
            } else {
                p.draft.lock().remove(name);
            }
        }
        for (name, (peers, kind)) in wanted {
            new.hubs.entry(name).or_insert_with_key(|name| self.hub(p, name, peers, kind));
        }
        for (name, (fingerprint, parts)) in tagged {
            new.hubs.entry(name).or_insert_with_key(|name| {
                let (ticks, tag) = (new.ticks.clone(), new.ticks.new_tag());
                let mut hub = self.hub_of(p, name, fingerprint, |cx| {
                    vec![Tagger::add(cx.input(), |it| &mut it.origin, (ticks, tag.clone()), parts)]
                });
                hub.timing.tag = Some(tag);
                hub
            });
        }
        origins::plan(timed, new);

        let hub = |port, is_tee| new.hubs.get(&hub_name(port, is_tee));
        for (output, inputs) in &consumers {
            let tagger = new.hubs.get(&tag_name(output));
            new.pipes.extend(tagger.map(|it| (output.clone(), it.inputs[0].1.clone())));
            let start = tagger.map_or(output, |it| &it.outputs[0].1);
            new.pipes.extend(hub(output, true).map(|tee| (start.clone(), tee.inputs[0].1.clone())));
            for (index, input) in inputs.iter().enumerate() {
                let from = hub(output, true).map_or(start, |tee| &tee.outputs[index].1);
                let place = producers[input]
                    .iter()
                    .position(|producer| producer == output)
                    .unwrap_or_default();
                let to = hub(input, false).map_or(input, |merge| &merge.inputs[place].1);
                new.pipes.insert(from.clone(), to.clone());
            }
        }
        for input in producers.keys() {
            new.pipes
                .extend(hub(input, false).map(|merge| (merge.outputs[0].1.clone(), input.clone())));
        }
    }

    /// The `errors` whose records would end a run that did not drain them, if that is to count.
    fn alarmed(&self, new: &Assembly) -> HashSet<PortName> {
        let stages = self.spec.stages.iter().filter(|_| self.spec.loading.fails_at_end);
        let strict = stages.filter(|stage| stage.options.on_error == OnError::Fail);
        strict.flat_map(|stage| new.units[&stage.name].errors.clone()).collect()
    }

    fn hub(&self, p: &Pipeline, name: &str, peers: &[PortName], kind: Hub) -> Unit {
        self.hub_of(p, name, kind.fingerprint(peers), |cx| match (kind, peers.len()) {
            (Hub::Alarm, _) => {
                super::alarm::add(cx.input());
                Vec::new()
            }
            (Hub::Tee, 0) => {
                let _ = cx.input().for_each(drop);
                Vec::new()
            }
            (Hub::Tee, count) => cx.input().distribute(count, Distribute::broadcast()),
            // Only the errors of stages that have none lead here. It stays open for an edit to rewire.
            (Hub::Merge, 0) => vec![p.stream(futures::stream::pending::<Record>()).auxiliary()],
            (Hub::Merge, count) => {
                vec![p.merge((0..count).map(|_| cx.input()).collect::<Vec<_>>(), Merge::fair())]
            }
        })
    }

    fn hub_of(
        &self,
        p: &Pipeline,
        name: &str,
        fingerprint: String,
        build: impl FnOnce(&mut Build<'_>) -> Vec<Flow<Record>>,
    ) -> Unit {
        let first = p.draft.lock().topology.next_id;
        let mut cx = Build::new(p, name, &self.spec.stages[0].span.source, &self.resources);
        build(&mut cx).into_iter().for_each(|flow| cx.output(flow));
        let parts = cx.finish();
        let mut draft = p.draft.lock();
        let nodes = first..draft.topology.next_id;
        Unit { fingerprint, ..Unit::new(&mut draft, name, nodes, parts) }
    }
}

/// It is beside the port's node, and no part of the stage that this belongs to.
fn hub_name(port: &PortName, is_tee: bool) -> String {
    format!("{}#{}", port.replace(['.', '/'], ":"), if is_tee { "tee" } else { "merge" })
}
