//! Doing the work of stages ahead, on the threads that read a file.
//!
//! A stage [offers](Offer) what it does to each record by itself. A reader takes the offers of the line
//! of stages below it, and has threads do all of that to blocks of its file, in one record's memory. The
//! result of each stretch of ordinary lines is a [`Segment`], which then passes through the pipes as
//! [packed](crate::extend::Packed) records. Each stage only counts them, and the last takes the result.
//!
//! It is never more than a guess. A line on which anything fails is left to the stages themselves, and a
//! segment that meets a tap, or a stage that it was not made for, is read again as plain records. So edits,
//! errors and checkpoints need not know of it.

mod offer;
mod plan;
mod segment;
mod stepper;
mod worker;

pub use offer::Step;
pub(crate) use offer::{Encode, Offer, Work};
pub(crate) use plan::{Chain, plan, plan_nothing};
pub(crate) use segment::{Made, Segment, Wholes};
pub(super) use stepper::Stepper;
pub(crate) use worker::{Job, Part};
