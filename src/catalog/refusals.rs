//! The `errors` of a sink whose destination refuses a record.

use crate::config::{Build, Rejected, reject};
use crate::connect::batches::{Refusal, Refusals};
use crate::prelude::*;
use crate::record::Record;

/// An item of a sink, which has kept the record that it stands for.
pub(super) trait OfRecord: 'static {
    fn record(&self) -> &Record;
}

impl OfRecord for Record {
    fn record(&self) -> &Record {
        self
    }
}

pub(super) fn to_errors<T: OfRecord>(cx: &Build<'_>) -> Refusals<T, Record> {
    let name = cx.name();
    let report = move |refusal: Refusal<T>, errors: &mut Output<Record>, cx: &StageContext| {
        let rejected = Rejected::new(refusal.why, refusal.item.record().clone());
        reject(errors, cx, &name, rejected.in_the_file(refusal.in_full))
    };
    Refusals { report: Box::new(report), has_origin: |item| item.record().origin.is_known() }
}
