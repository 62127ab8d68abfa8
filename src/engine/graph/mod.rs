//! Describing a pipeline: stages, the pipes between them, and what makes a description valid.

mod checkpointing;
mod composite;
mod configure;
mod draft;
mod ending;
mod flow;
mod names;
mod pipeline;
mod ports;
mod replica_set;
mod restart;
mod rework;
mod stage;
mod topology;
mod validate;
mod variables;

pub(crate) use checkpointing::{Checkpointing, StateChanges, StateStore, States};
pub use composite::{Composite, Ends};
pub use configure::{Configure, StageRef};
pub(crate) use draft::{Body, Draft, Settings};
pub(crate) use ending::Ending;
pub use flow::{Flow, Target};
pub use names::split_port;
pub use pipeline::{Fusion, Pipeline};
pub(crate) use replica_set::ReplicaSet;
pub use restart::Restart;
pub(crate) use restart::Restarter;
pub(crate) use rework::split_scope;
pub use stage::{PortMaker, Stage};
pub(crate) use topology::{
    GroupInfo, InPort, ItemType, Node, NodeKind, OutPort, PortId, StageId, Topology,
};
pub(crate) use variables::Variables;
#[cfg(feature = "shared")]
pub(crate) use variables::{Declaration, Sharing, check_use};
