//! A stage's timers, which take turns.

use std::task::Waker;

use super::event::Event;
use crate::engine::stage::{Dispatch, Layout, Part, Role, Slot};

pub(super) struct Timers {
    fields: Vec<usize>,
    /// The last event was a tick.
    pub went_last: bool,
}

impl Timers {
    pub fn of(layout: &Layout) -> Self {
        let fields = layout.slots(|role| role == Role::Timer).map(|slot| slot.field).collect();
        Self { fields, went_last: false }
    }

    pub fn poll(&mut self, stage: &mut dyn Dispatch, waker: &Waker) -> Option<Event> {
        for turn in 0..self.fields.len() {
            let field = self.fields[turn];
            if let Part::Timer(timer) = stage.part(Slot { field, member: 0 })
                && timer.poll_tick(waker).is_ready()
            {
                self.fields.rotate_left(turn + 1);
                return Some(Event::Timer(field));
            }
        }
        None
    }
}
