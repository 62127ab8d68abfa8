//! The options of a set of replicas, and how it is built.

use std::fmt;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::ordered::{self, Deal, Reorder};
use super::spread::{Balance, Gather, KeyHash, Shard};
use crate::extend::stable_hash;
use crate::prelude::*;
use crate::sync::Mutex;

/// Short pipes leave few items waiting behind a replica that turns out to be slow.
const ITEMS_PER_REPLICA: usize = 128;

/// How many copies [`Flow::replicate`] makes, and how it shares the items out.
#[must_use]
pub struct Replicas<T> {
    count: usize,
    bounds: Option<RangeInclusive<usize>>,
    routing: Routing<T>,
    shares_state: bool,
}

enum Routing<T> {
    Unordered,
    Ordered,
    ByKey(KeyHash<T>),
}

impl<T> Replicas<T> {
    fn new(count: usize, routing: Routing<T>) -> Self {
        Self { count, bounds: None, routing, shares_state: false }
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

    /// Says that the saved stages in the copies keep their state by the key of [`by_key`](Self::by_key),
    /// as a window with that key does, or a [`StateMap`](crate::StateMap) with such keys. It then
    /// follows a change of the count, live or between runs. Any other state fails the run.
    ///
    /// Without this, a change of the count is refused if the copies have state to save.
    pub fn sharing_state(self) -> Self {
        Self { shares_state: true, ..self }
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
    shares_state: bool,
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
        let recipe = Arc::clone(self);
        p.declare_replicas(count, self.bounds.clone(), move |p, name, from, count| {
            if let Routing::Unordered = recipe.routing {
                p.resize_lanes(name, from, count, |index, items, results| {
                    lane(p, index, (items, results), |items| recipe.copy(items));
                });
            } else {
                drop(p.replace_stage(name, Set { recipe: Arc::clone(&recipe), count }));
            }
        });
    }
}

/// Builds copy number `index` with `build`, in tasks of its own.
fn lane<I: Send + 'static, O: Send + 'static>(
    p: &Pipeline,
    index: usize,
    (items, results): (Flow<I>, Target<O>),
    build: impl FnOnce(Flow<I>) -> Flow<O>,
) {
    let capacity = p.default_capacity().clamp(1, ITEMS_PER_REPLICA);
    let items = items.capacity(capacity).unfused();
    p.within(&index.to_string(), || build(items)).unfused().to(results);
}

impl<T: Send + 'static, U: Send + 'static> Composite for Set<T, U> {
    type Ports = (Target<T>, Flow<U>);

    fn build(self, p: &Pipeline) -> Self::Ports {
        let Self { recipe, count } = self;
        recipe.register(p, count);
        // Either join may hold its inputs back for raised signals too, since all its lanes get
        // them from one stage, in one order.
        let (input, shares) = match &recipe.routing {
            Routing::Unordered => {
                let balance = p.add("split", Balance::new(count));
                (balance.input, balance.out)
            }
            Routing::ByKey(hash) => {
                let hash = salted(hash, &p.name_prefix());
                let shard = p.add("split", Shard::new(count, hash));
                (shard.input, shard.out)
            }
            Routing::Ordered => {
                let deal = p.add("split", Deal::new(count));
                let reorder = p.add("join", Reorder::new(count));
                reorder.stage_ref().align_raised_signals();
                for (index, ends) in deal.out.into_iter().zip(reorder.input).enumerate() {
                    lane(p, index, ends, |turns| ordered::around(turns, |f| recipe.copy(f)));
                }
                return (deal.input, reorder.out);
            }
        };
        let gather = p.add("join", Gather::new(count));
        gather.stage_ref().align_raised_signals();
        for (index, ends) in shares.into_iter().zip(gather.input).enumerate() {
            lane(p, index, ends, |items| {
                match Share::being_built(p).filter(|_| recipe.shares_state) {
                    Some(share) => {
                        p.keeping_keys(move |hash| share.has(hash), || recipe.copy(items))
                    }
                    None => recipe.copy(items),
                }
            });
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
#[derive(Clone, Copy)]
pub(crate) struct Share {
    salt: u64,
    index: u64,
    count: u64,
}

impl Share {
    /// For the `build` of [`Flow::replicate`] to call.
    pub fn being_built(p: &Pipeline) -> Option<Self> {
        let prefix = p.name_prefix();
        let (set, index) = prefix.trim_end_matches('/').rsplit_once('/')?;
        let count = p.replica_count(set)? as u64;
        Some(Self { salt: stable_hash(format!("{set}/")), index: index.parse().ok()?, count })
    }

    pub fn has(&self, hash: u64) -> bool {
        stable_hash((self.salt, hash)) % self.count == self.index
    }
}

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
        let Replicas { count, bounds, routing, shares_state } = replicas;
        if shares_state && !matches!(routing, Routing::ByKey(_)) {
            self.stage_ref().fault("`sharing_state` needs `Replicas::by_key`");
        }
        let factory: Mutex<Factory<T, U>> = Mutex::new(Box::new(build));
        self.through(
            name,
            Set { recipe: Arc::new(Recipe { bounds, routing, shares_state, factory }), count },
        )
    }
}
