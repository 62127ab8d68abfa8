//! Finding stages that wait only on each other's pipes.
//!
//! A watched stage is polled with a waker of its own. If afterwards every clone of that waker sits
//! in one of the stage's pipes, then nothing but those pipes can wake it, and it is *parked*. A
//! timeout or a socket keeps a clone elsewhere, so such a wait is never reported. When every stage
//! that a parked stage waits for is parked too, and so on, none can ever run. No timer is needed.
//!
//! A byte budget that the user did not ask for gives way instead. It does so even if a stage could
//! be woken from elsewhere, since that may be a timer which frees no pipe.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::plan::Plan;
use crate::engine::channel::{PipeRef, StageWaker, Waiter};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::graph::{PortId, StageId};
use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct Detector {
    stages: Mutex<BTreeMap<StageId, Watched>>,
}

struct Watched {
    name: String,
    waker: Arc<StageWaker>,
    ends: Vec<PipeEnd>,
    /// The waker's count when the stage began to wait for a pipe. Any wake-up since has made `waits` void.
    parked_at: Option<u64>,
    /// Nothing but those pipes can wake it.
    only_pipes: bool,
    /// Indices into `ends`.
    waits: Vec<usize>,
}

struct PipeEnd {
    pipe: PipeRef,
    name: String,
    writes: bool,
    peer: StageId,
}

impl PipeEnd {
    fn waiter(&self) -> &Waiter {
        let credit = self.pipe.credit();
        if self.writes { &credit.writer } else { &credit.reader }
    }

    fn describe(&self) -> String {
        let credit = self.pipe.credit();
        if self.writes && credit.is_full_of_bytes_alone() {
            format!("`{}` is full (byte budget {})", self.name, credit.byte_budget())
        } else if self.writes {
            format!("`{}` is full (capacity {})", self.name, credit.capacity())
        } else {
            format!("`{}` is starved", self.name)
        }
    }
}

/// A waker whose clones can be counted.
pub(super) struct Probe(Arc<StageWaker>);

impl Probe {
    pub fn new(waker: &Arc<StageWaker>) -> Arc<Self> {
        Arc::new(Self(Arc::clone(waker)))
    }
}

impl Wake for Probe {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.notify();
    }
}

impl Detector {
    /// Forgets the graph, before it is given the one that an edit has made.
    pub fn clear(&self) {
        self.stages.lock().clear();
    }

    pub fn watch(&self, plan: &Plan<'_>, id: StageId, waker: &Arc<StageWaker>) {
        let topology = plan.topology;
        let node = &topology.nodes[&id];
        let end = |from: PortId, writes, peer| PipeEnd {
            pipe: topology.output(from).pipe.clone(),
            name: topology.pipe_name(from),
            writes,
            peer,
        };
        let reads = node.inputs.iter().filter_map(|input| input.from);
        let writes = node.outputs.iter().enumerate().filter_map(|(port, output)| {
            Some(end(PortId { stage: id, port }, true, output.to?.stage))
        });
        let ends = reads.map(|from| end(from, false, from.stage)).chain(writes).collect();
        let (name, waker) = (topology.label(&node.name).to_owned(), Arc::clone(waker));
        let (parked_at, only_pipes, waits) = Default::default();
        self.stages.lock().insert(id, Watched { name, waker, ends, parked_at, only_pipes, waits });
    }

    /// Called after a poll with `waker`, made from `probe`, returned `Pending`. `rings` is the
    /// waker's count before that poll.
    pub fn park(
        &self,
        id: StageId,
        wakeups: u64,
        probe: &Arc<Probe>,
        waker: &Waker,
    ) -> Option<Error> {
        // Held throughout, so all stages found parked were parked together when it was taken.
        let mut stages = self.stages.lock();
        let stage = stages.get_mut(&id)?;
        stage.waits.clear();
        stage.waits.extend((0..stage.ends.len()).filter(|&i| stage.ends[i].waiter().holds(waker)));
        let ours = 2; // `probe` and `waker`
        stage.only_pipes = Arc::strong_count(probe) == ours + stage.waits.len();
        // A waker rings before it is dropped: this makes the wake-up of any dropped one visible.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        stage.parked_at = (!stage.waits.is_empty()).then_some(wakeups);
        let wait_set = wait_set(&stages, id)?;
        let members = || wait_set.iter().map(|id| &stages[id]);
        let ends = members().flat_map(|stage| stage.waits.iter().map(|&end| &stage.ends[end]));
        let waived = ends.filter(|end| end.writes && end.pipe.waive_default_budget()).count();
        (waived == 0 && members().all(|stage| stage.only_pipes)).then(|| report(&stages, &wait_set))
    }
}

/// All that `start` waits for, directly or not, if all of it waits for pipes.
fn wait_set(stages: &BTreeMap<StageId, Watched>, start: StageId) -> Option<BTreeSet<StageId>> {
    let parked =
        |id| stages.get(&id).filter(|stage| stage.parked_at == Some(stage.waker.wakeups()));
    let peers = |id| parked(id).map(|stage| stage.waits.iter().map(|&end| stage.ends[end].peer));
    // The usual case, decided without allocating.
    if !peers(start)?.all(|peer| parked(peer).is_some()) {
        return None;
    }
    let mut wait_set = BTreeSet::new();
    let mut stack = vec![start];
    while let Some(id) = stack.pop() {
        if wait_set.insert(id) {
            stack.extend(peers(id)?);
        }
    }
    Some(wait_set)
}

fn report(stages: &BTreeMap<StageId, Watched>, wait_set: &BTreeSet<StageId>) -> Error {
    let members = || wait_set.iter().map(|id| &stages[id]);
    let names: BTreeSet<_> = members().map(|stage| stage.name.clone()).collect();
    // The user knows of no pipe inside an opaque stage.
    let ends = members().flat_map(|stage| {
        let ends = stage.waits.iter().map(|&end| &stage.ends[end]);
        ends.filter(|end| names.len() == 1 || stages[&end.peer].name != stage.name)
    });
    let pipes: BTreeSet<_> = ends.map(|end| (!end.writes, end.describe())).collect();
    let pipes: Vec<_> = pipes.into_iter().map(|(_, text)| text).collect();
    let advice = "Give a full pipe more capacity, or make the branches send in step";
    Error::new(ErrorKind::Deadlock, format!("deadlock: {}. {advice}", pipes.join(", ")))
        .with_stuck("waiting on each other", names.into_iter().collect())
}
