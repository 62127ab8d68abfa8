//! Carrying out an edit's orders, between two handlers.

use std::sync::Arc;

use super::wiring::{Exit, Lane};
use super::{Driver, Wiring};
use crate::channel::Envelope;
use crate::error::Error;
use crate::runtime::control::Order;
use crate::stage::Call;
use crate::sync::Ordering;

impl Driver {
    pub(super) async fn read_mail(&mut self) -> Result<(), Error> {
        let Some(mail) = self.control.mail.take() else { return Ok(()) };
        match mail.order {
            Order::Rewire(wiring) => self.rewire(*wiring),
            Order::Pause(paused) => {
                self.control.paused.store(paused, Ordering::Relaxed);
                tracing::debug!(paused, "stage paused or resumed");
            }
            Order::Message(signal) => {
                self.call(Call::Signal { signal: &*signal, periodic: true }).await?;
            }
            Order::Bequeath => self.end_emptied_lanes(),
        }
        Ok(())
    }

    /// A paused input would never show its end, and what could resume it has gone to the heir.
    fn end_emptied_lanes(&mut self) {
        for lane in self.wiring.pushed.iter_mut().filter(|lane| lane.socket.pipes().is_empty()) {
            (lane.ended, self.watermarks.cut_off) = (true, true);
        }
    }

    fn rewire(&mut self, new: Wiring) {
        let Wiring { pushed, pulled, outputs, group_sizes, .. } = new;
        self.wiring.group_sizes = group_sizes;
        let old_inputs: Vec<_> = self.wiring.inputs().map(|(_, s)| Arc::clone(s)).collect();
        self.change_outputs(outputs);
        self.wiring.pulled = pulled;
        let mut old_lanes = std::mem::replace(&mut self.wiring.pushed, pushed).into_iter();
        // Lanes are only ever added at the end, or renewed in their place.
        for (lane, old) in self.wiring.pushed.iter_mut().zip(&mut old_lanes) {
            if Arc::ptr_eq(&lane.socket, &old.socket) {
                *lane = Lane { origins: lane.origins.take(), ..old };
            }
        }
        for (slot, socket) in self.wiring.inputs() {
            let Some(input) = self.stage.input(slot) else { continue };
            if old_inputs.iter().any(|old| Arc::ptr_eq(old, socket)) {
                input.follow();
            } else {
                input.attach(socket);
            }
        }
        (self.notices_due, self.duties.stale) = (true, true);
        tracing::debug!("stage rewired");
    }

    fn change_outputs(&mut self, exits: Vec<Exit>) {
        let old_exits = std::mem::replace(&mut self.wiring.outputs, exits);
        self.attach_outputs();
        let is_among = |exit: &Exit, exits: &[Exit]| {
            exits.iter().any(|other| Arc::ptr_eq(&other.pipe, &exit.pipe))
        };
        let exits = &self.wiring.outputs;
        let mut outlets = self.cell.outputs.lock();
        outlets.pipes = exits.iter().map(|exit| (exit.pipe.clone(), exit.connected)).collect();
        let gone: Vec<_> = old_exits.iter().filter(|exit| !is_among(exit, exits)).collect();
        for credit in gone.iter().map(|exit| exit.pipe.credit()) {
            credit.orphan();
            outlets.offered_earlier += credit.items_offered();
            outlets.lost_earlier += credit.items_lost();
        }
        drop(outlets);
        gone.iter().for_each(|exit| exit.pipe.end());
        for exit in exits.iter().filter(|exit| !is_among(exit, &old_exits)) {
            let Some(output) = self.stage.output(exit.slot) else { continue };
            let state = self.run.state.lock();
            let passed = self.forwarded.iter().map(|(&origin, &number)| (origin, number));
            let passed: Vec<_> = passed
                .filter(|&(origin, number)| number > 0 && state.topology.has(origin))
                .collect();
            drop(state);
            for (origin, number) in passed {
                output.signal(&Envelope::bypassed(origin, number));
            }
            self.watermarks.released.inspect(|&time| output.watermark(time));
        }
    }
}
