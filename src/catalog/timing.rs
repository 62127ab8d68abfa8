//! Stages that go by the clock.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{IN_A_STAGE, Keys, distinct, keyed, passing_on, wrap};
use crate::config::{
    Build, FieldRule, Footprint, Interval, Problem, Recovery, Registry, StageType,
};
use crate::extend::{ItemOrigin, system_time};
use crate::record::{Names, Record, Text, Value};
use crate::stages::{self, BatchLimits, HeldBytes};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Time";
    registry.register::<Clock>(FAMILY, "clock");
    registry.register::<Delay>(FAMILY, "delay");
    registry.register::<Throttle>(FAMILY, "throttle");
    registry.register::<Debounce>(FAMILY, "debounce");
    registry.register::<IdleTimeout>(FAMILY, "idle_timeout");
    registry.register::<Throughput>(FAMILY, "throughput");
    registry.register::<Batch>(FAMILY, "batch");
}

/// Emits a record `{tick, time}` once a period, until the run is stopped.
///
/// `tick` counts from 0. Ticks that find the pipe full are skipped. Set `auxiliary: true` to have
/// it end with the other sources.
#[derive(Deserialize, JsonSchema)]
struct Clock {
    /// The time between records, and before the first. It is at least `1ms`.
    period: Interval,
}

impl StageType for Clock {
    const INPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let names = Names::new(["tick", "time"]).unwrap_or_default();
        let ticks = cx.pipeline().clock(self.period.0).enumerate();
        cx.output(
            ticks.map(move |(tick, _)| {
                names.record(vec![(tick as u64).into(), system_time().into()])
            }),
        );
        Ok(())
    }
}

/// Passes each record on a fixed time after it came.
#[derive(Deserialize, JsonSchema)]
struct Delay {
    /// How long each record waits.
    duration: Interval,
    /// How many may wait at once. Further ones stay in the pipe. The default is 10,000.
    max_records: Option<NonZeroUsize>,
    /// The same in bytes. The default is 128 MiB.
    max_bytes: Option<NonZeroUsize>,
}

impl StageType for Delay {
    const IS_STATELESS: bool = true;

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let bytes = self.max_bytes.map_or(IN_A_STAGE, NonZeroUsize::get);
        let bytes = HeldBytes::at_most(bytes, Record::footprint);
        let limit = self.max_records.map_or(10_000, NonZeroUsize::get);
        wrap(cx, |records| records.delay_within(self.duration.0, limit, bytes))
    }
}

/// Limits the rate of records, and spaces them evenly.
#[derive(Deserialize, JsonSchema)]
struct Throttle {
    /// How many records may pass in each period.
    rate: NonZeroUsize,
    /// The period. The default is `1s`.
    period: Option<Interval>,
    /// How many may pass at once, at the start and after a lull. The default is 1.
    burst: Option<usize>,
    /// Drops and counts a record that comes too soon, which otherwise waits.
    #[serde(default)]
    drop: bool,
}

passing_on!(Throttle, opaque, |it, records| {
    let period = it.period.map_or(Duration::from_secs(1), |period| period.0);
    let limit = stages::Throttle::new(it.rate.get(), period).burst(it.burst.unwrap_or(1));
    records.throttle(if it.drop { limit.dropping() } else { limit })
});

/// Passes only the last record of each flurry.
#[derive(Deserialize, JsonSchema)]
struct Debounce {
    /// How long no other record must follow.
    quiet: Interval,
}

passing_on!(Debounce, opaque, |it, records| records.debounce(it.quiet.0));

/// Passes records on, and fails the run when none comes for too long.
#[derive(Deserialize, JsonSchema)]
struct IdleTimeout {
    /// The longest wait, from the start and from each record.
    timeout: Interval,
}

passing_on!(IdleTimeout, opaque, |it, records| records.idle_timeout(it.timeout.0));

/// Passes records on, and emits `{records, seconds, per_second}` to the port `rate` each period.
#[derive(Deserialize, JsonSchema)]
struct Throughput {
    /// The time between readings. The end of the input gives a last one.
    period: Interval,
}

const READING: [&str; 3] = ["records", "seconds", "per_second"];

impl StageType for Throughput {
    const OUTPUTS: &[&str] = &["out", "rate"];

    fn output_fields(&self) -> FieldRule {
        FieldRule::new(|asked| match asked.output() {
            "rate" => Names::new(READING).ok(),
            _ => asked.input("in"),
        })
    }

    fn recovery(&self) -> Recovery {
        Recovery::Unaffected
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let names = Names::new(READING).unwrap_or_default();
        let (records, readings) = cx.input().throughput(self.period.0);
        cx.output(records);
        cx.named_output(
            "rate",
            readings.map(move |reading| {
                let seconds = reading.elapsed().as_secs_f64();
                names.record(vec![
                    reading.items().into(),
                    seconds.into(),
                    reading.per_second().into(),
                ])
            }),
        );
        Ok(())
    }
}

/// Gathers records into one that has the fields of `by`, and the list `records`.
#[derive(Deserialize, JsonSchema)]
struct Batch {
    /// The most records in a batch.
    size: usize,
    /// Sends a batch this long after its first record, even if it is not full. The default is to
    /// wait.
    timeout: Option<Interval>,
    /// Gives the records that agree in these fields batches of their own.
    #[serde(default)]
    by: Vec<Text>,
    /// How many batches may be open. One more sends the idlest early. The default is 10,000.
    max_keys: Option<usize>,
}

impl StageType for Batch {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(self.by.iter().map(Text::as_ref).chain(["records"]))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let names = distinct("by", self.by.iter().map(Text::as_ref).chain(["records"]))?;
        let limits =
            BatchLimits::new(self.size, self.timeout.map_or(Duration::MAX, |limit| limit.0));
        let (keys, max_keys) = (Keys::new(&self.by), self.max_keys.unwrap_or(10_000));
        let batches =
            keyed(cx, "in", &self.by).batch_by_key(limits, max_keys, |(key, _)| key.clone());
        let batches = batches.bounded_in_bytes().map(move |(key, batch)| {
            let origin = ItemOrigin::of_batch(batch.iter().map(|(_, record)| &record.origin));
            let records = Value::List(batch.into_iter().map(|(_, record)| record.into()).collect());
            names
                .record(keys.values(&key).iter().cloned().chain([records]).collect())
                .with_origin(origin)
        });
        cx.starts_an_order(Duration::MAX);
        cx.output(batches.capacity(2));
        Ok(())
    }
}
