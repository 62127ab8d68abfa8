//! Describing a pipeline: stages, the pipes between them, and what makes a description valid.

mod composite;
mod configure;
mod draft;
mod ending;
mod flow;
mod names;
mod pipeline;
mod restart;
mod stage;
mod topology;
mod validate;

pub use composite::{Composite, Ends};
pub use configure::{Configure, StageRef};
pub(crate) use draft::{Body, Draft, Settings};
pub(crate) use ending::Ending;
pub use flow::{Flow, Target};
pub use pipeline::{Fusion, Pipeline};
pub use restart::Restart;
pub(crate) use restart::Restarter;
pub use stage::{PortMaker, Stage};
pub(crate) use topology::{InPort, ItemType, Node, NodeKind, PortId, StageId, Topology};
