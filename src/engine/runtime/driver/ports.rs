//! Connecting a stage's port fields to its pipes, and letting go of them.

use std::sync::Arc;
use std::task::Waker;

use super::Driver;
use crate::engine::runtime::alignment::{Alignment, Rules};

impl Driver {
    /// Returns false if a port is missing.
    pub(super) fn attach_ports(&mut self) -> bool {
        self.stage.attach_cell(&self.cell);
        let mut complete = self.attach_outputs();
        for (slot, queue) in self.wiring.inputs() {
            complete &= self.stage.input(slot).map(|input| input.attach(queue)).is_some();
        }
        complete
    }

    /// Also gives the groups the sizes that edits have set. Returns false if a port is missing.
    pub(super) fn attach_outputs(&mut self) -> bool {
        for &(field, size) in &self.wiring.group_sizes {
            self.stage.resize_group(field, size);
        }
        let mut complete = true;
        let waker = Waker::from(Arc::clone(&self.cell.waker));
        for link in &self.wiring.outputs {
            link.pipe.credit().hangup.arm(&waker);
            let output = self.stage.output(link.slot);
            complete &= output.map(|output| output.attach(&link.pipe, &self.cell)).is_some();
        }
        complete
    }

    pub(super) fn close_pushed_inputs(&mut self) {
        for lane in &self.wiring.pushed {
            self.stage.input(lane.slot).into_iter().for_each(|input| input.close());
            lane.queue.close();
        }
    }

    /// Closes the inputs. After a failure the run is already aborted.
    pub(super) fn let_go(&mut self) {
        self.control.mail.close();
        self.close_pushed_inputs();
        for (slot, queue) in &self.wiring.pulled {
            self.stage.input(*slot).into_iter().for_each(|input| input.close());
            queue.close();
        }
        self.wiring.membership = None;
        self.leave_alignment();
        self.alignment = Alignment::new(Rules::default(), Vec::new());
        while self.cell.next_injected(true).is_some() {}
    }
}
