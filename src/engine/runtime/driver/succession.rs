//! Starting after the stages that an edit has removed, and taking over their state.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Driver;
use crate::engine::error::Error;
use crate::engine::runtime::control::Control;
use crate::engine::runtime::handover::{Handover, LoanedStage, StateTransfer};
use crate::engine::seam;
use crate::engine::stage::{Activity, Call, Hook, StageCell};

/// What a stage that an edit has added waits for before it starts.
#[derive(Default)]
pub(in crate::engine::runtime) struct Succession {
    pub predecessors: Vec<Arc<Control>>,
    /// Each lane that it takes over, with the stage that had it and its number there.
    pub lanes: Vec<(usize, Arc<Control>, usize)>,
    /// Those among them whose state it takes over.
    pub givers: Vec<Arc<Control>>,
    pub handover: Option<(oneshot::Receiver<Handover>, StateTransfer)>,
}

impl Driver {
    pub(super) fn has_successor(&self) -> bool {
        self.control.successor.lock().is_some()
    }

    pub(super) async fn succeed(
        &mut self,
        Succession { predecessors, givers, lanes, handover }: Succession,
    ) -> Result<(), Error> {
        if let Some((handover, transfer)) = handover
            && let Ok(Handover { mut stage, back }) = handover.await
        {
            seam::hand_over();
            self.lifecycle.inherited = true;
            transfer(&mut **stage, &mut *self.stage);
            // The closure may have moved ports along with the state.
            self.attach_ports();
            drop(back.send(stage));
        }
        for predecessor in predecessors {
            self.wait_for(&predecessor).await;
        }
        seam::hand_over();
        self.take_over_from(&givers);
        for (lane, predecessor, its_lane) in &lanes {
            if let Some(theirs) = &*predecessor.alignment.lock() {
                self.alignment.inherit(*lane, theirs, *its_lane);
            }
        }
        if !self.alignment.is_settled() {
            self.forget_removed_origins();
        }
        Ok(())
    }
}

pub(super) async fn lend_and_close(
    stage: LoanedStage,
    successor: oneshot::Sender<Handover>,
    cell: &StageCell,
) -> Result<(), Error> {
    let (back, returned) = oneshot::channel();
    let stage = match successor.send(Handover { stage, back }) {
        Ok(()) => returned.await.ok(),
        Err(handover) => Some(handover.stage),
    };
    let Some(mut stage) = stage else { return Ok(()) };
    seam::hand_over();
    cell.set_activity(Activity::Handling);
    let closed = stage.run(Call::Hook(Hook::Close)).await;
    closed.map_err(|error| Error::failed(&cell.name, error.into_inner()))
}
