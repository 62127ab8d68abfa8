//! The error of a whole run.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::{BoxError, Fault, Taker, Undelivered};
use crate::engine::seam;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A pipeline, edit or tap failed validation, and had no effect. See [`Error::faults`].
    Invalid,
    /// A handler returned an error, which is the [`source`](std::error::Error::source).
    Stage,
    /// A stage panicked.
    Panic,
    /// Some stages wait only on each other's pipes or replies, or for room that only they could make.
    Deadlock,
    /// The pipe that closes a loop grew past the [loop limit](crate::Pipeline::loop_limit).
    LoopLimit,
    /// A pipe with [`Overflow::Fail`](crate::Overflow::Fail) was full.
    Overflow,
    /// A deadline passed. See [`Error::stuck`] and [`Error::undelivered`].
    Timeout,
    /// The run was aborted or dropped.
    Aborted,
    /// What was asked for is not there: a result before the run has succeeded or after it was
    /// taken, a source to take a signal, or a running stage to edit.
    Unavailable,
    /// A store could not be opened, read or written, or a file put in its place. The cause is the
    /// [`source`](std::error::Error::source).
    Store,
    /// The stages drained, but the result is not whole, so no file was replaced. Usually a shutdown
    /// has cut short a source that [would have ended](crate::Configure::endless).
    Incomplete,
}

/// Why a run did not succeed: its root cause, with the stage's name.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    stage: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    faults: Vec<Fault>,
    stuck: Vec<String>,
    undelivered: u64,
    /// The items that someone keeps, and those that the error itself does.
    taker: Option<Arc<Taker>>,
    items: Option<Undelivered>,
    /// It is its stage's error as it stands, and needs no wrapping.
    is_final: bool,
}

impl Error {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The stage where it happened, or the first that was stuck.
    pub fn stage(&self) -> Option<&str> {
        self.0.stage.as_ref().or(self.0.stuck.first()).map(String::as_str)
    }

    /// Everything that validation found. Empty unless the kind is [`ErrorKind::Invalid`].
    pub fn faults(&self) -> &[Fault] {
        &self.0.faults
    }

    /// The stages that missed a deadline or were deadlocked, and those that still block a thread.
    pub fn stuck(&self) -> &[String] {
        &self.0.stuck
    }

    /// How many items were left in pipes, read ahead by a [`Feed`](crate::Feed), in the hand of a
    /// cancelled handler, or [held by a stage](crate::StageContext::count_undelivered), as in a
    /// part batch or a call that is being retried. A batch that has left its stage is one item.
    /// Those that a [`Receiver`](crate::Receiver) can still read are not counted.
    pub fn undelivered(&self) -> u64 {
        self.0.undelivered
    }

    /// Takes out the undelivered items and messages of type `T`, as [`Undelivered::take`] does. They
    /// come with the error of a [shutdown](crate::RunHandle::shutdown), and of a stage that has
    /// [stopped alone](crate::Restart::or_stop).
    pub fn take_undelivered<T: 'static>(&self) -> Vec<T> {
        self.items().as_ref().map(Undelivered::take).unwrap_or_default()
    }

    /// How many of the [undelivered](Self::undelivered) items have not been
    /// [taken](Self::take_undelivered). One that a handler or a future had cannot be.
    pub fn unrecovered(&self) -> u64 {
        self.0.undelivered.saturating_sub(self.items().as_ref().map_or(0, Undelivered::taken))
    }

    /// An error that concerns no one stage.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            stage: None,
            source: None,
            faults: Vec::new(),
            stuck: Vec::new(),
            undelivered: 0,
            taker: None,
            items: None,
            is_final: false,
        }))
    }

    pub(crate) fn invalid(faults: Vec<Fault>) -> Self {
        Self::invalid_for("pipeline", faults)
    }

    pub(crate) fn invalid_for(what: &str, faults: Vec<Fault>) -> Self {
        let list: String = faults.iter().map(|fault| format!("\n  - {fault}")).collect();
        Self::new(ErrorKind::Invalid, format!("the {what} is invalid:{list}"))
            .with(|details| details.faults = faults)
    }

    pub(crate) fn failed(stage: &str, cause: BoxError) -> Self {
        if let Some(own) =
            cause.downcast_ref::<Self>().filter(|it| it.0.is_final && it.stage() == Some(stage))
        {
            return own.clone();
        }
        // A stage has found it itself. Another run's deadlock would name a stage already.
        let is_own_deadlock = |it: &&Self| it.kind() == ErrorKind::Deadlock && it.stage().is_none();
        if let Some(deadlock) = cause.downcast_ref().filter(is_own_deadlock) {
            return deadlock.clone().with_stuck("waiting", vec![stage.to_owned()]);
        }
        Self::new(ErrorKind::Stage, format!("stage `{stage}` failed: {cause}"))
            .at(stage)
            .with(|details| details.source = Some(cause.into()))
    }

    pub(crate) fn of_store(action: &str, cause: BoxError) -> Self {
        Self::new(ErrorKind::Store, format!("cannot {action}: {cause}"))
            .with(|details| details.source = Some(cause.into()))
    }

    /// The error for a panic that was caught in `stage`.
    pub fn panicked(stage: &str, payload: &(dyn Any + Send)) -> Self {
        let message = format!("stage `{stage}` panicked: {}", seam::panic_text(payload));
        seam::reach(seam::Point::Panic(&message));
        Self::new(ErrorKind::Panic, message).at(stage)
    }

    pub(crate) fn overflowed(stage: &str, pipe: &str) -> Self {
        let message = format!("`{pipe}` was full, and its overflow policy is to fail");
        Self::new(ErrorKind::Overflow, message).at(stage)
    }

    /// A stage's error or panic, as a reason to refuse its graph.
    pub(crate) fn as_fault(&self) -> Fault {
        let why = self.0.source.as_ref().map_or_else(|| self.to_string(), ToString::to_string);
        Fault::of_stage(self.stage().unwrap_or_default(), why)
    }

    /// For the failure of the stage of one key.
    pub(crate) fn of_key(self, key: &impl fmt::Debug) -> Self {
        self.with(|details| {
            details.message = format!("for the key {key:?}, {}", details.message);
            details.is_final = true;
        })
    }

    pub(crate) fn at(self, stage: &str) -> Self {
        self.with(|details| details.stage = Some(stage.to_owned()))
    }

    /// Passes each name in backticks, and what is between them, through `label`.
    pub(crate) fn relabelled(self, label: impl Fn(&str) -> String) -> Self {
        let message = self.0.message.split('`').map(label).collect::<Vec<_>>().join("`");
        self.with(|details| details.message = message)
    }

    /// Names `stages` as stuck, after the words in `how`.
    pub(crate) fn with_stuck(self, how: &str, stages: Vec<String>) -> Self {
        if stages.is_empty() {
            return self;
        }
        self.with(|details| {
            details.message += &format!("; {how}: `{}`", stages.join("`, `"));
            for stage in stages {
                if !details.stuck.contains(&stage) {
                    details.stuck.push(stage);
                }
            }
        })
    }

    /// Names the first few of the `results` that were held back.
    pub(crate) fn with_unpublished<'a>(
        self,
        results: impl ExactSizeIterator<Item = &'a str>,
    ) -> Self {
        const SHOWN: usize = 5;
        let more = match results.len() {
            0 => return self,
            1..=SHOWN => String::new(),
            all => format!(" and {} more", all - SHOWN),
        };
        let names = results.take(SHOWN).collect::<Vec<_>>().join("`, `");
        self.with(|details| details.message += &format!("; left as before: `{names}`{more}"))
    }

    pub(crate) fn with_undelivered(self, items: u64) -> Self {
        self.with(|details| {
            details.undelivered = items;
            // After a failure the count depends on timing, and the message should not.
            if matches!(details.kind, ErrorKind::Timeout | ErrorKind::Aborted) {
                details.message += &format!("; items not delivered: {items}");
            }
        })
    }

    fn items(&self) -> Option<Undelivered> {
        self.0.items.clone().or_else(|| self.0.taker.as_ref()?.get())
    }

    pub(crate) fn with_taker(self, taker: &Arc<Taker>) -> Self {
        self.with(|details| details.taker = Some(Arc::clone(taker)))
    }

    pub(crate) fn with_items(self, items: Undelivered) -> Self {
        self.with(|details| details.items = Some(items))
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Readable, because `unwrap` and `main` print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
