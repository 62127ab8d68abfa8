//! Edits at a join, made while one of its inputs is behind and signals are under way.

use std::time::Duration;

use fastrand::Rng;
use teejoin::{Edit, Error, RunHandle, Summary};

use super::Director;
use crate::joins::{Funnel, Pair};
use crate::ledger::Item;
use crate::shapes::{AMPLE, Branch, Kind, Routing, Shape};
use crate::signals::Watch;

/// A part with a join.
struct Site<'a> {
    name: String,
    shape: &'a mut Shape,
    /// Then it shares its shape with the other copies, so that must stay as it is.
    is_in_a_copy: bool,
}

impl Site<'_> {
    /// Goes down to a random part with a join. A loop takes no edit within it, an elastic set edits
    /// itself, and a side of a `zip` must lose nothing, so it goes into none of those.
    fn descend(self, rng: &mut Rng) -> Option<Self> {
        let has_join = |shape: &Shape| {
            shape.has(|kind| matches!(kind, Kind::Diamond { .. } | Kind::Zip { .. }))
        };
        let goes_on = match &self.shape.kind {
            Kind::Chain(_) => true,
            Kind::Diamond { branches, .. } => {
                branches.iter().any(|it| has_join(&it.shape)) && rng.bool()
            }
            Kind::Replicated { elastic: None, copy, .. } => has_join(copy) && rng.u8(..3) > 0,
            Kind::Zip { .. } => false,
            _ => return None,
        };
        if !goes_on {
            return Some(self);
        }
        let Self { name, shape, mut is_in_a_copy } = self;
        let (name, shape) = match &mut shape.kind {
            Kind::Chain(parts) => {
                let at = rng.usize(..parts.len());
                (format!("{name}/part{at}"), &mut parts[at])
            }
            Kind::Diamond { branches, .. } => {
                let at = rng.choice(present(branches))?;
                (format!("{name}/part{at}"), &mut branches[at].shape)
            }
            Kind::Replicated { count, copy, .. } => {
                is_in_a_copy = true;
                (format!("{name}/set/{}/part0", rng.usize(..*count)), &mut **copy)
            }
            _ => return None,
        };
        Self { name, shape, is_in_a_copy }.descend(rng)
    }

    /// The first stage of one of the ways to the join, which the edit will leave in place.
    fn way(&self, rng: &mut Rng) -> Option<String> {
        let (name, shape) = match &self.shape.kind {
            Kind::Diamond { branches, .. } => {
                let at = present(branches)[0];
                (format!("part{at}"), &branches[at].shape)
            }
            Kind::Zip { sides, .. } => {
                let at = rng.usize(..2);
                (format!("part{at}"), &sides[at])
            }
            Kind::Replicated { routing: Routing::Unordered, copy, .. } => {
                ("set/0/part0".into(), &**copy)
            }
            _ => return None,
        };
        Some(shape.ends(&format!("{}/{name}", self.name)).0)
    }
}

/// The indices of the branches that have not been removed.
fn present(branches: &[Branch]) -> Vec<usize> {
    (0..branches.len()).filter(|&at| branches[at].is_present).collect()
}

pub fn resize(edit: &Edit, name: &str, shape: &mut Shape, to: usize) -> String {
    edit.set_replicas(&format!("{name}/set"), to);
    if let Kind::Replicated { count, .. } = &mut shape.kind {
        *count = to;
    }
    format!("give {name} {to} replicas")
}

impl Director {
    /// The same `seed` gives the same site.
    fn site(&mut self, seed: u64) -> Option<Site<'_>> {
        let mut rng = Rng::with_seed(seed);
        let at = rng.choice(self.live().map(|(at, _)| at).collect::<Vec<_>>())?;
        let slot = &mut self.trunk[at];
        let (name, shape) = (slot.name.clone(), slot.shapes.last_mut()?);
        Site { name, shape, is_in_a_copy: false }.descend(&mut rng)
    }

    pub(super) async fn act_at_a_join(
        &mut self,
        run: &RunHandle,
        deadline: Duration,
    ) -> Result<(), Error> {
        let (seed, mut rng) = (self.rng.u64(..), self.rng.fork());
        let Some(way) = self.site(seed).map(|site| site.way(&mut rng)) else {
            return self.inject(run).await;
        };
        let mut paused = way.filter(|_| rng.u8(..4) > 0);
        if let Some(stage) = &paused {
            self.story.push(format!("pause {stage}"));
            self.edit(run, deadline, |_, edit| edit.pause(stage)).await?;
        }
        let mut resumes = false;
        let edited = async {
            self.inject_some(run).await?;
            let edited = self.edit(run, deadline, |this, edit| {
                let (told, drains) = this.change_a_join(edit, &run.summary(), seed, &mut rng);
                this.story.push(told);
                // A stage that drains could wait for the paused one.
                resumes = drains || rng.bool();
                paused.iter().filter(|_| resumes).for_each(|stage| edit.resume(stage));
            });
            edited.await?;
            paused.take_if(|_| resumes);
            self.inject_some(run).await
        };
        let edited = edited.await;
        if let Some(stage) = paused {
            self.story.push(format!("resume {stage}"));
            self.edit(run, deadline, |_, edit| edit.resume(&stage)).await?;
        }
        edited
    }

    async fn inject_some(&mut self, run: &RunHandle) -> Result<(), Error> {
        for _ in 0..self.rng.u8(..3) {
            self.wait().await;
            self.inject(run).await?;
        }
        self.wait().await;
        Ok(())
    }

    /// Returns what it did, and whether the edit waits for a stage to drain.
    fn change_a_join(
        &mut self,
        edit: &Edit,
        graph: &Summary,
        seed: u64,
        rng: &mut Rng,
    ) -> (String, bool) {
        let (ledger, mix, added) = (self.ledger.clone(), self.mix, self.new_shape(0));
        let Site { name, shape, is_in_a_copy } = self.site(seed).unwrap();
        match &mut shape.kind {
            Kind::Diamond { branches, .. } => {
                let (merge, present) = (format!("{name}/merge"), present(branches));
                let input_of = |at: usize| {
                    let end = branches[at].shape.ends(&format!("{name}/part{at}")).1;
                    graph.pipe(&end).unwrap().input()
                };
                let is_in_place = |(n, &at)| input_of(at) == format!("{merge}.input[{n}]");
                if is_in_a_copy || (present.iter().enumerate().all(is_in_place) && rng.bool()) {
                    edit.replace(&merge, Funnel::new(present.len(), Watch::new(&merge, &ledger)));
                    (format!("replace {merge}"), true)
                } else if present.len() > 1 && rng.bool() {
                    let output = rng.usize(1..present.len());
                    let at = present[output];
                    if rng.bool() {
                        edit.remove_branch(&format!("{name}/part{at}"));
                    } else {
                        edit.remove(&format!("{name}/part{at}"));
                        edit.remove_output(&format!("{name}/fork.out[{output}]"));
                        edit.remove_input(input_of(at));
                    }
                    (branches[at].is_present, branches[at].stays) = (false, false);
                    (format!("remove the branch {name}/part{at}"), true)
                } else {
                    let part = format!("part{}", branches.len());
                    edit.add_output::<Item>(&format!("{name}/fork")).to(edit.add_input(&merge));
                    let output = format!("{name}/fork.out[{}]", present.len());
                    edit.insert(&output, |flow| added.add(flow, &part, &ledger));
                    let told = format!("add the branch {name}/{part}, {added:?}");
                    branches.push(Branch { shape: added, is_present: true, stays: false });
                    (told, false)
                }
            }
            Kind::Zip { sides, hands_over, .. } => {
                let zip = format!("{name}/zip");
                edit.replace(&zip, Pair::new(Watch::new(&zip, &ledger)));
                if *hands_over {
                    edit.hand_over(&zip, Pair::hand_over);
                }
                for (at, side) in sides.iter().enumerate().filter(|_| mix.breaks_zips) {
                    edit.set_capacity(&side.ends(&format!("{name}/part{at}")).1, AMPLE);
                }
                (format!("replace {zip}"), true)
            }
            Kind::Replicated { .. } if is_in_a_copy => (format!("leave {name} as it is"), false),
            &mut Kind::Replicated { count, .. } => {
                let to = rng.usize(1..5);
                (resize(edit, &name, shape, to), to < count)
            }
            _ => unreachable!("a site has a join"),
        }
    }
}
