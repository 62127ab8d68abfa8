//! The stage behind [`Build::step`](crate::config::Build::step).

use super::offer::{Offer, Step, Work};
use super::segment::Segment;
use crate::config::registry::each::{inherit, reject};
use crate::config::registry::effects::Effects;
use crate::extend::Slice;
use crate::prelude::*;
use crate::record::{Record, Text};

#[derive(Stage)]
#[stage(new, on_open = offer_if_settled)]
pub(crate) struct Stepper<S: Step> {
    #[input(on_record, on_chunk = on_chunk)]
    input: Input<Record>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    cx: StageContext,
    name: Text,
    step: S,
    offer: Offer,
    /// Until it has made its offer, if it may.
    effects: Option<Effects>,
}

impl<S: Step> Stepper<S> {
    #[inline]
    fn offer_if_settled(&mut self) -> StageResult {
        if let Some(effects) = self.effects.take_if(|_| self.step.is_settled()) {
            self.offer.make(&effects, Work::step(self.step.clone()));
        }
        Ok(())
    }

    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        slice.take_packed(&mut self.input, |packed| {
            Segment::pass(packed, &self.offer, &self.cx, &mut self.out).err().unwrap_or_default()
        })
    }

    #[inline]
    fn on_record(&mut self, mut record: Record) -> StageResult {
        let origin = std::mem::take(&mut record.origin);
        match self.step.run(&mut record) {
            Ok(true) => {
                inherit(&mut record, origin);
                self.out.emit(record);
            }
            Ok(false) => {}
            Err(it) => reject(&mut self.errors, &self.cx, &self.name, it.with_origin(origin))?,
        }
        self.offer_if_settled()
    }
}
