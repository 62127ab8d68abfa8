//! The plain model: a sequential reading of the shapes, which says what the sink must get.
//!
//! Each part stamps an item's hash with its tag, so the hash tells all that the item has passed. The
//! model looks at the record only where the schedule has a choice: which branch had room, and on
//! which side of an edit an item came.

use std::collections::BTreeMap;

use crate::director::Slot;
use crate::ledger::Record;
use crate::shapes::{Branch, Fork, Kind, Routing, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    pub source: u64,
    /// Its position in its source.
    pub number: u64,
    pub hash: u64,
}

pub fn stamp(hash: u64, tag: u64) -> u64 {
    let mixed = (hash.rotate_left(23) ^ tag).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 29)
}

impl Value {
    pub fn stamped(self, tag: u64) -> Self {
        Self { hash: stamp(self.hash, tag), ..self }
    }

    pub fn key(self) -> u64 {
        self.number % 7
    }

    /// How often it goes back round a loop that it enters.
    pub fn laps(self) -> u8 {
        (self.hash % 3) as u8
    }

    pub fn is_filtered(self) -> bool {
        self.hash % 12 == 1
    }

    pub fn is_skipped(self) -> bool {
        self.hash % 12 == 2
    }
}

/// Among which of its source's items an item has kept its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    Lost,
    WithinKey,
    Kept,
}

type Items = Vec<(Value, Order)>;

fn at_most(order: Order, items: Items) -> Items {
    items.into_iter().map(|(value, kept)| (value, kept.min(order))).collect()
}

#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub record: &'a Record,
    /// No item was lost, so the sink must have all that the model gives.
    pub is_exact: bool,
    /// A fork that deals in turn gets all the items of its part, and none of its outputs closes.
    pub knows_turns: bool,
}

impl Model<'_> {
    /// Compares the sink's items with the model's. Returns the order that all of them had to keep.
    pub fn check(self, trunk: &[Slot], judges_order: bool) -> Order {
        let twice = &self.record.entered_twice;
        assert!(twice.is_empty(), "an item passes a part twice: {twice:?}");
        let sent = self.record.sent.iter().map(|&value| (value, Order::Kept)).collect();
        let results = trunk.iter().fold(sent, |items, slot| self.slot(slot, items));
        let results = at_most(if judges_order { Order::Kept } else { Order::Lost }, results);
        let weakest = results.iter().map(|(_, order)| *order).min().unwrap_or(Order::Lost);
        let (mut owed, mut last) = (BTreeMap::from_iter(results), BTreeMap::new());
        for value in &self.record.delivered {
            let Some(order) = owed.remove(value) else {
                panic!("the sink gets what the model does not give: {value:?}");
            };
            for (needs, key) in [(Order::WithinKey, Some(value.key())), (Order::Kept, None)] {
                if order >= needs {
                    let earlier = last.insert((value.source, key), value.number);
                    assert!(earlier < Some(value.number), "out of order: {value:?}, {earlier:?}");
                }
            }
        }
        assert!(!self.is_exact || owed.is_empty(), "the sink lacks items: {owed:?}");
        weakest
    }

    fn entered(self, shape: &Shape, value: Value) -> bool {
        self.record.entered.contains(&(shape.tag, value.hash))
    }

    fn slot(self, slot: &Slot, items: Items) -> Items {
        match &slot.shapes[..] {
            [shape] if slot.stays => self.shape(shape, items),
            shapes => {
                let (mut results, past) = self.choice(shapes.iter(), items);
                if slot.stays {
                    self.lose(&past);
                } else {
                    results.extend(past);
                }
                results
            }
        }
    }

    /// Passes each item through the one of `shapes` that it entered. Also returns those that entered none.
    fn choice<'s>(
        self,
        shapes: impl Iterator<Item = &'s Shape> + Clone,
        items: Items,
    ) -> (Items, Items) {
        let ways = |value| shapes.clone().filter(|shape| self.entered(shape, value)).count();
        assert!(items.iter().all(|&(value, _)| ways(value) < 2), "an item goes two ways");
        let past = items.iter().copied().filter(|&(value, _)| ways(value) == 0).collect();
        (shapes.flat_map(|shape| self.share(shape, &items)).collect(), past)
    }

    /// The results of those items that entered `shape`.
    fn share(self, shape: &Shape, items: &Items) -> Items {
        self.shape(shape, items.iter().copied().filter(|it| self.entered(shape, it.0)).collect())
    }

    fn lose(self, items: &Items) {
        assert!(!self.is_exact || items.is_empty(), "items go none of their ways: {items:?}");
    }

    fn shape(self, shape: &Shape, items: Items) -> Items {
        let mut items: Items =
            items.into_iter().map(|(value, order)| (value.stamped(shape.tag), order)).collect();
        let shared = Self { knows_turns: false, ..self };
        match &shape.kind {
            Kind::Worker { conduct, .. } => {
                items.retain(|(value, _)| !(conduct.filters && value.is_filtered()));
                items.retain(|(value, _)| !(conduct.skips && value.is_skipped()));
                items
            }
            Kind::Calls { ordered: false, .. } => at_most(Order::Lost, items),
            Kind::Calls { .. } | Kind::Batch(_) | Kind::Take(_) | Kind::Pipe(..) => items,
            Kind::Chain(parts) => parts.iter().fold(items, |items, part| self.shape(part, items)),
            Kind::Diamond { fork, branches, .. } => self.diamond(*fork, branches, items),
            Kind::Loop(body) => {
                let go_round = |item: (Value, Order)| {
                    (0..=item.0.laps()).fold(vec![item], |items, _| shared.shape(body, items))
                };
                at_most(Order::Lost, items.into_iter().flat_map(go_round).collect())
            }
            Kind::Zip { even: true, sides, .. } => self.shape(&sides[0], items),
            Kind::Zip { sides, .. } => self.share(&sides[0], &items),
            Kind::Replicated { routing, copy, .. } => {
                let order = match routing {
                    Routing::Unordered => Order::Lost,
                    Routing::ByKey => Order::WithinKey,
                    // The bounds of a turn are raised signals, which items may pass at a merge.
                    Routing::Ordered if copy.has(Kind::merges) => Order::Lost,
                    Routing::Ordered => Order::Kept,
                };
                at_most(order, shared.shape(copy, items))
            }
        }
    }

    fn diamond(self, fork: Fork, branches: &[Branch], mut items: Items) -> Items {
        let all_stay = branches.iter().all(|branch| branch.stays);
        let is_one_line =
            items.iter().all(|it| it.1 == Order::Kept && it.0.source == items[0].0.source);
        let results = match fork {
            Fork::Broadcast => {
                let pass = |Branch { shape, stays, .. }: &Branch| match stays {
                    true => self.shape(shape, items.clone()),
                    false => self.share(shape, &items),
                };
                branches.iter().flat_map(pass).collect()
            }
            Fork::RoundRobin if self.knows_turns && all_stay && is_one_line => {
                items.sort();
                let turns = |at| items.iter().copied().skip(at).step_by(branches.len()).collect();
                let branches = branches.iter().enumerate();
                branches.flat_map(|(at, branch)| self.shape(&branch.shape, turns(at))).collect()
            }
            _ => {
                let (results, past) = self.choice(branches.iter().map(|it| &it.shape), items);
                self.lose(&past);
                results
            }
        };
        let keeps_keys = matches!(fork, Fork::ByKey) && all_stay;
        at_most(if keeps_keys { Order::WithinKey } else { Order::Lost }, results)
    }
}
