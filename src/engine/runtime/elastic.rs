//! Letting the count of a set of replicas follow its load.
//!
//! The load is the share of looks at which a replica had work that nothing downstream held back.
//! A set grows after one full window, and shrinks only after several in which fewer replicas would
//! have stayed well below the mark for growing. So a steady load settles on one count.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::Edit;
use super::control::Control;
use super::run::{Run, State};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::graph::Node;
use crate::sync::Ordering;

/// The mean time between two looks. It varies, so as not to beat with a periodic load.
const LOOK_MILLIS: u64 = 20;
const LOOKS_PER_WINDOW: u32 = 25;
const GROW_ABOVE: f64 = 0.9;
/// The most load that the replicas may be left with after shrinking.
const SHRINK_TO: f64 = 0.6;
const CALM_WINDOWS: u32 = 6;

/// Never returns.
pub(super) async fn follow_load(run: Arc<Run>) {
    let mut governors = BTreeMap::<String, Governor>::new();
    let mut random = fastrand::Rng::with_seed(0);
    loop {
        let edited = pin!(run.edited.notified());
        let mut wishes = Vec::new();
        {
            let state = run.state.lock();
            let sets = &state.topology.replicas;
            governors.retain(|name, _| sets.contains_key(name));
            for (name, set) in sets.iter() {
                let Some(bounds) = &set.bounds else { continue };
                let governor = governors.entry(name.clone()).or_default();
                let wish = governor.observe(set.count, working(&state, name, set.count), bounds);
                wishes.extend(wish.map(|count| (name.clone(), count)));
            }
        }
        for (name, count) in wishes {
            resize(&run, &name, count).await;
        }
        if governors.is_empty() {
            edited.await;
        } else {
            let millis = random.u64(LOOK_MILLIS / 2..=LOOK_MILLIS * 3 / 2);
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
    }
}

/// How many of a set's replicas have work and room for its results.
fn working(state: &State, set: &str, count: usize) -> usize {
    let part = |name: String| {
        let ids = state.topology.parts_of(&name).into_iter();
        ids.map(|id| (&state.topology.nodes[&id], &state.controls[&id]))
    };
    let mut links = part(format!("{set}/join")).flat_map(|(node, _)| &node.outputs);
    if links.any(|link| link.pipe.credit().room() == 0) {
        return 0;
    }
    let has_work = |index: &usize| {
        part(format!("{set}/{index}")).any(|(node, control)| {
            let mut pipes = node.inputs.iter().flat_map(|input| input.queue.pipes());
            control.cell.has_work_in_hand() || pipes.any(|pipe| pipe.credit().depth() > 0)
        })
    };
    (0..count).filter(has_work).count()
}

async fn resize(run: &Arc<Run>, name: &str, count: usize) {
    let mut edit = Edit::begin(run).await;
    // A set that is built again would no longer be paused.
    let is_paused = |(node, control): (&Node, &Control)| {
        node.is_part_of(name) && control.cell.paused.load(Ordering::Relaxed)
    };
    if run.state.lock().nodes().any(is_paused) {
        return;
    }
    edit.is_automatic = true;
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| edit.set_replicas(name, count))) {
        return run.fail(Error::panicked(name, &*panic));
    }
    // With no deadline, no item is ever given up for the sake of scaling.
    match edit.apply(Duration::MAX).await {
        Ok(_) => tracing::info!(set = name, count, "replicas resized"),
        Err(error) if error.kind() == ErrorKind::Invalid => {
            tracing::warn!(set = name, count, %error, "replicas not resized");
        }
        Err(_run_is_ending) => {}
    }
}

#[derive(Default)]
struct Governor {
    count: usize,
    looks: u32,
    working: usize,
    calm_windows: u32,
    /// The most replicas that any of the calm windows needed.
    needed: usize,
}

impl Governor {
    /// Takes one look. Returns the count that the set should have instead.
    fn observe(
        &mut self,
        count: usize,
        working: usize,
        bounds: &RangeInclusive<usize>,
    ) -> Option<usize> {
        if self.count != count {
            *self = Self { count, ..Self::default() };
        }
        (self.looks, self.working) = (self.looks + 1, self.working + working);
        if self.looks < LOOKS_PER_WINDOW {
            return None;
        }
        let looks = f64::from(std::mem::take(&mut self.looks));
        let busy = std::mem::take(&mut self.working) as f64 / looks;
        let needed = (busy / SHRINK_TO).ceil() as usize;
        (self.calm_windows, self.needed) =
            if needed < count { (self.calm_windows + 1, self.needed.max(needed)) } else { (0, 0) };
        let wish = if busy > GROW_ABOVE * count as f64 {
            count + count.div_ceil(2)
        } else if self.calm_windows >= CALM_WINDOWS {
            self.calm_windows = 0;
            std::mem::take(&mut self.needed)
        } else {
            count
        };
        Some(wish.clamp(*bounds.start(), *bounds.end())).filter(|&wish| wish != count)
    }
}
