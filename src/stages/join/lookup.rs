//! Looking items up in a table that another flow fills.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;

use crate::prelude::*;
use crate::stages::window::Getter;

#[derive(Stage)]
#[stage(on_start = start)]
struct Lookup<T, K: Hash + Eq, V: Clone, U> {
    #[input(on_item, on_end = finish)]
    input: Input<T>,
    #[input(on_row, on_end = on_table_read, priority, untimed)]
    table: Input<(K, V)>,
    #[output]
    out: Output<(T, U)>,
    #[context]
    cx: StageContext,
    key_of: Getter<T, K>,
    /// What goes with an item, given its row. `None` drops the item.
    partner: fn(Option<V>) -> Option<U>,
    live: bool,
    rows: HashMap<K, V>,
}

impl<T, K: Hash + Eq, V: Clone, U> Lookup<T, K, V, U> {
    fn start(&mut self) -> StageResult {
        if !self.live {
            self.input.pause();
        }
        Ok(())
    }

    fn on_row(&mut self, (key, value): (K, V)) -> StageResult {
        self.rows.insert(key, value);
        Ok(())
    }

    fn on_table_read(&mut self) -> StageResult {
        self.input.resume();
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        match (self.partner)(self.rows.get(&(self.key_of)(&item)).cloned()) {
            Some(partner) => self.out.emit((item, partner)),
            None => self.cx.count_dropped(1),
        }
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.cx.finish();
        Ok(())
    }
}

/// A flow that is to be looked up in a table. [`inner`](Self::inner) or [`left`](Self::left) adds
/// the stage.
#[must_use = "call `inner` or `left` to add the stage"]
pub struct LookupJoin<T, K, V> {
    flow: Flow<T>,
    table: Flow<(K, V)>,
    key_of: Getter<T, K>,
    live: bool,
}

impl<T: Send + 'static> Flow<T> {
    /// Pairs each item with the value that `table` has for its key. A row replaces an earlier one
    /// with the same key, and the whole table is kept in memory.
    ///
    /// Emits in the order of the items. Backpressures them until the table has ended, unless it is
    /// [`live`](LookupJoin::live), and when its output is full. Finishes when the items end.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let states = p.iter([("ATL", "GA"), ("SFO", "CA")]);
    /// let flights = p.iter(["SFO", "LHR"]).lookup_join(states, |origin| *origin).left();
    /// let flights = flights.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(flights.get()?, [("SFO", Some("CA")), ("LHR", None)]);
    /// # Ok(()) }
    /// ```
    pub fn lookup_join<K, V>(
        self,
        table: Flow<(K, V)>,
        key: impl FnMut(&T) -> K + Send + 'static,
    ) -> LookupJoin<T, K, V> {
        LookupJoin { flow: self, table, key_of: Box::new(key), live: false }
    }
}

impl<T: Send + 'static, K: Hash + Eq + Send + 'static, V: Clone + Send + 'static>
    LookupJoin<T, K, V>
{
    /// Does not wait for the table to end: an item sees the rows that have come so far, and rows
    /// that wait go first. While the table is open, watermarks pass only as far as its own.
    pub fn live(mut self) -> Self {
        self.live = true;
        self
    }

    /// Adds the stage. An item with no row is dropped and counted.
    pub fn inner(self) -> Flow<(T, V)> {
        self.add(|row| row)
    }

    /// Adds the stage. An item with no row is paired with `None`.
    pub fn left(self) -> Flow<(T, Option<V>)> {
        self.add(Some)
    }

    fn add<U: Send + 'static>(self, partner: fn(Option<V>) -> Option<U>) -> Flow<(T, U)> {
        let Self { key_of, live, .. } = self;
        let (input, table, out, cx, rows) = Default::default();
        let stage = Lookup { input, table, out, cx, key_of, partner, live, rows };
        let ports = self.flow.pipeline().add_unnamed("lookup_join", stage);
        ports.out.__stage().change(|node| {
            const WHY: &str = "they come on its table, which it does not save, so a later run \
                               would lack the rows that have been acknowledged";
            node.checkpointing.input_rule =
                Some(|carrying| matches!(carrying, [_, true]).then_some(WHY));
        });
        self.flow.to(ports.input);
        self.table.to(ports.table);
        ports.out
    }
}

impl<T, K, V> fmt::Debug for LookupJoin<T, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LookupJoin").field("live", &self.live).finish_non_exhaustive()
    }
}
