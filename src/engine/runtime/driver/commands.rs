//! Carrying out an edit's commands, between two handlers.

use std::mem::replace;
use std::sync::Arc;

use super::slot::StageSlot;
use super::wiring::OutputLink;
use super::{Driver, Wiring};
use crate::engine::channel::{Envelope, InputQueue};
use crate::engine::error::Error;
use crate::engine::runtime::control::{Command, Mail};
use crate::engine::stage::{Call, Slot};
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

    /// For a stage that has not started, and so must leave its other mail for later.
    pub(super) fn read_wirings(&mut self) {
        let is_wiring = |mail: &Mail| matches!(mail.command, Command::Rewire(_));
        while let Some(mail) = self.control.mail.take_first(is_wiring) {
            if let Command::Rewire(wiring) = mail.command {
                self.rewire(*wiring);
            }
        }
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
        self.change_outputs(outputs);
        let (old_lanes, mut renewed) = (replace(&mut self.wiring.pushed, pushed), Vec::new());
        let mut old_lanes = old_lanes.into_iter();
        for (index, lane) in self.wiring.pushed.iter_mut().enumerate() {
            let kept = old_lanes.next().filter(|old| Arc::ptr_eq(&lane.queue, &old.queue));
            follow(&mut self.stage, lane.slot, &lane.queue, kept.is_some());
            match kept {
                Some(old) => *lane = old,
                None => renewed.push(index),
            }
        }
        self.alignment.rewire(aligned, routes, &renewed);
        let mut old_queues = replace(&mut self.wiring.pulled, pulled).into_iter();
        for (slot, queue) in &self.wiring.pulled {
            let is_kept = old_queues.next().is_some_and(|(_, old)| Arc::ptr_eq(queue, &old));
            follow(&mut self.stage, *slot, queue, is_kept);
        }
        self.checkpoint_status.stale = true;
        tracing::debug!("stage rewired");
    }

    fn change_outputs(&mut self, links: Vec<OutputLink>) {
        let old_links = replace(&mut self.wiring.outputs, links);
        self.attach_outputs();
        let links = &self.wiring.outputs;
        let (gone, added) = difference(&old_links, links);
        let mut outlets = self.cell.outputs.lock();
        outlets.pipes = links.iter().map(|link| (link.pipe.clone(), link.connected)).collect();
        for credit in gone.iter().map(|link| link.pipe.credit()) {
            credit.orphan();
            outlets.offered_earlier += credit.items_offered();
            outlets.lost_earlier += credit.items_lost();
        }
        drop(outlets);
        gone.iter().for_each(|link| link.pipe.end());
        for link in added {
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

/// Has an input let go of a pipe that it has lost, or read a new queue.
fn follow(stage: &mut StageSlot, slot: Slot, queue: &Arc<InputQueue>, is_kept: bool) {
    match stage.input(slot) {
        Some(input) if is_kept => input.follow(),
        Some(input) => input.attach(queue),
        None => {}
    }
}

/// The links that only `old` has, and those that only `new` has.
fn difference<'a>(
    old: &'a [OutputLink],
    new: &'a [OutputLink],
) -> (Vec<&'a OutputLink>, Vec<&'a OutputLink>) {
    let (mut old, mut gone, mut added) = (old.iter().peekable(), Vec::new(), Vec::new());
    for link in new {
        gone.extend(std::iter::from_fn(|| old.next_if(|it| it.place() < link.place())));
        if old.next_if(|it| Arc::ptr_eq(&it.pipe, &link.pipe)).is_none() {
            added.push(link);
        }
    }
    gone.extend(old);
    (gone, added)
}
