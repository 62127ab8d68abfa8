//! A stage's outputs as a whole: their room, and sending on all of them.

use std::sync::Arc;
use std::task::Waker;

use super::Driver;
use super::wiring::OutputLink;
use crate::engine::channel::Envelope;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::stage::Role;

/// How much the outputs can take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    Items(usize),
    SignalsOnly,
    Nothing,
}

impl Driver {
    #[inline]
    pub(super) fn room(&self, waker: Option<&Waker>) -> Room {
        if let [only] = &self.wiring.outputs[..]
            && let room @ 1.. = only.pipe.credit().room()
        {
            return Room::Items(room);
        }
        self.room_of_all(waker)
    }

    fn room_of_all(&self, waker: Option<&Waker>) -> Room {
        let mut least = usize::MAX;
        for field in self.wiring.outputs.chunk_by(|a, b| a.slot.field == b.slot.field) {
            let credits = || field.iter().map(|link| link.pipe.credit());
            let any = matches!(
                self.layout.fields[field[0].slot.field].role,
                Role::Output { any: true, .. }
            );
            let mut most = None;
            for credit in credits().filter(|credit| !(any && credit.is_closed())) {
                let mut room = credit.room();
                // One full pipe is enough to wait for, unless another also stops the signals.
                if let (0, Some(waker)) = (room, waker)
                    && (least > 0 || credit.is_full_of_signals())
                {
                    credit.writer.arm(waker);
                    room = credit.room();
                }
                if room == 0 && credit.is_full_of_signals() {
                    return Room::Nothing;
                }
                if any { most = most.max(Some(room)) } else { least = least.min(room) }
            }
            least = least.min(most.unwrap_or(usize::MAX));
        }
        if least == 0 { Room::SignalsOnly } else { Room::Items(least) }
    }

    /// What a feed has read ahead is not weighed, so above a byte budget it reads one at a time.
    #[inline]
    pub(super) fn read_ahead(&self) -> usize {
        let mut links = self.wiring.outputs.iter();
        let is_weighed =
            self.suppliers.has_feeds() && links.any(|link| link.pipe.credit().byte_budget() != 0);
        if is_weighed { 1 } else { usize::MAX }
    }

    #[inline]
    pub(super) fn check_overflow(&self) -> Result<(), Error> {
        let overflowed = self.wiring.outputs.iter().find(|e| e.pipe.credit().has_overflowed());
        overflowed.map_or(Ok(()), |link| Err(self.describe_overflow(link)))
    }

    #[cold]
    fn describe_overflow(&self, link: &OutputLink) -> Error {
        let state = self.run.state.lock();
        let (stage, pipe) = (&self.cell.name, state.pipe_name(self.id, &link.pipe));
        if !link.closes_loop {
            return Error::overflowed(stage, &pipe);
        }
        let cycle = state.node(self.id).and_then(|node| node.cycle.as_deref()).unwrap_or_default();
        let names: Vec<_> = cycle.iter().filter_map(|&id| Some(&*state.node(id)?.name)).collect();
        let members = format!("`{}`", names.join("`, `"));
        let message = format!(
            "`{pipe}`, which closes the loop through {members}, grew past the loop limit of {} \
             items. Let fewer items go round again, or raise `loop_limit`",
            self.run.settings.loop_limit
        );
        Error::new(ErrorKind::LoopLimit, message).at(stage)
    }

    pub(super) fn forward(&mut self, envelope: &Arc<Envelope>) {
        let last = self.outgoing.forwarded.entry(envelope.origin).or_default();
        *last = envelope.number.max(*last);
        for link in &self.wiring.outputs {
            if let Some(output) = self.stage.output(link.slot) {
                output.signal(envelope);
            }
        }
    }

    pub(super) fn flush(&mut self) {
        for link in &self.wiring.outputs {
            // Even if the handler has put another output in its place.
            if link.pipe.credit().is_staging() {
                link.pipe.end_staging();
            }
            if let Some(output) = self.stage.output(link.slot) {
                output.flush();
            }
        }
    }
}
