//! Gives a user's derived stage an `errors` port.
//!
//! A handler takes its record by value, so while that port is read each record is copied first and
//! handled in a slice of its own.

use async_trait::async_trait;

use super::build::Build;
use super::each::Rejected;
use crate::graph::{PortId, PortMaker, StageRef};
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::stage::{Call, Dispatch, Field, FieldInfo, Gate, Layout, Part, Role, Slice, Slot};
use crate::sync::Ordering;

const ERRORS: &str = "errors";

struct Guarded<S> {
    stage: S,
    name: Text,
    errors: Output<Record>,
    cx: StageContext,
    /// The stage's own count of fields, after which come those two.
    fields: usize,
}

impl<S: Stage> Guarded<S> {
    /// Takes the next record's copy, and leaves room in the slice for that record alone.
    fn begin(&mut self, slice: &mut Slice<'_>) -> (Option<Record>, usize) {
        let record = self.stage.part(slice.slot);
        let record = if let Part::Input(input) = record { input.peek() } else { None };
        (
            record.and_then(|record| record.downcast_ref().cloned()),
            std::mem::replace(&mut slice.left, 1),
        )
    }

    /// Says whether the slice can go on.
    fn end(
        &mut self,
        slice: &mut Slice<'_>,
        (record, left): (Option<Record>, usize),
        result: StageResult,
    ) -> StageResult<bool> {
        let handled = 1 - slice.left;
        slice.left = left - handled;
        match result {
            Err(error) if !error.is_fatal() && !error.is_closed() => {
                self.cx.cell().errors.fetch_add(1, Ordering::Relaxed);
                self.errors.emit(Rejected::new(error, record).into_record(&self.name));
            }
            result => result?,
        }
        Ok(handled > 0 && slice.left > 0 && self.errors.is_open(true))
    }
}

#[async_trait]
impl<S: Stage> Dispatch for Guarded<S> {
    fn layout(&self) -> Layout {
        let mut layout = self.stage.layout();
        let role = Role::Output { optional: true, any: false, essential: false };
        layout.fields.extend([
            FieldInfo { name: ERRORS, role },
            FieldInfo { name: "", role: Role::Context },
        ]);
        layout
    }

    fn part(&mut self, slot: Slot) -> Part<'_> {
        match slot.field.checked_sub(self.fields) {
            None => self.stage.part(slot),
            Some(0) => self.errors.part(0),
            Some(_) => self.cx.part(0),
        }
    }

    fn run_plain(&mut self, slice: &mut Slice<'_>) -> StageResult {
        if self.errors.is_closed() || slice.left == 0 {
            return self.stage.run_plain(slice);
        }
        loop {
            let begun = self.begin(slice);
            let result = self.stage.run_plain(slice);
            if !self.end(slice, begun, result)? {
                return Ok(());
            }
        }
    }

    async fn run(&mut self, call: Call<'_, '_>) -> StageResult {
        match call {
            Call::Items(slice) if !self.errors.is_closed() && slice.left > 0 => loop {
                let begun = self.begin(slice);
                let result = self.stage.run(Call::Items(slice)).await;
                if !self.end(slice, begun, result)? {
                    return Ok(());
                }
            },
            call => self.stage.run(call).await,
        }
    }
}

impl<S: Stage> Stage for Guarded<S> {
    type Ports = StageRef;

    fn __ports(&self, ports: &PortMaker<'_>) -> StageRef {
        drop(self.stage.__ports(ports));
        drop(ports.output::<Record>(self.fields));
        ports.stage()
    }
}

/// Adds a derived stage, with its ports under the names of their fields.
pub(super) fn add<S: Stage>(stage: S, cx: &mut Build<'_>) {
    let fields = stage.layout().fields.len();
    let guarded = Guarded {
        stage,
        name: cx.name(),
        errors: Output::default(),
        cx: StageContext::default(),
        fields,
    };
    let stage = cx.pipeline().add_unnamed("stage", guarded).id;
    let mut draft = cx.pipeline().draft.lock();
    let node = draft.node(stage);
    let at = |port| PortId { stage, port };
    cx.parts
        .inputs
        .extend(node.inputs.iter().enumerate().map(|(port, input)| (input.name.clone(), at(port))));
    let has_own = node.outputs.iter().filter(|output| output.name == ERRORS).count() > 1;
    for (port, output) in node.outputs.iter_mut().enumerate() {
        if output.name != ERRORS {
            cx.parts.outputs.push((output.name.clone(), at(port)));
            continue;
        }
        if has_own && output.slot.field == fields {
            output.name = "failures".to_owned();
        }
        output.optional = true;
        cx.parts.errors.push(at(port));
    }
}

/// The names of its inputs and of its outputs.
pub(super) fn ports_of<S: Stage>(stage: &S) -> [Vec<&'static str>; 2] {
    let fields = stage.layout().fields;
    let named = |wanted: fn(Role) -> bool| {
        fields.iter().filter(move |f| wanted(f.role) && f.name != ERRORS).map(|f| f.name).collect()
    };
    [
        named(|role| matches!(role, Role::Pushed { .. } | Role::Pulled)),
        named(|role| matches!(role, Role::Output { .. })),
    ]
}
