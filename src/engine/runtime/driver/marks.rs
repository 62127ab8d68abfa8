//! Acting on what the alignment releases.

use std::collections::BTreeSet;

use super::Driver;
use super::event::Event;
use crate::engine::channel::{Envelope, Origin, Silence};
use crate::engine::error::Error;
use crate::engine::runtime::alignment::{Access, Origins, Release};
use crate::engine::runtime::plan::reach;
use crate::engine::stage::{Call, StageContext};
use crate::sync::Ordering;

impl Driver {
    #[inline]
    pub(super) fn due_mark(&mut self) -> Option<Event> {
        let released = if self.alignment.is_settled() { None } else { self.release() };
        let injected = || self.wiring.is_source.then(|| self.cell.next_injected(false))?;
        released.or_else(|| injected().map(Event::Signal))
    }

    #[inline(never)]
    fn release(&mut self) -> Option<Event> {
        // The mail may add a lane that a signal must wait for.
        if self.control.mail.has_mail() {
            return Some(Event::Mail);
        }
        for (index, lane) in self.wiring.pushed.iter().enumerate() {
            let input = self.stage.input(lane.slot);
            self.alignment.set_paused(index, input.is_some_and(|input| input.is_paused()));
        }
        let released = self.alignment.release(|origin, numbers| {
            let found = self.run.state.lock().find_signal(origin, numbers);
            found.map(|envelope| (envelope.number, envelope))
        });
        self.hold_lanes();
        released.map(|released| match released {
            Release::Signal(envelope) => Event::Signal(envelope),
            Release::Notice(origin, number) => Event::Signal(Envelope::bypassed(origin, number)),
            Release::Silence { all, new } => Event::Silence { all, new },
            Release::Watermark(time) => Event::Watermark(time),
        })
    }

    /// A lane that is held may grow, or it would hold up the fork that feeds the others.
    fn hold_lanes(&mut self) {
        for (index, lane) in self.wiring.pushed.iter_mut().enumerate() {
            let access = self.alignment.access(index);
            if std::mem::replace(&mut lane.access, access) != access {
                let bound = if access == Access::All { 0 } else { self.run.settings.loop_limit };
                lane.queue.stretch_to(bound);
            }
        }
    }

    /// Handles the farewells of the `new` origins, and tells the consumers of `all`.
    pub(super) async fn fall_silent(
        &mut self,
        all: Origins,
        new: Vec<Origin>,
    ) -> Result<(), Error> {
        // What it holds came before the signals that are no longer waited for.
        let mut handled = if new.is_empty() { Ok(()) } else { self.send_what_it_holds().await };
        for origin in new {
            let Origin::Raised(stage) = origin else { continue };
            let log = self.run.state.lock().topology.raised_by(stage).cloned();
            let Some(signal) = log.as_ref().and_then(|log| log.farewell.get()) else { continue };
            if handled.is_ok() {
                handled = self.call(Call::Signal { signal: &**signal, periodic: false }).await;
            }
            if self.context().is_some_and(StageContext::take_absorbed) {
                self.outgoing.absorbed.insert(origin);
            }
        }
        // Also after a failure, which a restart may cure.
        self.send_silence(all, false);
        handled
    }

    fn send_silence(&mut self, mut origins: Origins, is_last: bool) {
        origins.retain(|origin| !self.outgoing.absorbed.contains(origin));
        let envelope = Envelope::of_silence(Silence { origins, is_last });
        self.forward(&envelope);
        self.outgoing.silence = Some(envelope);
    }

    /// After its last item: names the origins above it that have more signals than got past it.
    pub(super) fn send_parting(&mut self) {
        if self.cell.retiring.load(Ordering::Relaxed) {
            return self.leave_alignment();
        }
        let mut origins = self.alignment.silence_now();
        origins.remove(&Origin::Injected);
        if self.wiring.pushed.iter().any(|lane| !lane.ended) && !self.cell.outputs_are_closed() {
            let topology = &self.run.state.lock().topology;
            let senders = |id| topology.nodes.get(&id).into_iter().flat_map(|it| it.predecessors());
            let above = reach(self.id, &mut BTreeSet::new(), senders).into_iter().skip(1);
            origins.extend(above.chain(topology.removed.keys().copied()).map(Origin::Raised));
        }
        if !origins.is_empty() {
            self.send_silence(origins, true);
        }
    }

    /// For the stages that read on in its lanes.
    pub(super) fn leave_alignment(&self) {
        if self.cell.retiring.load(Ordering::Relaxed) {
            self.control.alignment.lock().get_or_insert_with(|| self.alignment.clone());
        }
    }
}
