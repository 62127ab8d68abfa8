//! What a stage type is given to add its stages with.

use std::path::PathBuf;

use super::each::{Each, Rejected};
use super::footprint::Footprint;
use super::gpu_chains::Chain;
use super::known_fields::KnownFields;
use super::resources::Resources;
use super::yaml::Source;
use crate::catalog::ReplicaKeys;
use crate::engine::graph::{NodeKind, PortId, StageRef};
use crate::engine::stage::{Role, Slot};
use crate::prelude::*;
use crate::record::{Record, Text};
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
}

pub(crate) struct Build<'a> {
    pipeline: &'a Pipeline,
    name: &'a str,
    source: &'a Source,
    resources: &'a Resources,
    /// Outputs that stand for the producers, which are connected later.
    placeholders: Vec<(String, PortId)>,
    pub parts: Parts,
    pub chain: Chain,
    pub fields: KnownFields,
    /// If it is one of some replicas that have a `by`.
    pub replica_keys: Option<ReplicaKeys>,
}

impl<'a> Build<'a> {
    pub fn new(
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
            chain: Chain::default(),
            fields: KnownFields::default(),
            replica_keys: None,
        }
    }

    pub fn pipeline(&self) -> &'a Pipeline {
        self.pipeline
    }

    pub fn resources(&self) -> &'a Resources {
        self.resources
    }

    /// The stage's name in the file.
    pub fn name(&self) -> Text {
        self.name.into()
    }

    /// The fields that the stages of the pipeline file name.
    pub fn mentioned_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        super::mentions::field_names(&self.source.text)
    }

    /// The records of the input `in`.
    pub fn input(&mut self) -> Flow<Record> {
        self.named_input("in")
    }

    pub fn named_input(&mut self, name: &str) -> Flow<Record> {
        self.typed_input(name)
    }

    pub fn typed_input<T: Send + 'static>(&mut self, name: &str) -> Flow<T> {
        let mut draft = self.pipeline.draft.lock();
        let id = draft.add_node("", NodeKind::Sender);
        let role = Role::Output { optional: true, any: false, essential: false };
        let (port, _) = draft.add_output::<T>(id, String::new(), Slot::default(), role);
        self.placeholders.push((name.to_owned(), port));
        self.flow(port)
    }

    pub fn flow<T>(&self, port: PortId) -> Flow<T> {
        Flow::new(StageRef { draft: self.pipeline.draft.clone(), id: port.stage }, port)
    }

    /// Makes `flow` the output `out`.
    pub fn output(&mut self, flow: Flow<Record>) {
        self.named_output("out", flow);
    }

    /// Like [`output`](Self::output), for a flow that is not an input as well.
    pub fn typed_output<T>(&mut self, flow: Flow<T>) {
        self.parts.outputs.push(("out".to_owned(), flow.port));
    }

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

    /// Adds `flow` to the port `errors`. Its stage sends to it by [`reject`](super::each::reject).
    pub fn errors(&mut self, flow: Flow<Record>) {
        self.make_optional(flow.port);
        self.parts.errors.push(flow.port);
    }

    fn make_optional(&self, port: PortId) {
        self.pipeline
            .draft
            .lock()
            .topology
            .output_mut(port)
            .into_iter()
            .for_each(|out| out.optional = true);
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
            if !origin.is_known() {
                return handled;
            }
            out.buffered()[before..].iter_mut().for_each(|made| made.origin = origin.clone());
            handled.map_err(|rejected| rejected.from(origin))
        });
        self.output(output);
    }

    /// Notes a file that it reads, which no stage may then write.
    pub fn reads(&mut self, path: impl Into<PathBuf>) {
        self.parts.reads.push(path.into());
    }

    /// Notes a file that it writes.
    pub fn writes(&mut self, path: impl Into<PathBuf>) {
        self.parts.writes.push(path.into());
    }

    /// Takes the placeholders away, and notes the inputs that they had been connected to.
    pub fn finish(mut self) -> Parts {
        let mut draft = self.pipeline.draft.lock();
        for (name, placeholder) in self.placeholders {
            self.parts.inputs.extend(draft.topology.output(placeholder).to.map(|to| (name, to)));
            draft.unlink_output(placeholder);
            draft.topology.nodes.remove(&placeholder.stage);
        }
        self.parts
    }
}
