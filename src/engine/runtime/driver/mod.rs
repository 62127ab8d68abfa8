//! The loop of one stage, as a future. One poll of it handles at most one slice or event.
//!
//! [`Driver`] is made of parts that know nothing of it: `timers`, `suppliers`, `pending_marks`,
//! `batch_sizer`, `status` and the [`Alignment`]. The other files are the steps of its
//! loop. Begin with `life`, then `serve` and `select`.

mod barriers;
mod batch_sizer;
mod calls;
mod checkpoints;
mod commands;
mod event;
mod lanes;
mod life;
mod marks;
mod messages;
mod outputs;
mod pending_marks;
mod ports;
mod restart;
mod select;
mod serve;
mod slot;
mod state;
mod status;
mod succession;
mod suppliers;
mod tasks;
mod timers;
mod trace;
mod waiting;
mod wiring;

use std::mem::take;
use std::sync::Arc;

use batch_sizer::BatchSizer;
pub(super) use batch_sizer::SLICE;
use messages::Messages;
use pending_marks::PendingMarks;
use slot::StageSlot;
use status::{CheckpointStatus, Lifecycle, Outgoing};
pub(super) use succession::Succession;
use suppliers::Suppliers;
use timers::Timers;
pub(super) use wiring::Wiring;

use super::alignment::{Alignment, Rules};
use super::control::Control;
use super::run::Run;
use crate::engine::channel::Envelope;
use crate::engine::graph::{Lasting, StageId};
use crate::engine::stage::{Background, Dispatch, Layout, Role, Slot, StageCell};

pub(super) struct Driver {
    id: StageId,
    cell: Arc<StageCell>,
    control: Arc<Control>,
    run: Arc<Run>,

    stage: StageSlot,
    layout: Layout,
    context: Option<Slot>,
    wiring: Wiring,

    lifecycle: Lifecycle,
    timers: Timers,
    messages: Messages,
    background: Background,
    suppliers: Suppliers,
    batch_sizer: BatchSizer,
    alignment: Alignment<Arc<Envelope>>,
    outgoing: Outgoing,
    pending_marks: PendingMarks,
    checkpoint_status: CheckpointStatus,
}

impl Driver {
    pub fn new(
        id: StageId,
        stage: Box<dyn Dispatch>,
        Lasting { restarter, inbox }: Lasting,
        mut wiring: Wiring,
        control: &Arc<Control>,
        run: &Arc<Run>,
    ) -> Self {
        let layout = stage.layout();
        let context = layout.slots(|role| role == Role::Context).next();
        let (aligned, routes) = (take(&mut wiring.aligned), take(&mut wiring.routes));
        let rules = Rules { aligned, is_source: wiring.is_source, keeps_open: wiring.keeps_open };
        let alignment = Alignment::new(rules, routes);
        let messages = Messages::new(id, inbox, &layout, run);
        let mut driver = Self {
            id,
            cell: Arc::clone(&control.cell),
            control: Arc::clone(control),
            run: Arc::clone(run),
            stage: StageSlot::new(id, stage, control, run),
            context,
            wiring,
            lifecycle: Lifecycle::new(restarter),
            timers: Timers::of(&layout),
            messages,
            background: Background::new(&layout, &control.cell),
            suppliers: Suppliers::of(&layout),
            batch_sizer: BatchSizer::new(),
            alignment,
            outgoing: Outgoing::default(),
            pending_marks: PendingMarks::default(),
            checkpoint_status: CheckpointStatus::default(),
            layout,
        };
        driver.attach_ports();
        driver
    }
}
