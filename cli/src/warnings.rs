//! Logs the library's events. Of its warnings it shows a few of each kind at a time.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;
use teejoin::config::printable;
use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::log::{self, Entry, Level};
use crate::terminal::grouped;

const PERIOD: Duration = Duration::from_secs(10);
const MOST_IN_A_PERIOD: u32 = 5;

/// A place in the code, and the stage that came to it.
type Kind = (Identifier, Option<String>);

struct Tally {
    since: Instant,
    shown: u32,
    hidden: u64,
    last_shown: Entry,
}

impl Tally {
    fn say_hidden(&mut self) {
        if let hidden @ 1.. = std::mem::take(&mut self.hidden) {
            let message =
                format!("{} ({} more, not shown)", self.last_shown.message, grouped(hidden));
            Entry { message, fields: Vec::new(), ..self.last_shown.clone() }.write();
        }
    }
}

fn tallies() -> MutexGuard<'static, HashMap<Kind, Tally>> {
    static TALLIES: LazyLock<Mutex<HashMap<Kind, Tally>>> = LazyLock::new(Mutex::default);
    TALLIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does nothing if the program has a subscriber of its own.
pub fn show() {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Warnings));
}

pub fn count_the_hidden() {
    tallies().values_mut().for_each(Tally::say_hidden);
}

struct Warnings;

struct StageName(String);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        if metadata.is_span() {
            metadata.name() == "stage"
        } else {
            // What the clients of brokers say below a warning may hold a password.
            let level = level_of(metadata);
            log::shows(level) && (level <= Level::Warn || metadata.target().starts_with("teejoin"))
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(if log::shows(Level::Debug) { LevelFilter::DEBUG } else { LevelFilter::INFO })
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let Some(span) = cx.span(id) else { return };
        attributes.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "name" {
                span.extensions_mut().replace(StageName(format!("{value:?}")));
            }
        });
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let stage = cx.event_span(event);
        let stage = stage.and_then(|span| Some(span.extensions().get::<StageName>()?.0.clone()));
        let (level, now) = (level_of(event.metadata()), Instant::now());
        let mut entry = Entry { level, stage, message: String::new(), fields: Vec::new() };
        event.record(&mut entry);
        if level > Level::Warn {
            return entry.write();
        }
        let mut tallies = tallies();
        let fresh = || Tally { since: now, shown: 0, hidden: 0, last_shown: entry.clone() };
        let kind = (event.metadata().callsite(), entry.stage.clone());
        let tally = tallies.entry(kind).or_insert_with(fresh);
        if now.duration_since(tally.since) >= PERIOD {
            tally.say_hidden();
            *tally = fresh();
        }
        if tally.shown == MOST_IN_A_PERIOD {
            tally.hidden += 1;
            return;
        }
        (tally.shown, tally.last_shown) = (tally.shown + 1, entry.clone());
        entry.write();
    }
}

/// Only what ends the run is an error, and that is reported at its end.
fn level_of(metadata: &Metadata<'_>) -> Level {
    match *metadata.level() {
        tracing::Level::ERROR | tracing::Level::WARN => Level::Warn,
        tracing::Level::INFO => Level::Info,
        _ => Level::Debug,
    }
}

impl Visit for Entry {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" if log::is_json() => self.message = value.into(),
            "message" => self.message = printable(value),
            name => self.fields.push((name, value.into())),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), Value::from(value)));
    }
}
