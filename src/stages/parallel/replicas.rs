//! The options of a set of replicas, and how it is built.

use std::fmt;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::ordered::{self, Deal, Reorder};
use super::spread::{Balance, Gather, KeyHash, Shard};
use crate::engine::error::Fault;
use crate::engine::graph::{PortId, ReplicaSet, StageRef};
use crate::prelude::*;
use crate::stages::stable_hash;
use crate::sync::Mutex;

/// Short pipes leave few items waiting behind a replica that turns out to be slow.
const ITEMS_PER_REPLICA: usize = 128;

/// How many copies [`Flow::replicate`] makes, and how it shares the items out.
#[must_use]
pub struct Replicas<T> {
    count: usize,
    bounds: Option<RangeInclusive<usize>>,
    routing: Routing<T>,
}

enum Routing<T> {
    Unordered,
    Ordered,
    ByKey(KeyHash<T>),
}

impl<T> Replicas<T> {
    fn new(count: usize, routing: Routing<T>) -> Self {
        Self { count, bounds: None, routing }
    }

    /// Each item goes to the copy with the fewest waiting, and results leave as they come.
    pub fn unordered(count: usize) -> Self {
        Self::new(count, Routing::Unordered)
    }

    /// The copies take turns of up to 32 items, and results leave in the order of their items,
    /// however many each gives.
    ///
    /// A turn ends with a signal, so a `batch` or `map_async` in a copy empties itself each turn.
    pub fn ordered(count: usize) -> Self {
        Self::new(count, Routing::Ordered)
    }

    /// Items with equal keys go to the same copy, and keep their order.
    pub fn by_key<K: Hash>(count: usize, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::new(count, Routing::ByKey(Arc::new(move |item| stable_hash(key(item)))))
    }

    /// Lets the count follow the load, within `bounds`, by [`set_replicas`](crate::Edit::set_replicas).
    ///
    /// It grows by half after half a second in which the replicas had work for over 90% of the
    /// time. It shrinks after three seconds in which fewer would have had work for under 60%.
    pub fn elastic(self, bounds: RangeInclusive<usize>) -> Self {
        Self { bounds: Some(bounds), ..self }
    }
}

impl<T> fmt::Debug for Replicas<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicas").field("count", &self.count).finish_non_exhaustive()
    }
}

type Factory<T, U> = Box<dyn FnMut(Flow<T>) -> Flow<U> + Send>;

/// What makes the set.
struct Recipe<T, U> {
    bounds: Option<RangeInclusive<usize>>,
    routing: Routing<T>,
    factory: Mutex<Factory<T, U>>,
}

struct Set<T, U> {
    recipe: Arc<Recipe<T, U>>,
    count: usize,
}

impl<T: Send + 'static, U: Send + 'static> Recipe<T, U> {
    fn copy(&self, items: Flow<T>) -> Flow<U> {
        (self.factory.lock())(items)
    }

    /// Notes the set that is being built, for edits to resize.
    fn register(self: &Arc<Self>, p: &Pipeline, count: usize) {
        let mut draft = p.draft.lock();
        let name = draft.scope.trim_end_matches('/').to_owned();
        if let Some(bounds) =
            self.bounds.as_ref().filter(|b| *b.start() == 0 || !b.contains(&count))
        {
            let why = format!("`elastic({bounds:?})` must start at 1 or more, and include {count}");
            draft.faults.push(Fault::of_stage(&name, why));
        }
        let recipe = Arc::clone(self);
        let resize = Arc::new(move |p: &Pipeline, name: &str, from, count| match recipe.routing {
            Routing::Unordered => drop(recipe.change_lanes(p, name, from, count)),
            _ => drop(p.replace_stage(name, Set { recipe: Arc::clone(&recipe), count })),
        });
        draft
            .topology
            .replicas
            .insert(name, ReplicaSet { count, bounds: self.bounds.clone(), resize });
    }

    /// Adds or removes the last replicas of an unordered set, and leaves the others running.
    fn change_lanes(&self, p: &Pipeline, name: &str, from: usize, to: usize) -> Option<()> {
        let find = |part, of_outputs| {
            let mut draft = p.draft.lock();
            let found = draft.find_group(&format!("{name}/{part}"), of_outputs);
            draft.note(found)
        };
        let ((split, shares), (join, results)) = (find("split", true)?, find("join", false)?);
        for index in (to..from).rev() {
            let mut draft = p.draft.lock();
            let outputs = &draft.topology.nodes[&split].outputs;
            let port = outputs.iter().rposition(|output| !output.removed)?;
            let share = PortId { stage: split, port };
            let replica = format!("{name}/{index}");
            let ends = match draft.topology.output(share).to {
                // A replica may have no stages at all.
                Some(end) if end.stage == join => vec![end],
                _ => draft.remove(&replica)?.outputs.iter().filter_map(|out| out.to).collect(),
            };
            draft.topology.composites.retain(|composite| *composite != replica);
            draft.remove_output(share);
            ends.into_iter()
                .filter(|end| end.stage == join)
                .for_each(|end| draft.remove_input(end));
        }
        for index in from..to {
            let mut draft = p.draft.lock();
            let share = draft.add_member(split, shares);
            let end = draft.revive_input(join).unwrap_or_else(|| draft.add_member(join, results));
            drop(draft);
            let stage = |id| StageRef { draft: p.draft.clone(), id };
            let ends = (Flow::new(stage(split), share), Target::new(stage(join), end));
            p.in_scope(&format!("{name}/"), || lane(p, index, ends, |items| self.copy(items)));
        }
        Some(())
    }
}

/// Builds copy number `index` with `build`, in tasks of its own.
fn lane<I: Send + 'static, O: Send + 'static>(
    p: &Pipeline,
    index: usize,
    (items, results): (Flow<I>, Target<O>),
    build: impl FnOnce(Flow<I>) -> Flow<O>,
) {
    let capacity = p.draft.lock().settings.capacity.clamp(1, ITEMS_PER_REPLICA);
    let items = items.capacity(capacity).unfused();
    p.within(&index.to_string(), || build(items)).unfused().to(results);
}

impl<T: Send + 'static, U: Send + 'static> Composite for Set<T, U> {
    type Ports = (Target<T>, Flow<U>);

    fn build(self, p: &Pipeline) -> Self::Ports {
        let Self { recipe, count } = self;
        recipe.register(p, count);
        let (input, shares) = match &recipe.routing {
            Routing::Unordered => {
                let balance = p.add("split", Balance::new(count));
                (balance.input, balance.out)
            }
            Routing::ByKey(hash) => {
                let hash = salted(hash, &p.draft.lock().scope);
                let shard = p.add("split", Shard::new(count, hash));
                (shard.input, shard.out)
            }
            Routing::Ordered => {
                let deal = p.add("split", Deal::new(count));
                let reorder = p.add("join", Reorder::new(count)).aligning();
                for (index, ends) in deal.out.into_iter().zip(reorder.input).enumerate() {
                    lane(p, index, ends, |turns| ordered::around(turns, |f| recipe.copy(f)));
                }
                return (deal.input, reorder.out);
            }
        };
        let gather = p.add("join", Gather::new(count)).aligning();
        for (index, ends) in shares.into_iter().zip(gather.input).enumerate() {
            lane(p, index, ends, |items| recipe.copy(items));
        }
        (input, gather.out)
    }
}

/// Without the salt, a set within a replica would get only the keys of one of its own replicas.
fn salted<T: 'static>(hash: &KeyHash<T>, scope: &str) -> KeyHash<T> {
    let (hash, salt) = (Arc::clone(hash), stable_hash(scope));
    Arc::new(move |item| stable_hash((salt, hash(item))))
}

/// The keys that one copy gets under [`Replicas::by_key`].
#[cfg(feature = "config")]
#[derive(Clone)]
pub(crate) struct Share {
    salt: u64,
    index: u64,
    count: u64,
}

#[cfg(feature = "config")]
impl Share {
    /// For the `build` of [`Flow::replicate`] to call.
    pub fn being_built(p: &Pipeline) -> Option<Self> {
        let draft = p.draft.lock();
        let (set, index) = draft.scope.trim_end_matches('/').rsplit_once('/')?;
        let count = draft.topology.replicas.get(set)?.count as u64;
        Some(Self { salt: stable_hash(format!("{set}/")), index: index.parse().ok()?, count })
    }

    pub fn has(&self, key: impl Hash) -> bool {
        stable_hash((self.salt, stable_hash(key))) % self.count == self.index
    }
}

/// Has a join hold its inputs back for raised signals too. That is safe here, since all its lanes
/// get them from one stage, in one order.
trait Aligning: Configure {
    fn aligning(self) -> Self {
        self.__stage().change(|node| node.aligns_raised = true);
        self
    }
}

impl<C: Configure> Aligning for C {}

impl<T: Send + 'static> Flow<T> {
    /// Runs several copies of a stage, a composite or a chain side by side. `build` makes each copy
    /// from its share of the items.
    ///
    /// The stages are `name/split`, `name/join`, and those of each copy under `name/0/`, `name/1/`
    /// and so on. Every copy sees each signal, which then leaves once, in its place among the items.
    /// Emits as [`Replicas`] says, backpressures when the copies do, and finishes when all have.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use teejoin::stages::Replicas;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let squares = p.iter(1..=4).replicate("square", Replicas::ordered(2), |f| f.map(|n| n * n));
    /// let squares = squares.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(squares.get()?, [1, 4, 9, 16]);
    /// # Ok(()) }
    /// ```
    pub fn replicate<U: Send + 'static>(
        self,
        name: impl AsRef<str>,
        replicas: Replicas<T>,
        build: impl FnMut(Flow<T>) -> Flow<U> + Send + 'static,
    ) -> Flow<U> {
        let Replicas { count, bounds, routing } = replicas;
        let recipe = Arc::new(Recipe { bounds, routing, factory: Mutex::new(Box::new(build)) });
        self.through(name, Set { recipe, count })
    }
}
