//! Sending the items that a stage fails on to an output.
//!
//! A handler takes its item by value. So while that output is read, or a source may answer for its
//! items, each is handled in a slice of its own, and what its failure needs is kept first.

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::{Flow, Pipeline, PortMaker, Stage};
use crate::engine::error::{StageError, StageResult};
use crate::engine::stage::{
    Answered, Call, Dispatch, Field, FieldInfo, Gate, ItemOrigin, Layout, Letter, Output, Part,
    Role, Slice, Slot, StageContext,
};

/// An item that can be set aside when a stage fails on it. It may know where it came from.
pub trait Traced: Clone + Send + 'static {
    /// The default is unknown.
    fn origin(&self) -> ItemOrigin {
        ItemOrigin::default()
    }

    /// The default keeps none.
    fn set_origin(&mut self, _origin: ItemOrigin) {}
}

/// An item that a handler has failed on. See [`Pipeline::add_with_errors`].
#[non_exhaustive]
pub struct Failed<T> {
    /// The item as it came. `None` if it was of another type, or came from a feed.
    pub item: Option<T>,
    /// What the handler returned.
    pub error: StageError,
    /// Where the item came from.
    pub origin: ItemOrigin,
}

impl Pipeline {
    /// Adds a stage, named for its `kind`, with one more output: `errors`, or `failures` if it has
    /// an output of that name. When a handler fails on an item, what `describe` makes of that goes
    /// there, and the stage goes on. A [fatal](StageError::fatal) error still ends the run.
    ///
    /// If nothing reads that output, the failure is [left to the item's origin or the stage's
    /// policy](crate::extend::StageHandle::item_failed). What a plain handler emits inherits the
    /// origin of the item in hand.
    pub fn add_with_errors<S: Stage, T: Traced, E: Send + 'static>(
        &self,
        kind: &str,
        mut stage: S,
        describe: impl FnMut(Failed<T>) -> E + Send + 'static,
    ) -> (S::Ports, Flow<E>) {
        let fields = stage.layout().fields.len();
        let outputs = (0..fields).filter_map(|field| {
            let is_group =
                matches!(stage.part(Slot { field, member: Slot::WHOLE_GROUP }), Part::Group(_));
            matches!(stage.part(Slot { field, member: 0 }), Part::Output(_))
                .then_some((field, is_group))
        });
        let (outputs, describe, (errors, cx)) =
            (outputs.collect(), Box::new(describe), Default::default());
        self.add_unnamed(kind, WithErrors { stage, describe, errors, cx, fields, outputs })
    }
}

struct WithErrors<S, T, E> {
    stage: S,
    describe: Box<dyn FnMut(Failed<T>) -> E + Send>,
    errors: Output<E>,
    cx: StageContext,
    /// The stage's own count of fields, after which come those two.
    fields: usize,
    /// The fields that are outputs, each with whether it is a group.
    outputs: Vec<(usize, bool)>,
}

impl<S: Stage, T: Traced, E> WithErrors<S, T, E> {
    fn goes_one_by_one(&self, slice: &Slice<'_>) -> bool {
        let may_have_origins = self.cx.is_fed_endlessly() || self.cx.passes_checkpoints();
        slice.left > 0 && (!self.errors.is_closed() || may_have_origins)
    }

    /// Leaves room in the slice for the next item alone.
    fn begin(&mut self, slice: &mut Slice<'_>) -> InHand<T> {
        let item = self.stage.part(slice.slot);
        let item = if let Part::Input(input) = item { input.peek() } else { None };
        let item = item.and_then(|item| item.downcast_ref::<T>());
        let origin = item.map(|item| item.origin()).unwrap_or_default();
        let copy = item.filter(|_| !self.errors.is_closed()).cloned();
        let mut emitted = Vec::new();
        if origin.is_traced() {
            self.for_each_buffer(|buffer| emitted.push(buffer.len()));
        }
        InHand { copy, origin, emitted, left: std::mem::replace(&mut slice.left, 1) }
    }

    /// Says whether the slice can go on.
    fn end(
        &mut self,
        slice: &mut Slice<'_>,
        had: InHand<T>,
        result: StageResult,
    ) -> StageResult<bool> {
        let InHand { copy, origin, emitted, left } = had;
        let handled = 1 - slice.left;
        slice.left = left - handled;
        if origin.is_traced() {
            let mut emitted = emitted.into_iter();
            self.for_each_buffer(|buffer| {
                let made = buffer.iter_mut().skip(emitted.next().unwrap_or(0));
                made.filter(|it| !it.origin().is_traced())
                    .for_each(|it| it.set_origin(origin.clone()));
            });
        }
        match result {
            Err(error) if error.is_fatal() || error.is_closed() => return Err(error),
            // As it is, so that the run's error keeps its source.
            Err(error) if self.errors.is_closed() && !origin.is_known() => return Err(error),
            Err(error) if self.errors.is_closed() => self.cx.item_failed(error, &origin)?,
            Err(error) => {
                self.cx.count_error();
                self.errors.emit((self.describe)(Failed { item: copy, error, origin }));
            }
            Ok(()) => {}
        }
        Ok(handled > 0 && slice.left > 0 && (self.errors.is_closed() || self.errors.is_open(true)))
    }

    /// Visits the items that a plain handler's slice has emitted, output by output.
    fn for_each_buffer(&mut self, mut visit: impl FnMut(&mut Vec<T>)) {
        for &(field, is_group) in &self.outputs {
            for member in 0..if is_group { Slot::WHOLE_GROUP } else { 1 } {
                let Part::Output(output) = self.stage.part(Slot { field, member }) else { break };
                output.buffer().downcast_mut().into_iter().for_each(&mut visit);
            }
        }
    }
}

/// What is kept of the item that the stage is about to take.
struct InHand<T> {
    copy: Option<T>,
    origin: ItemOrigin,
    /// How many items each output had before it.
    emitted: Vec<usize>,
    /// The room that the slice had.
    left: usize,
}

#[async_trait]
impl<S: Stage, T: Traced, E: Send + 'static> Dispatch for WithErrors<S, T, E> {
    fn layout(&self) -> Layout {
        let mut layout = self.stage.layout();
        let role = Role::Output { optional: true, any: false, essential: false };
        let is_output = |role| matches!(role, Role::Output { .. });
        let has_own = layout.fields.iter().any(|it| it.name == "errors" && is_output(it.role));
        layout.fields.extend([
            FieldInfo { name: if has_own { "failures" } else { "errors" }, role },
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

    fn answer_plain(&mut self, letter: &mut Letter) -> Option<Answered> {
        self.stage.answer_plain(letter)
    }

    fn answer<'a>(&'a mut self, letter: &'a mut Letter) -> BoxFuture<'a, Answered> {
        self.stage.answer(letter)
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

impl<S: Stage, T: Traced, E: Send + 'static> Stage for WithErrors<S, T, E> {
    type Ports = (S::Ports, Flow<E>);

    fn __ports(&self, ports: &PortMaker<'_>) -> Self::Ports {
        (self.stage.__ports(ports), ports.output(self.fields))
    }
}
