//! Gives a user's derived stage an `errors` port.
//!
//! A handler takes its record by value. So while that port is read, or a source may answer for its
//! records, each is handled in a slice of its own, and what its failure needs is kept first.

use async_trait::async_trait;

use super::build::Build;
use super::each::{Rejected, reject};
use crate::engine::graph::{PortId, PortMaker, StageRef};
use crate::engine::stage::{
    Call, Dispatch, Field, FieldInfo, Gate, ItemOrigin, Layout, Part, Role, Slice, Slot,
};
use crate::prelude::*;
use crate::record::{Record, Text};

const ERRORS: &str = "errors";

struct Guarded<S> {
    stage: S,
    name: Text,
    errors: Output<Record>,
    cx: StageContext,
    /// The stage's own count of fields, after which come those two.
    fields: usize,
    /// The fields that are outputs, each with whether it is a group.
    outputs: Vec<(usize, bool)>,
}

impl<S: Stage> Guarded<S> {
    fn goes_one_by_one(&self, slice: &Slice<'_>) -> bool {
        let may_have_origins = self.cx.is_fed_endlessly() || self.cx.passes_checkpoints();
        slice.left > 0 && (!self.errors.is_closed() || may_have_origins)
    }

    /// Leaves room in the slice for the next record alone.
    fn begin(&mut self, slice: &mut Slice<'_>) -> InHand {
        let record = self.stage.part(slice.slot);
        let record = if let Part::Input(input) = record { input.peek() } else { None };
        let record = record.and_then(|record| record.downcast_ref::<Record>());
        let origin = record.map(|record| record.origin.clone()).unwrap_or_default();
        let copy = record.filter(|_| !self.errors.is_closed()).cloned();
        let mut emitted = Vec::new();
        if origin.is_known() {
            self.for_each_buffer(|buffer| emitted.push(buffer.len()));
        }
        InHand { copy, origin, emitted, left: std::mem::replace(&mut slice.left, 1) }
    }

    /// Says whether the slice can go on.
    fn end(
        &mut self,
        slice: &mut Slice<'_>,
        had: InHand,
        result: StageResult,
    ) -> StageResult<bool> {
        let InHand { copy, origin, emitted, left } = had;
        let handled = 1 - slice.left;
        slice.left = left - handled;
        if origin.is_known() {
            let mut emitted = emitted.into_iter();
            self.for_each_buffer(|buffer| {
                let made = buffer.iter_mut().skip(emitted.next().unwrap_or(0));
                made.filter(|it| !it.origin.is_known()).for_each(|it| it.origin = origin.clone());
            });
        }
        match result {
            Err(error) if error.is_fatal() || error.is_closed() => return Err(error),
            // As it is, so that the run's error keeps its source.
            Err(error) if self.errors.is_closed() && !origin.is_known() => return Err(error),
            Err(error) => {
                let rejected = Rejected::new(error, copy).from(origin);
                reject(&mut self.errors, &self.cx, &self.name, rejected)?;
            }
            Ok(()) => {}
        }
        Ok(handled > 0 && slice.left > 0 && (self.errors.is_closed() || self.errors.is_open(true)))
    }

    /// Visits the records that a plain handler's slice has emitted, output by output.
    fn for_each_buffer(&mut self, mut visit: impl FnMut(&mut Vec<Record>)) {
        for &(field, is_group) in &self.outputs {
            for member in 0..if is_group { Slot::WHOLE_GROUP } else { 1 } {
                let Part::Output(output) = self.stage.part(Slot { field, member }) else { break };
                output.buffer().downcast_mut().into_iter().for_each(&mut visit);
            }
        }
    }
}

/// What is kept of the record that the stage is about to take.
struct InHand {
    copy: Option<Record>,
    origin: ItemOrigin,
    /// How many records each output had before it.
    emitted: Vec<usize>,
    /// The room that the slice had.
    left: usize,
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
        if !self.goes_one_by_one(slice) {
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
            Call::Items(slice) if self.goes_one_by_one(slice) => loop {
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
pub(crate) fn add<S: Stage>(mut stage: S, cx: &mut Build<'_>) {
    let fields = stage.layout().fields.len();
    let outputs = (0..fields).filter_map(|field| {
        let is_group =
            matches!(stage.part(Slot { field, member: Slot::WHOLE_GROUP }), Part::Group(_));
        matches!(stage.part(Slot { field, member: 0 }), Part::Output(_))
            .then_some((field, is_group))
    });
    let outputs = outputs.collect();
    let guarded = Guarded {
        stage,
        name: cx.name(),
        errors: Output::default(),
        cx: StageContext::default(),
        fields,
        outputs,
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
pub(crate) fn ports_of<S: Stage>(stage: &S) -> [Vec<&'static str>; 2] {
    let fields = stage.layout().fields;
    let named = |wanted: fn(Role) -> bool| {
        fields.iter().filter(move |f| wanted(f.role) && f.name != ERRORS).map(|f| f.name).collect()
    };
    [
        named(|role| matches!(role, Role::Pushed { .. } | Role::Pulled)),
        named(|role| matches!(role, Role::Output { .. })),
    ]
}
