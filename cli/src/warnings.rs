//! Shows the library's warnings on standard error, a few of each kind at a time.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::terminal::{grouped, say};

const PERIOD: Duration = Duration::from_secs(10);
const MOST_IN_A_PERIOD: u32 = 5;

/// A place in the code, and the stage that came to it.
type Kind = (Identifier, String);

struct Tally {
    since: Instant,
    shown: u32,
    hidden: u64,
    /// Of the last that was shown.
    title: String,
}

impl Tally {
    fn say_hidden(&mut self) {
        match std::mem::take(&mut self.hidden) {
            0 => {}
            hidden => say(format_args!("{} ({} more, not shown)", self.title, grouped(hidden))),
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
            *metadata.level() <= Level::WARN
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let Some(span) = cx.span(id) else { return };
        attributes.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "name" {
                span.extensions_mut().replace(StageName(format!("stage `{value:?}`: ")));
            }
        });
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let stage = cx.event_span(event);
        let stage = stage.and_then(|span| Some(span.extensions().get::<StageName>()?.0.clone()));
        let (stage, now) = (stage.unwrap_or_default(), Instant::now());
        let mut words = Words::default();
        event.record(&mut words);
        let mut tallies = tallies();
        let fresh = || Tally { since: now, shown: 0, hidden: 0, title: String::new() };
        let tally =
            tallies.entry((event.metadata().callsite(), stage.clone())).or_insert_with(fresh);
        if now.duration_since(tally.since) >= PERIOD {
            tally.say_hidden();
            *tally = fresh();
        }
        if tally.shown == MOST_IN_A_PERIOD {
            tally.hidden += 1;
            return;
        }
        tally.shown += 1;
        tally.title = format!("warning: {stage}{}", words.message);
        say(format_args!("{}{}", tally.title, words.details));
    }
}

#[derive(Default)]
struct Words {
    message: String,
    details: String,
}

impl Visit for Words {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.details, "; {name}: {value:?}"),
        };
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }
}
