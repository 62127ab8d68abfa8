//! What a stage lets a reader's threads do for it.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use crate::config::registry::each::Rejected;
use crate::config::registry::effects::{Effects, Passes};
use crate::data::formats::Batch;
use crate::record::{Record, Text};
use crate::script::ir::FieldSet;
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::{Configure, StageContext};

/// What a stage does to each record by itself. See [`Build::step`](crate::config::Build::step).
pub trait Step: Clone + Send + 'static {
    /// Changes the record, and says whether it goes on.
    ///
    /// # Errors
    ///
    /// With the record as it came, which may be taken out of `record`.
    fn run(&mut self, record: &mut Record) -> Result<bool, Rejected>;

    /// False for as long as a record may change what it does to later ones.
    fn is_settled(&self) -> bool {
        true
    }

    /// Is shown some records before it gets them, so that it can have the processor fetch what it will
    /// need for all at once.
    fn foresee<'r>(&mut self, _records: impl Iterator<Item = &'r Record>) {}
}

impl<F: FnMut(&mut Record) -> Result<bool, Rejected> + Clone + Send + 'static> Step for F {
    #[inline]
    fn run(&mut self, record: &mut Record) -> Result<bool, Rejected> {
        self(record)
    }
}

pub(crate) trait AnyStep: Send {
    /// Leaves alive the records that it passes, and marks those that it drops. One that it
    /// fails on is neither. It stops when `wanted` has gone.
    fn run_all(&mut self, batch: &mut Batch<'_>, dropped: &mut [bool], wanted: Option<&Weak<()>>);
    fn copy(&self) -> Box<dyn AnyStep>;
}

impl<S: Step> AnyStep for S {
    fn run_all(&mut self, batch: &mut Batch<'_>, dropped: &mut [bool], wanted: Option<&Weak<()>>) {
        let (alive, records, mut passed) = (&mut batch.alive[..], &mut batch.records[..], 0);
        self.foresee(alive.iter().map(|row| &records[*row]));
        for at in (0..alive.len()).take_while(|_| wanted.is_none_or(|it| it.strong_count() > 0)) {
            let row = alive[at];
            // No branch depends on the answer, which cannot be predicted.
            if let Ok(passes) = self.run(&mut records[row]) {
                (alive[passed], dropped[row]) = (row, !passes);
                passed += usize::from(passes);
            }
        }
        batch.alive.truncate(passed);
    }

    fn copy(&self) -> Box<dyn AnyStep> {
        Box::new(self.clone())
    }
}

/// How a writer turns records into bytes.
pub(crate) trait Encode: Any + Send + Sync {
    /// Adds all of the record's bytes, or else none.
    fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> bool;
    fn writes_json(&self) -> bool;
    fn copy(&self) -> Box<dyn Encode>;
}

pub(crate) enum Work {
    Step(Mutex<Box<dyn AnyStep>>),
    /// The stage only looks at the fields that it reads.
    Look,
    Encode(Box<dyn Encode>),
}

impl Work {
    pub fn step(step: impl Step) -> Self {
        Self::Step(Mutex::new(Box::new(step)))
    }
}

pub(super) struct Terms {
    pub work: Work,
    pub reads: FieldSet,
    /// Other fields go on too.
    pub passes_fields: bool,
    pub changes_records: bool,
}

/// The offer of one stage, for its first input and its first output. It may be made as late as the stage
/// likes, and then stands.
#[derive(Clone, Default)]
pub(crate) struct Offer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    terms: OnceLock<Terms>,
    /// Time spent on it that the stage has not counted yet.
    nanos: AtomicU64,
}

impl Offer {
    /// Lets the readers above find it.
    pub fn post_at(&self, stage: &impl Configure) {
        let note = Arc::new(self.clone());
        stage.stage_ref().change(|node| node.note = Some(note));
    }

    pub fn make(&self, effects: &Effects, work: Work) {
        let (reads, passes_fields) = (effects.reads.clone(), effects.passes == Passes::All);
        let changes_records = !passes_fields || !effects.writes.is_empty();
        let _ = self.0.terms.set(Terms { work, reads, passes_fields, changes_records });
    }

    #[inline]
    pub fn is_made(&self) -> bool {
        self.terms().is_some()
    }

    /// The fields that a stage which only looks is shown, in their order.
    pub(super) fn shown(&self) -> impl Iterator<Item = Text> {
        self.terms().into_iter().flat_map(|terms| terms.reads.named.iter().cloned())
    }

    #[inline]
    pub(super) fn terms(&self) -> Option<&Terms> {
        self.0.terms.get()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn spend(&self, time: Duration) {
        self.0.nanos.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    /// Adds the time that has been spent on it to its stage's.
    pub fn account(&self, cx: &StageContext) {
        cx.count_busy(Duration::from_nanos(self.0.nanos.swap(0, Ordering::Relaxed)));
    }
}
