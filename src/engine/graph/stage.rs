//! How a derived stage enters a graph.

use std::any::Any;
use std::sync::Arc;

use super::topology::PortName;
use super::{
    Body, Checkpointing, Flow, GroupInfo, InPort, ItemType, NodeKind, Pipeline, Restarter,
    StageRef, Target,
};
use super::{Draft, Lasting, StageId};
use crate::engine::stage::{Address, Inbox, InboxReader};
use crate::engine::stage::{Dispatch, Extent, FieldInfo, Layout, Part, Role, Slot};

/// A struct with typed ports and handlers. Implement it with `#[derive(Stage)]`.
///
/// The framework owns the loop: it waits for the next event, calls one handler, and lets it run to
/// its end. Only an abort cancels a handler. Each handler is a method, plain or `async`, that takes
/// `&mut self` and returns [`StageResult`](crate::StageResult). A stage whose item handlers are all
/// plain is *sync*, and can be [fused](crate::Fusion).
///
/// | declaration | handler's arguments | called |
/// | --- | --- | --- |
/// | `#[input(f)] x:` [`Input<T>`](crate::Input) | `T` | for each item |
/// | `#[input] x:` [`Pull<T>`](crate::Pull) | | |
/// | `#[output] x:` [`Output<T>`](crate::Output) | | |
/// | `#[feed(f)] x:` [`Feed<T>`](crate::Feed) | `T` | for each item from outside |
/// | `#[tasks(f)] x:` [`Tasks<T>`](crate::Tasks) | `T` | for the result of each future |
/// | `#[timer(f)] x:` [`Timer`](crate::Timer) | | when it fires |
/// | `#[context] cx:` [`StageContext`](crate::StageContext) | | |
/// | `#[shared] x: Shared<D>` or `SharedMut<D>` | | it is bound to the binding `x`, or with `#[shared(y)]` to `y` |
/// | `#[state] x: T`, with any `version = N, migrate = f` | | it is saved and restored, as `docs/checkpoints.md` describes |
/// | `#[signal(S, f)]` on the struct | `&S` | for each [`Signal`](crate::Signal) of that type |
/// | `#[message(M, f)]` on the struct | `M` | for each such message to its [`Address`] |
/// | `#[message(M -> R, f)]` | `M` | the same, and it returns `StageResult<R>`, the reply |
/// | `#[message(M -> R, f, later)]` | `M`, [`Responder<R>`](crate::Responder) | the same, and whoever has the responder replies |
/// | `#[stage(on_validate = f)]` | | before any stage starts; an error is a [`Fault`](crate::Fault) |
/// | `#[stage(on_open = f)]` | | once the graph is valid, to take a file, a port or a connection; after an error no stage starts, and an edit is refused |
/// | `#[stage(on_start = f)]` | | before any other event |
/// | `#[stage(before_signal = f)]` | | before each signal, known or not, is handled and passed on |
/// | `#[stage(on_finish = f)]` | | when the stage finishes; it may still send. Never after a failure |
/// | `#[stage(on_close = f)]` | | last, however a stage that has started ends |
///
/// Inputs and feeds also take `on_end = f` and [`on_chunk = f`](crate::extend::Slice), inputs
/// `priority`, and feeds [`inner`](crate::Feed). An `untimed` input, such as a
/// trigger, has no say in the watermark. An output may be `optional`, or `essential`: then the stage
/// finishes when that output closes, even if others are open. Ports also come in a
/// [`Group`](crate::Group). A stage finishes when its pushed inputs have all ended (with none, when
/// its feeds have), when its outputs are all closed, or when it says so.
///
/// For a struct `X` the derive also writes `XPorts`, which [`Pipeline::add`] returns: a
/// [`Target`] for each input and a [`Flow`] for each output, under the field's name, and an
/// `address` if it takes messages. With `#[stage(new)]` it writes `X::new`, which takes the size of
/// each group and the unmarked fields, except those with `#[stage(default)]`.
///
/// ```
/// use teejoin::prelude::*;
///
/// #[derive(Stage, Default)]
/// struct RunningTotal {
///     #[input(on_number)]
///     numbers: Input<u64>,
///     #[output]
///     totals: Output<u64>,
///     total: u64,
/// }
///
/// impl RunningTotal {
///     fn on_number(&mut self, number: u64) -> StageResult {
///         self.total += number;
///         self.totals.emit(self.total);
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
/// let p = Pipeline::new();
/// let stage = p.add("total", RunningTotal::default());
/// p.iter([1, 2, 3]).to(stage.numbers);
/// let totals = stage.totals.collect::<Vec<_>>();
/// p.run().await?;
/// assert_eq!(totals.get()?, [1, 3, 6]);
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stage",
    note = "put `#[derive(Stage)]` on it, or implement `Composite` for it"
)]
pub trait Stage: Dispatch + Sized {
    /// The handles of its ports.
    type Ports;

    #[doc(hidden)]
    fn __ports(&self, ports: &PortMaker<'_>) -> Self::Ports;
}

pub(super) fn add<S: Stage>(
    mut stage: S,
    restarter: Option<Restarter>,
    p: &Pipeline,
    name: &str,
) -> S::Ports {
    let (id, layout, inbox) = add_node(&mut stage, p, name);
    let maker =
        PortMaker { stage: StageRef { draft: p.draft.clone(), id }, layout: &layout, inbox };
    let ports = stage.__ports(&maker);
    let lasting = Lasting { restarter, inbox: maker.inbox.as_ref().map(InboxReader::new) };
    p.draft.lock().set_body(id, Body::Stage(Box::new(stage), Box::new(lasting)));
    ports
}

/// Not generic, since a program has hundreds of types of stage.
fn add_node(
    stage: &mut dyn Dispatch,
    p: &Pipeline,
    name: &str,
) -> (StageId, Layout, Option<Arc<Inbox>>) {
    let layout = stage.layout();
    let has_feed = layout.slots(|role| matches!(role, Role::Feed { inner: false, .. })).count() > 0;
    let of_type = (stage as &dyn Any).type_id();
    let has_end = (layout.slots(|role| matches!(role, Role::Feed { .. })))
        .any(|slot| matches!(stage.part(slot), Part::Feed(feed) if feed.has_end()));
    let mut draft = p.draft.lock();
    let id = draft.add_node(name, NodeKind::Stage { sync: layout.is_sync(), has_feed, of_type });
    let inbox = (!layout.messages.is_empty()).then(|| inbox_of(&mut draft, id, &layout));
    let node = draft.node(id);
    node.inbox = inbox.clone().map(|inbox| (inbox, layout.messages.as_slice().into()));
    (node.checkpointing, node.signals) = (Checkpointing::of(&layout), layout.signals.clone());
    // One that only takes messages serves the other stages, and ends after them.
    let is_port_or_feed =
        |role| !matches!(role, Role::Tasks | Role::Timer | Role::Context | Role::Bound { .. });
    node.auxiliary = inbox.is_some() && layout.slots(is_port_or_feed).next().is_none();
    node.extent = if has_end { Extent::Finite } else { Extent::Endless };
    (id, layout, inbox)
}

/// That of the stage which it replaces, if it takes all of that one's messages.
fn inbox_of(draft: &mut Draft, id: StageId, layout: &Layout) -> Arc<Inbox> {
    let name = draft.topology.nodes[&id].name.as_str();
    match draft.vacated.remove(name) {
        Some((inbox, kinds)) if kinds.iter().all(|kind| layout.messages.contains(kind)) => inbox,
        _ => Inbox::new(name.into(), draft.settings.capacity.max(1)),
    }
}

/// The ports of a stage of type `S` that takes messages. Not public API.
#[diagnostic::on_unimplemented(
    message = "this stage takes no messages, so it has no address",
    note = "put a `#[message(Type, handler)]` on it, or add it to a `Pipeline`"
)]
pub trait Addressed<S> {
    #[allow(missing_docs)]
    fn into_address(self) -> Address<S>;
}

/// Registers a stage's ports and makes their handles. Not public API.
pub struct PortMaker<'a> {
    stage: StageRef,
    layout: &'a Layout,
    inbox: Option<Arc<Inbox>>,
}

#[allow(missing_docs)]
impl PortMaker<'_> {
    pub fn stage(&self) -> StageRef {
        self.stage.clone()
    }

    pub fn address<S>(&self) -> Address<S> {
        Address::new(self.inbox.as_ref().expect("a stage that takes messages has an inbox"))
    }

    pub fn input<T: Send + 'static>(&self, field: usize) -> Target<T> {
        self.target(field, None)
    }

    pub fn inputs<T: Send + 'static>(&self, field: usize, size: usize) -> Vec<Target<T>> {
        self.note_group::<T>(field);
        (0..size).map(|member| self.target(field, Some(member))).collect()
    }

    pub fn output<T: Send + 'static>(&self, field: usize) -> Flow<T> {
        self.flow(field, None)
    }

    pub fn outputs<T: Send + 'static>(&self, field: usize, size: usize) -> Vec<Flow<T>> {
        self.note_group::<T>(field);
        (0..size).map(|member| self.flow(field, Some(member))).collect()
    }

    fn note_group<T: Send + 'static>(&self, field: usize) {
        let FieldInfo { name, role } = self.layout.fields[field];
        let group = GroupInfo { name, field, role, item: ItemType::of::<T>() };
        self.stage.change(|node| node.groups.push(group));
    }

    fn target<T: Send + 'static>(&self, field: usize, member: Option<usize>) -> Target<T> {
        let (name, slot, role) = self.describe(field, member);
        let input = InPort::new(name, slot, ItemType::of::<T>(), role);
        Target::new(self.stage(), self.stage.draft.lock().add_input(self.stage.id, input))
    }

    fn flow<T: Send + 'static>(&self, field: usize, member: Option<usize>) -> Flow<T> {
        let (name, slot, role) = self.describe(field, member);
        let mut draft = self.stage.draft.lock();
        Flow::new(self.stage(), draft.add_output::<T>(self.stage.id, name, slot, role).0)
    }

    fn describe(&self, field: usize, member: Option<usize>) -> (PortName, Slot, Role) {
        let FieldInfo { name, role } = self.layout.fields[field];
        let name = PortName { field: name, member };
        (name, Slot { field, member: member.unwrap_or(0) }, role)
    }
}
