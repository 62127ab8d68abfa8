//! Which stage goes on from which state: one in a store, or that of a stage that an edit removes.

use std::collections::BTreeMap;

use super::{Node, StageId, Topology};
use crate::engine::error::Fault;
use crate::engine::state::{About, Keeping, Lifetime, SavedState};

const ANOTHER_NAME: &str = "give it another name";

/// What is to become of the states in a store.
#[derive(Default)]
pub(crate) struct Resumption {
    /// Those that are reset, or are the progress of another job.
    pub abandoned: Vec<String>,
    /// By family, those that other replicas take over.
    pub obsolete: BTreeMap<String, Vec<String>>,
}

impl Topology {
    /// A stage's name, and the count of each set of replicas around it, on which its keys depend.
    pub fn state_key(&self, node: &Node) -> String {
        let sets = self.sets_around(node);
        sets.fold(node.name.clone(), |key, (_, set)| format!("{key}.of{}", set.count))
    }

    /// What stays of a key when the count of replicas changes.
    pub fn family_of(&self, key: &str) -> String {
        let name = super::split_port(key).0;
        if self.opaque.contains_key(self.label(name)) {
            return self.label(name).to_owned();
        }
        let (mut words, mut start) = (Vec::new(), 0);
        for word in name.split('/') {
            let is_a_number = self.replicas.contains_key(&name[..start.max(1) - 1]);
            words.push(if is_a_number { "*" } else { word });
            start += word.len() + 1;
        }
        words.join("/")
    }

    pub fn keeping(&self, node: &Node) -> Keeping {
        let (key, it) = (self.state_key(node), &node.checkpointing);
        let job = self.job.clone().filter(|_| it.lifetime == Lifetime::Job);
        Keeping {
            family: self.family_of(&key),
            key,
            about: About { job, ..it.about.clone() }.into(),
            lifetime: it.lifetime,
            is_checkpointed: it.saves && it.lifetime > Lifetime::Run,
            starts_afresh: it.starts_afresh,
            own_keys: it.own_keys.clone(),
        }
    }

    /// Refuses the states that no stage would take, since their stages would start from nothing,
    /// and those that no longer fit.
    pub fn resume(
        &self,
        states: &BTreeMap<String, SavedState>,
        faults: &mut Vec<Fault>,
    ) -> Resumption {
        let stored = self.nodes.values().filter(|it| it.checkpointing.lifetime > Lifetime::Run);
        let by_key: BTreeMap<_, _> = stored.map(|node| (self.state_key(node), node)).collect();
        let sharing = by_key.iter().filter(|(_, it)| it.checkpointing.about.sharing.is_some());
        let by_family: BTreeMap<_, _> =
            sharing.map(|(key, it)| (self.family_of(key), *it)).collect();
        let (mut resumption, mut is_another_job) = (Resumption::default(), false);
        for (key, state) in states {
            let (old, family) = (state.about.as_deref(), self.family_of(key));
            let node = by_key.get(key).or_else(|| by_family.get(&family));
            let new = node.map(|node| &node.checkpointing);
            if state.is_of_a_job() {
                is_another_job |= old.zip(new).is_none_or(|(old, new)| {
                    let (About { shape, label, .. }, job) = (&new.about, &self.job);
                    (new.lifetime, new.saves) != (Lifetime::Job, true)
                        || (&old.shape, &old.label, &old.job) != (shape, label, job)
                });
            } else if let Some((node, new)) = node.zip(new) {
                if !state.is_for(&new.about) {
                    resumption.abandoned.push(key.clone());
                    continue;
                }
                let misfit = old.and_then(|old| misfit(old, &new.about)).or_else(|| {
                    let why = "it was kept from run to run, and is now only a job's progress";
                    (new.lifetime == Lifetime::Job).then(|| why.into())
                });
                let fault = |why| Fault::of_stage(&node.name, SavedState::describe_misfit(why));
                let checked = new.state_check.as_ref().and_then(|check| check(state).err());
                let checked = checked.map(|why| Fault::of_stage(&node.name, why.to_string()));
                faults.extend(misfit.map(fault).or(checked).filter(|it| !faults.contains(it)));
            } else {
                faults.extend(Some(self.unclaimed(key)).filter(|fault| !faults.contains(fault)));
            }
            if node.is_some() && !by_key.contains_key(key) {
                resumption.obsolete.entry(family).or_default().push(key.clone());
            }
        }
        let mut jobs = states.values().filter_map(|state| state.about.as_ref()?.job.as_ref());
        if is_another_job && jobs.any(|job| job.is_irreversible) {
            faults.push(Fault::of_pipeline(
                "the job or its input is not as when it began, and its sinks have committed a part. \
                 Go back to the old ones, or reset all of its state, which sends that part again",
            ));
        }
        let of_jobs = states.iter().filter(|(_, state)| is_another_job && state.is_of_a_job());
        resumption.abandoned.extend(of_jobs.map(|(key, _)| key.clone()));
        resumption
    }

    fn unclaimed(&self, key: &str) -> Fault {
        // A file's stage that has gone is no longer among the opaque ones.
        let is_inner = |inner: &str| inner.contains('#') && self.opaque.keys().next().is_some();
        let key = key.rsplit_once('/').filter(|it| is_inner(it.1)).map_or(key, |it| it.0);
        Fault::of_pipeline(format!(
            "the store has state for `{key}`, which no stage would resume. Give the stage its old \
             name and count of replicas, or reset that state"
        ))
    }

    /// For each new stage, the removed ones of `old` whose state it takes over.
    pub fn inheritances(&self, old: &Self) -> BTreeMap<StageId, Vec<StageId>> {
        let has_state = |(_, it): &(&StageId, &Node)| it.checkpointing.lifetime > Lifetime::Stage;
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for (&id, node) in self.nodes.removed().filter(has_state) {
            let key = old.state_key(node);
            families.entry(old.family_of(&key)).or_default().push((id, node, key));
        }
        let mut all = BTreeMap::new();
        for (&id, node) in self.added().filter(has_state).filter(|_| !families.is_empty()) {
            let (key, new) = (self.state_key(node), &node.checkpointing);
            let mut family: Vec<_> =
                families.get(&self.family_of(&key)).into_iter().flatten().collect();
            family.retain(|(_, it, its_key)| {
                let old = &it.checkpointing.about;
                let is_shared_out = old.sharing.is_some() && new.about.sharing.is_some();
                // `check_inheritance` refuses it.
                let is_resized = !self.opaque.contains_key(self.label(&node.name))
                    && it.checkpointing.lifetime != Lifetime::Commit;
                (it.kind == node.kind && old.label == new.about.label && !new.starts_afresh)
                    && (is_shared_out || is_resized || *its_key == key)
            });
            let own = family.iter().find(|(_, it, its_key)| {
                *its_key == key && it.checkpointing.about.sharing == new.about.sharing
            });
            let givers: Vec<_> = own.map_or(family.clone(), |own| vec![own]);
            all.extend((!givers.is_empty()).then(|| (id, givers.iter().map(|it| it.0).collect())));
        }
        all
    }

    /// Refuses a change that the state of a replaced stage cannot follow.
    pub fn check_inheritance(&self, old: &Self, heir: StageId, giver: StageId) -> Option<Fault> {
        let (node, giver) = (&self.nodes[&heir], &old.nodes[&giver]);
        let is_resized = old.state_key(giver) != self.state_key(node);
        let (old, new) = (&giver.checkpointing, &node.checkpointing.about);
        let is_stuck = is_resized && (old.about.sharing.is_none() || new.sharing.is_none());
        let why = misfit(&old.about, new).or_else(|| {
            is_stuck.then(|| "its replicas are not by key with `sharing_state`".into())
        })?;
        let way = if old.lifetime == Lifetime::Commit { ANOTHER_NAME } else { "reset its state" };
        let why = format!("its state cannot follow: {why}. Keep those settings, or {way}");
        Some(Fault::of_stage(&node.name, why))
    }

    /// The new stages that would save over what a removed sink has prepared and must yet commit.
    pub fn overwriters(&self, old: &Self) -> impl Iterator<Item = (StageId, Fault)> {
        let commits = |it: &&Node| it.checkpointing.lifetime == Lifetime::Commit && !it.is_source();
        let sinks = self.nodes.removed().map(|(_, node)| node).filter(commits);
        let keys: Vec<_> = sinks.map(|node| old.state_key(node)).collect();
        let saving = self.added().filter(|it| it.1.checkpointing.lifetime > Lifetime::Run);
        saving.filter(move |it| keys.contains(&self.state_key(it.1))).map(|(&id, node)| {
            let why = format!(
                "the stage that it replaces has results that wait for a commit, so it cannot start \
                 afresh. Keep its type and its state, or {ANOTHER_NAME}"
            );
            (id, Fault::of_stage(&node.name, why))
        })
    }
}

fn misfit(old: &About, new: &About) -> Option<String> {
    // A stage that names no shape leaves the judgement to the one that restores its state.
    (old.shape != new.shape && !old.shape.is_empty())
        .then(|| format!("it was saved for {}, and the stage is now for {}", old.shape, new.shape))
}
