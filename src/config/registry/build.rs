//! What a stage type is given to add its stages with.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::blocks::{Offer, Step, Stepper};
use super::each::{Each, inherit};
use super::footprint::bound_pipes_of;
use crate::config::document::span::Source;
use crate::config::{Effects, Footprint, KeyShare, KnownFields, Rejected, Resources};
use crate::engine::graph::{NodeKind, PortId, StageRef};
use crate::engine::stage::{Role, Slot};
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::script::Compiled;
use crate::stages::event_time::{self, Timeline, Tracker};
use crate::{Receiver, Sender};

/// An end that the program which loads the file must take.
pub(crate) enum End {
    Sender(Sender<Record>),
    Receiver(Receiver<Record>),
}

/// What has been built for one stage of a file.
#[derive(Default)]
pub(crate) struct Parts {
    pub inputs: Vec<(String, PortId)>,
    pub outputs: Vec<(String, PortId)>,
    pub errors: Vec<PortId>,
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
    /// It keeps what is in the files that it writes.
    pub appends: bool,
    pub end: Option<End>,
    pub contends_for: Vec<String>,
    pub uses_resources: AtomicBool,
    pub timeline: Timeline,
    pub streams: Option<event_time::Parts>,
    /// Its results have an order of their own, and may be this far from that of their times.
    pub disorder: Option<Duration>,
    pub sends_watermarks: bool,
}

/// What a [`StageType`](crate::config::StageType) builds one stage of a file with.
///
/// Take its inputs as flows, add any stages, and give back its outputs. The loader connects them.
pub struct Build<'a> {
    pipeline: &'a Pipeline,
    name: &'a str,
    source: &'a Source,
    resources: &'a Resources,
    /// Outputs that stand for the producers, which are connected later.
    placeholders: Vec<(String, PortId)>,
    pub(in crate::config) parts: Parts,
    pub(in crate::config) fields: KnownFields,
    pub(in crate::config) key_share: KeyShare,
}

impl<'a> Build<'a> {
    pub(in crate::config) fn new(
        pipeline: &'a Pipeline,
        name: &'a str,
        source: &'a Source,
        resources: &'a Resources,
    ) -> Self {
        Self {
            pipeline,
            name,
            source,
            resources,
            placeholders: Vec::new(),
            parts: Parts::default(),
            fields: KnownFields::default(),
            key_share: KeyShare::default(),
        }
    }

    /// Where its stages go. Their names are inside that of the stage of the file.
    pub fn pipeline(&self) -> &'a Pipeline {
        self.pipeline
    }

    /// The file's stores and variables.
    pub fn resources(&self) -> &'a Resources {
        self.parts.uses_resources.store(true, Ordering::Relaxed);
        self.resources
    }

    /// The Rust that [`Stages::scripted`](crate::config::compiled::Stages::scripted) was given for
    /// the stage's script of this `index`.
    pub fn compiled_script(&self, index: usize) -> Option<Compiled> {
        *self.resources.compiled.get(index)?
    }

    /// The stage's name in the file.
    pub fn name(&self) -> Text {
        self.name.into()
    }

    /// The whole text of the pipeline file.
    pub fn file_text(&self) -> &'a str {
        &self.source.text
    }

    /// By which its stages can ask, as they run, which fields its inputs have.
    pub fn known_fields(&self) -> KnownFields {
        self.fields.clone()
    }

    /// The keys that it gets: all, unless it is one of some replicas that have a `by`.
    pub fn key_share(&self) -> KeyShare {
        self.key_share.clone()
    }

    /// The records of the input `in`.
    pub fn input(&mut self) -> Flow<Record> {
        self.named_input("in")
    }

    /// The records of any input. Each call adds one.
    pub fn named_input(&mut self, name: &str) -> Flow<Record> {
        self.typed_input(name)
    }

    /// An input of items that need not be records.
    pub fn typed_input<T: Send + 'static>(&mut self, name: &str) -> Flow<T> {
        let mut draft = self.pipeline.draft.lock();
        let id = draft.add_node("", NodeKind::Sender);
        let role = Role::Output { optional: true, any: false, essential: false };
        let (port, _) = draft.add_output::<T>(id, "".into(), Slot::default(), role);
        self.placeholders.push((name.to_owned(), port));
        flow_of(self.pipeline, port)
    }

    /// Makes `flow` the output `out`.
    pub fn output(&mut self, flow: Flow<Record>) {
        self.named_output("out", flow);
    }

    /// Like [`output`](Self::output), for items that need not be records. It must not be an input.
    pub fn typed_output<T: Footprint + Send + 'static>(&mut self, flow: Flow<T>) {
        bound_pipes_of::<T>(self.pipeline);
        self.parts.outputs.push(("out".to_owned(), flow.port));
    }

    /// Makes `flow` an output that some stage must read.
    pub fn named_output(&mut self, name: &str, flow: Flow<Record>) {
        let is_an_input = self.placeholders.iter().any(|(_, port)| *port == flow.port);
        let flow = if is_an_input { flow.map(|record| record) } else { flow };
        self.parts.outputs.push((name.to_owned(), flow.port));
    }

    /// An output that nothing need read.
    pub fn optional_output(&mut self, name: &str, flow: Flow<Record>) {
        self.named_output(name, flow);
        self.parts.outputs.last().inspect(|(_, port)| self.make_optional(*port));
    }

    /// Adds `flow` to the port `errors`, to which its stage sends by [`reject`](crate::config::reject).
    pub fn errors(&mut self, flow: Flow<Record>) {
        self.make_optional(flow.port);
        self.parts.errors.push(flow.port);
    }

    fn make_optional(&self, port: PortId) {
        if let Some(output) = self.pipeline.draft.lock().topology.output_mut(port) {
            output.optional = true;
        }
    }

    /// Adds a sync stage that calls `handle` for each item, and sends what that rejects to `errors`.
    pub fn each<T: Footprint + Send + 'static, U: Footprint + Send + 'static>(
        &mut self,
        flow: Flow<T>,
        handle: impl FnMut(T, &mut Output<U>) -> Result<(), Rejected> + Send + 'static,
    ) -> Flow<U> {
        let ports = self.pipeline.add_unnamed("each", Each::new(self.name(), handle));
        flow.bounded_in_bytes().to(ports.input);
        self.errors(ports.errors);
        ports.out.bounded_in_bytes()
    }

    /// The whole of a stage that is [`each`](Self::each) from `in` to `out`. What it emits inherits
    /// the origin of the record in hand.
    pub fn transform(
        &mut self,
        mut handle: impl FnMut(Record, &mut Output<Record>) -> Result<(), Rejected> + Send + 'static,
    ) {
        let input = self.input();
        let output = self.each(input, move |record: Record, out| {
            let (origin, before) = (record.origin.clone(), out.buffered().len());
            let handled = handle(record, out);
            if !origin.is_traced() {
                return handled;
            }
            out.buffered()[before..].iter_mut().for_each(|made| inherit(made, origin.clone()));
            handled.map_err(|rejected| rejected.with_origin(origin))
        });
        self.output(output);
    }

    /// Like [`transform`](Self::transform), for a stage that changes or drops each record by itself.
    ///
    /// If `effects` are [replicable](Effects::replicable), the threads of a file's reader run copies of
    /// `step` ahead, on records that may have only the fields which it reads. So it must give the same
    /// result each time, and may see a record twice, or one that never comes to the stage.
    pub fn step(&mut self, effects: Effects, step: impl Step) {
        let input = self.input();
        let output = self.step_on(input, effects, step);
        self.output(output);
    }

    /// The same as one part of a stage.
    pub fn step_on(
        &mut self,
        flow: Flow<Record>,
        effects: Effects,
        step: impl Step,
    ) -> Flow<Record> {
        let (offer, effects) = (Offer::default(), Some(effects).filter(|it| it.may_replicate));
        let stage = Stepper::new(self.name(), step, offer.clone(), effects);
        let ports = self.pipeline.add_unnamed("each", stage);
        offer.post_at(&ports.out);
        flow.to(ports.input);
        self.errors(ports.errors);
        ports.out
    }

    /// Says that its results are not in the order of the records that they are made of, or are made
    /// of several. A window below then takes it for a source, which may be up to `disorder` out of
    /// order. With `Duration::MAX`, which is assumed of a stage that holds records, no window closes
    /// before its input has ended, unless that is endless.
    pub fn starts_an_order(&mut self, disorder: Duration) {
        self.parts.disorder = Some(disorder);
    }

    /// Says that no later result is further behind its last watermark than its disorder.
    pub(crate) fn sends_watermarks(&mut self) {
        self.parts.sends_watermarks = true;
    }

    /// For a source whose records are of several streams, each in order.
    pub(crate) fn has_parts(&mut self, parts: event_time::Parts) {
        self.parts.streams = Some(parts);
    }

    /// For an input that goes by event time. The loader tells it which origins it has.
    pub(crate) fn tracker(&self, input: &str, minds_order: bool) -> Tracker {
        self.parts.timeline.add_input(input, minds_order);
        Tracker::new(self.parts.timeline.clone(), input)
    }

    /// Notes a file that it reads, which no stage may then write.
    pub fn reads(&mut self, path: impl Into<PathBuf>) {
        self.parts.reads.push(path.into());
    }

    /// Notes that it keeps what is in the files that it writes, so an edit may replace it.
    pub fn appends(&mut self) {
        self.parts.appends = true;
    }

    /// Offers the program that loads the file a way in, by [`Loaded::sender`](crate::config::Loaded::sender).
    pub fn offer_sender(&mut self, sender: Sender<Record>) {
        self.parts.end = Some(End::Sender(sender));
    }

    /// Offers it a way out, by [`Loaded::receiver`](crate::config::Loaded::receiver).
    pub fn offer_receiver(&mut self, receiver: Receiver<Record>) {
        self.parts.end = Some(End::Receiver(receiver));
    }

    /// Notes a file that it writes, which no other stage may use.
    pub fn writes(&mut self, path: impl Into<PathBuf>) {
        self.parts.writes.push(path.into());
    }

    /// Names something, such as `port 8080`, over which its `on_validate` may find a clash with
    /// another stage. An edit validates only its new stages, unless one of them names the same as
    /// a stage that stays.
    pub fn contends_for(&mut self, what: impl fmt::Display) {
        self.parts.contends_for.push(what.to_string());
    }

    /// Takes the placeholders away, and notes the inputs that they had been connected to.
    pub(in crate::config) fn finish(mut self) -> Parts {
        let mut draft = self.pipeline.draft.lock();
        for (name, placeholder) in self.placeholders {
            self.parts.inputs.extend(draft.topology.output(placeholder).to.map(|to| (name, to)));
            draft.unlink_output(placeholder);
            draft.topology.nodes.remove(&placeholder.stage);
        }
        self.parts
    }
}

impl fmt::Debug for Build<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Build").field(&self.name).finish()
    }
}

/// A handle of an output that is in `p` already.
pub(crate) fn flow_of<T>(p: &Pipeline, port: PortId) -> Flow<T> {
    Flow::new(StageRef { draft: p.draft.clone(), id: port.stage }, port)
}
