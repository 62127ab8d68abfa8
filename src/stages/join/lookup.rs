//! Looking items up in a table that another flow fills.

use std::convert::Infallible;
use std::fmt;
use std::hash::Hash;

use crate::extend::{HashMap, Packed, Saving, Slice};
use crate::prelude::*;
use crate::stages::window::Getter;
use crate::stages::{DEFAULT_LIMIT, keep_to_limit};
use crate::{Checkpoint, SavedState};

/// The rows of a lookup, and what an item makes of them.
pub(crate) trait LookupTable<T, R>: Send + 'static {
    type Joined: Send + 'static;
    /// What the port `errors` carries.
    type Rejected: Send + 'static;

    fn add(
        &mut self,
        row: R,
        errors: &mut Output<Self::Rejected>,
        cx: &StageContext,
    ) -> StageResult;

    /// No more rows will come.
    fn complete(&mut self) {}

    fn look_up(
        &mut self,
        item: T,
        ports: (&mut Output<Self::Joined>, &mut Output<Self::Rejected>),
        cx: &StageContext,
    ) -> StageResult;

    /// Gives the items, if it cannot look them up as they are.
    fn look_up_packed(
        &mut self,
        packed: Box<dyn Packed<T>>,
        _out: &mut Output<Self::Joined>,
        _cx: &StageContext,
    ) -> Vec<T> {
        packed.unpack()
    }

    /// How many rows it has, and may have.
    fn size(&self) -> (usize, usize);

    /// These three serve the stage's hooks, if it is given a [`Saving`].
    fn save(&mut self, _: &mut Checkpoint) -> StageResult {
        Ok(())
    }

    fn restore(&mut self, _: &SavedState) -> StageResult {
        Ok(())
    }

    fn reset(&mut self) {}
}

#[derive(Stage)]
#[stage(on_start = start, on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Lookup<
    T,
    R,
    U: Send + 'static,
    E: Send + 'static,
    X: LookupTable<T, R, Joined = U, Rejected = E>,
> {
    #[input(on_item, on_chunk = on_chunk, on_end = finish)]
    input: Input<T>,
    #[input(on_row, on_end = on_table_read, priority, untimed)]
    table: Input<R>,
    #[output(essential)]
    out: Output<U>,
    #[output(optional)]
    errors: Output<E>,
    #[context]
    cx: StageContext,
    live: bool,
    /// The source that a stop has kept from completing the table.
    cut_short: Option<String>,
    rows: X,
}

impl<T, R, U: Send + 'static, E: Send + 'static, X: LookupTable<T, R, Joined = U, Rejected = E>>
    Lookup<T, R, U, E, X>
{
    fn start(&mut self) -> StageResult {
        if !self.live {
            self.input.pause();
        }
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.rows.save(checkpoint)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.rows.restore(saved)
    }

    /// A table that is not saved does not come again.
    fn reset(&mut self) -> StageResult {
        if self.cx.is_saved() {
            self.rows.reset();
        }
        Ok(())
    }

    fn on_row(&mut self, row: R) -> StageResult {
        self.rows.add(row, &mut self.errors, &self.cx)?;
        let (rows, limit) = self.rows.size();
        keep_to_limit(rows, limit, "rows")
    }

    fn on_table_read(&mut self) -> StageResult {
        self.cut_short = self.cx.tables_cut_short().pop().filter(|_| !self.live);
        if !self.live && self.cut_short.is_none() {
            self.rows.complete();
        }
        self.input.resume();
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if let Some(source) = &self.cut_short {
            let why = format!("`{source}` was stopped before the whole table had been read");
            return Err(StageError::fatal(why));
        }
        self.rows.look_up(item, (&mut self.out, &mut self.errors), &self.cx)
    }

    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        slice.take_packed(&mut self.input, |it| {
            self.rows.look_up_packed(it, &mut self.out, &self.cx)
        })
    }

    fn finish(&mut self) -> StageResult {
        self.cx.finish();
        Ok(())
    }
}

/// The table of a [`LookupJoin`].
struct Pairs<T, K, V, U> {
    key_of: Getter<T, K>,
    /// What goes with an item, given its row. `None` drops the item.
    partner: fn(Option<V>) -> Option<U>,
    /// If it gives every match.
    copy: Option<fn(&T) -> T>,
    live: bool,
    has_warned: bool,
    limit: usize,
    /// How many rows are not the last of their key.
    repeats: usize,
    /// The earlier rows of each key, which most lack, and the last.
    rows: HashMap<K, (Vec<V>, V)>,
}

impl<T, K, V, U> LookupTable<T, (K, V)> for Pairs<T, K, V, U>
where
    T: Send + 'static,
    K: Hash + Eq + Send + 'static,
    V: Clone + Send + 'static,
    U: Send + 'static,
{
    type Joined = (T, U);
    type Rejected = Infallible;

    fn add(
        &mut self,
        (key, value): (K, V),
        _: &mut Output<Infallible>,
        cx: &StageContext,
    ) -> StageResult {
        let Some((earlier, last)) = self.rows.get_mut(&key) else {
            self.rows.insert(key, (Vec::new(), value));
            return Ok(());
        };
        let replaced = std::mem::replace(last, value);
        if self.copy.is_some() {
            earlier.push(replaced);
            self.repeats += 1;
        } else if !self.live {
            cx.count_dropped(1);
            if !std::mem::replace(&mut self.has_warned, true) {
                let name = cx.name();
                tracing::warn!(
                    "`{name}` uses only the last row of a repeated key. See `every_match`"
                );
            }
        }
        Ok(())
    }

    fn size(&self) -> (usize, usize) {
        (self.rows.len() + self.repeats, self.limit)
    }

    fn look_up(
        &mut self,
        item: T,
        (out, _): (&mut Output<(T, U)>, &mut Output<Infallible>),
        cx: &StageContext,
    ) -> StageResult {
        let rows = self.rows.get(&(self.key_of)(&item));
        let mut emit = |item, row: Option<&V>| match (self.partner)(row.cloned()) {
            Some(partner) => out.emit((item, partner)),
            None => cx.count_dropped(1),
        };
        if let Some(((earlier, _), copy)) = rows.zip(self.copy) {
            earlier.iter().for_each(|row| emit(copy(&item), Some(row)));
        }
        emit(item, rows.map(|(_, last)| last));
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
    copy: Option<fn(&T) -> T>,
    live: bool,
    limit: usize,
}

impl<T: Send + 'static> Flow<T> {
    /// Pairs each item with the value that `table` has for its key. The whole table is kept in
    /// memory. Without [`every_match`](LookupJoin::every_match), a row replaces an earlier one with
    /// the same key, which counts as dropped unless the table is `live`.
    ///
    /// Emits in the order of the items. Backpressures them until the table has ended, unless it is
    /// [`live`](LookupJoin::live), and when its output is full. Finishes when the items end. Fails
    /// if items wait for a table that a shutdown cuts short.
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
        LookupJoin {
            flow: self,
            table,
            key_of: Box::new(key),
            copy: None,
            live: false,
            limit: DEFAULT_LIMIT,
        }
    }

    /// Adds the stage of a lookup, which puts `table` into `rows`. It gives the results, and the errors.
    pub(crate) fn look_up<R: Send + 'static, X: LookupTable<T, R>>(
        self,
        table: Flow<R>,
        rows: X,
        live: bool,
    ) -> (Flow<X::Joined>, Flow<X::Rejected>) {
        let (input, table_input, out, errors, cx) = Default::default();
        let stage =
            Lookup { input, table: table_input, out, errors, cx, live, cut_short: None, rows };
        let ports = self.pipeline().add_unnamed("lookup_join", stage);
        const WHY: &str = "they come on its table, which it does not save, so a later run \
                               would lack the rows that have been acknowledged";
        ports
            .out
            .stage_ref()
            .refuse_checkpoints_if(|carrying| matches!(carrying, [_, true]).then_some(WHY));
        ports.out.stage_ref().set_saving(Saving::Nothing);
        self.to(ports.input);
        table.to(ports.table);
        (ports.out, ports.errors)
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

    /// Fails the run if the table has more rows than this. The default is 10,000,000.
    pub fn limit(mut self, rows: usize) -> Self {
        self.limit = rows;
        self
    }

    /// Keeps all the rows of a key, and pairs an item with each, in their order.
    pub fn every_match(mut self) -> Self
    where
        T: Clone,
    {
        self.copy = Some(T::clone);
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
        let Self { flow, table, key_of, copy, live, limit } = self;
        let pairs = Pairs {
            key_of,
            partner,
            copy,
            live,
            has_warned: false,
            limit,
            repeats: 0,
            rows: HashMap::default(),
        };
        flow.look_up(table, pairs, live).0
    }
}

impl<T, K, V> fmt::Debug for LookupJoin<T, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LookupJoin").field("live", &self.live).finish_non_exhaustive()
    }
}
