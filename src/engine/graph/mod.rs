//! Describing a pipeline: stages, the pipes between them, and what makes a description valid.

mod binding;
mod checkpoint_plan;
mod checkpointing;
mod composite;
mod configure;
mod diff;
mod draft;
mod ending;
mod error_output;
mod flow;
mod inheritance;
mod names;
mod outcome;
mod overlay;
mod pipeline;
mod ports;
mod replica_set;
mod restart;
mod rework;
mod settings;
mod stage;
mod stage_ref;
mod topology;
mod validate;

pub(crate) use checkpointing::Checkpointing;
pub use checkpointing::{InputRule, Saving};
pub use composite::{Composite, Ends};
pub use configure::Configure;
pub(crate) use diff::{Diff, Link, has_new_ports, has_same_ports, pair_outputs};
pub(crate) use draft::{Body, Draft, Lasting, Restarter};
pub(crate) use ending::Ending;
pub use ending::RunResult;
pub use error_output::{Failed, Traced};
pub use flow::{Flow, Target};
pub use names::split_port;
pub use outcome::{Outcome, ResultSlot};
pub use pipeline::Pipeline;
pub use restart::Restart;
pub(crate) use rework::split_scope;
pub use settings::Fusion;
pub(crate) use settings::Settings;
pub use stage::{Addressed, PortMaker, Stage};
pub use stage_ref::StageRef;
pub(crate) use topology::{
    GroupInfo, InPort, ItemType, Node, NodeKind, OutPort, PortId, RemovedOrigin, ReplicaSet,
    StageId, Topology, Upstream,
};
