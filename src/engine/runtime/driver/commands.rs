//! Carrying out an edit's commands, between two handlers.

use std::sync::Arc;

use super::wiring::OutputLink;
use super::{Driver, Wiring};
use crate::engine::channel::Envelope;
use crate::engine::error::Error;
use crate::engine::runtime::control::Command;
use crate::engine::stage::Call;
use crate::sync::Ordering;

impl Driver {
    pub(super) async fn read_mail(&mut self) -> Result<(), Error> {
        let Some(mail) = self.control.mail.take() else { return Ok(()) };
        match mail.command {
            Command::Rewire(wiring) => self.rewire(*wiring),
            Command::Pause(paused) => {
                self.cell.paused.store(paused, Ordering::Relaxed);
                tracing::debug!(paused, "stage paused or resumed");
            }
            Command::Message(signal) => {
                self.call(Call::Signal { signal: &*signal, periodic: true }).await?;
            }
            Command::PassOn(lanes) => self.alignment.pass_on(&lanes),
            Command::HandOver => self.end_emptied_lanes(),
        }
        Ok(())
    }

    /// A paused input would never show its end, and what could resume it has gone to the successor.
    fn end_emptied_lanes(&mut self) {
        for index in 0..self.wiring.pushed.len() {
            if self.wiring.pushed[index].queue.pipes().is_empty() {
                self.end_lane(index);
            }
        }
    }

    fn rewire(&mut self, new: Wiring) {
        let Wiring { pushed, pulled, outputs, group_sizes, routes, aligned, .. } = new;
        self.wiring.group_sizes = group_sizes;
        let old_inputs: Vec<_> = self.wiring.inputs().map(|(_, s)| Arc::clone(s)).collect();
        self.change_outputs(outputs);
        self.wiring.pulled = pulled;
        let (old_lanes, mut renewed) =
            (std::mem::replace(&mut self.wiring.pushed, pushed), Vec::new());
        for (index, (lane, old)) in self.wiring.pushed.iter_mut().zip(old_lanes).enumerate() {
            if Arc::ptr_eq(&lane.queue, &old.queue) { *lane = old } else { renewed.push(index) }
        }
        self.alignment.rewire(aligned, routes, &renewed);
        for (slot, queue) in self.wiring.inputs() {
            let Some(input) = self.stage.input(slot) else { continue };
            if old_inputs.iter().any(|old| Arc::ptr_eq(old, queue)) {
                input.follow();
            } else {
                input.attach(queue);
            }
        }
        self.checkpoint_status.stale = true;
        tracing::debug!("stage rewired");
    }

    fn change_outputs(&mut self, links: Vec<OutputLink>) {
        let old_links = std::mem::replace(&mut self.wiring.outputs, links);
        self.attach_outputs();
        let is_among = |link: &OutputLink, links: &[OutputLink]| {
            links.iter().any(|other| Arc::ptr_eq(&other.pipe, &link.pipe))
        };
        let links = &self.wiring.outputs;
        let mut outlets = self.cell.outputs.lock();
        outlets.pipes = links.iter().map(|link| (link.pipe.clone(), link.connected)).collect();
        let gone: Vec<_> = old_links.iter().filter(|link| !is_among(link, links)).collect();
        for credit in gone.iter().map(|link| link.pipe.credit()) {
            credit.orphan();
            outlets.offered_earlier += credit.items_offered();
            outlets.lost_earlier += credit.items_lost();
        }
        drop(outlets);
        gone.iter().for_each(|link| link.pipe.end());
        for link in links.iter().filter(|link| !is_among(link, &old_links)) {
            let Some(output) = self.stage.output(link.slot) else { continue };
            let state = self.run.state.lock();
            let passed = self.outgoing.forwarded.iter().map(|(&origin, &number)| (origin, number));
            let passed: Vec<_> = passed
                .filter(|&(origin, number)| number > 0 && state.topology.has(origin))
                .collect();
            drop(state);
            for (origin, number) in passed {
                output.signal(&Envelope::bypassed(origin, number));
            }
            self.outgoing.silence.iter().for_each(|silence| output.signal(silence));
            self.outgoing.watermark.inspect(|&time| output.watermark(time));
        }
    }
}
