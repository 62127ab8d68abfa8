//! A kit for testing stages and graphs on the real runtime.
//!
//! [`drive`] runs one stage between a [`Feeder`] and a [`Probe`]. For a stage with more ports, put
//! those into a pipeline yourself and start it as a [`TestRun`]. [`same_under_all_settings`] checks
//! that a graph's result does not depend on fusion or capacity.
//!
//! To find bugs that depend on the schedule, run a test under `simulate`, with the feature
//! `simulation`, or under `model`, with the feature `loom`.
//!
//! Whatever is not as expected panics, with the place of the call in its message. Use tokio's
//! paused clock, `#[tokio::test(start_paused = true)]`: waits then cost no time, and one that is
//! not met fails after an hour of that clock. On a real clock it fails after 30 seconds.
//!
//! ```
//! use std::time::Duration;
//! use teejoin::testing::drive_flow;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let (input, mut output, run) = drive_flow(|flow| flow.batch(3, Duration::from_secs(5))).await;
//! input.send_all([1, 2]);
//! output.expect_nothing(Duration::from_secs(4)).await;
//! output.expect([vec![1, 2]]).await;
//! input.close();
//! run.expect_success().await;
//! # }
//! ```

mod compare;
mod feeder;
#[cfg(feature = "loom")]
mod model;
mod probe;
mod run;
#[cfg(feature = "simulation")]
pub mod simulation;
mod site;

pub use compare::same_under_all_settings;
pub use feeder::Feeder;
#[cfg(feature = "loom")]
pub use model::model;
pub use probe::Probe;
pub use run::TestRun;
#[cfg(feature = "simulation")]
pub use simulation::simulate;

use crate::{Composite, Ends, Flow, Pipeline};

/// Starts a stage or a composite with one input and one output, under the name `stage`.
///
/// # Panics
///
/// If it fails validation.
///
/// # Cancel safety
///
/// If it is cancelled, no stage has started.
#[track_caller]
pub fn drive<C, I, O>(stage: C) -> impl Future<Output = (Feeder<I>, Probe<O>, TestRun)>
where
    C: Composite<Ports: Ends<I, O>>,
    I: Send + 'static,
    O: Send + 'static,
{
    drive_flow(|flow| flow.through("stage", stage))
}

/// Like [`drive`], for the stages that `build` adds to a flow.
///
/// # Panics
///
/// If they fail validation.
///
/// # Cancel safety
///
/// If it is cancelled, no stage has started.
#[track_caller]
pub fn drive_flow<I: Send + 'static, O: Send + 'static>(
    build: impl FnOnce(Flow<I>) -> Flow<O>,
) -> impl Future<Output = (Feeder<I>, Probe<O>, TestRun)> {
    let p = Pipeline::new();
    let (feeder, flow) = Feeder::new(&p);
    let probe = Probe::new(build(flow));
    let starting = TestRun::start(p);
    async { (feeder, probe, starting.await) }
}
