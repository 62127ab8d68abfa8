//! Seeded records with awkward values of every kind, to send through a format or a connector.
#![allow(dead_code)]

use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use teejoin::config::{PipelineFile, Registry};
use teejoin::record::{Date, Record, Value};

use crate::support::*;

/// The fields whose kinds JSON and CSV do not keep by themselves.
pub const TYPES: &str = "decimal: decimal, time: time, date: date";

const FIRST_SECOND: i64 = -62_135_596_800;
const LAST_SECOND: i64 = 253_402_300_799;

pub struct Generator {
    random: Rng,
    /// The step of its times, in nanoseconds.
    tick: u32,
}

impl Generator {
    /// `TEEJOIN_SEED` gives other records.
    pub fn new() -> Self {
        let seed = std::env::var("TEEJOIN_SEED").map_or(20, |seed| seed.parse().unwrap());
        Self { random: Rng::with_seed(seed), tick: 1 }
    }

    pub fn in_microseconds(self) -> Self {
        Self { tick: 1000, ..self }
    }

    /// Each has an `id`, a `text`, and a field for each other kind, which may be null.
    pub fn records(mut self) -> Vec<Record> {
        (0..200).map(|id| self.record(id)).collect()
    }

    fn record(&mut self, id: i64) -> Record {
        let mut record = Record::from_iter([("id", id.into()), ("text", self.text())]);
        let (decimal, time, date) = (self.decimal(), self.time(), self.date());
        for (name, value) in [
            ("bool", self.random.bool().into()),
            ("int", self.int()),
            ("float", self.float()),
            ("decimal", Value::Decimal(decimal.parse().unwrap())),
            ("time", time.into()),
            ("date", date.into()),
            ("number", self.number()),
            ("nested", self.nested(3)),
        ] {
            record.set(name, if self.random.u8(..10) == 0 { Value::Null } else { value });
        }
        record
    }

    /// One of the `edges` in a third of all cases.
    fn either<T: Copy>(&mut self, edges: &[T], other: impl FnOnce(&mut Rng) -> T) -> T {
        match self.random.u8(..3) {
            0 => *self.random.choice(edges).unwrap(),
            _ => other(&mut self.random),
        }
    }

    fn int(&mut self) -> Value {
        let edges = [0, -1, i64::MIN, i64::MAX, (1 << 53) + 1];
        self.either(&edges, |random| random.i64(..) >> random.u8(..64)).into()
    }

    fn float(&mut self) -> Value {
        let edges = [-0.0, 1.0, 0.1 + 0.2, 1.234, 1e21, 5e-324, f64::MAX];
        let float = self.either(&edges, |random| f64::from_bits(random.u64(..)));
        if float.is_finite() { float } else { 0.5 }.into()
    }

    fn digits(&mut self, most: usize) -> String {
        let count = self.random.usize(1..=most);
        (0..count).map(|_| char::from(*self.random.choice(b"0000123456789").unwrap())).collect()
    }

    fn decimal(&mut self) -> String {
        let most = *self.random.choice(&[2, 9, 30]).unwrap();
        let (sign, whole) = (if self.random.bool() { "-" } else { "" }, self.digits(most));
        let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
        let fraction =
            if self.random.u8(..4) == 0 { "" } else { &format!(".{}", self.digits(most)) };
        format!("{sign}{whole}{fraction}")
    }

    /// Anything that JSON's grammar allows.
    fn number(&mut self) -> Value {
        let exponent = self.either(&["e3", "E+02", "e-7", "e400", "e-400"], |_| "");
        let token = self.decimal() + exponent;
        let value: Value = serde_json::from_str(&token).unwrap();
        assert_eq!(value.to_string(), token);
        value
    }

    fn time(&mut self) -> SystemTime {
        let edges = [FIRST_SECOND, -1, 0, LAST_SECOND];
        let second = self.either(&edges, |random| random.i64(FIRST_SECOND..=LAST_SECOND));
        let nanos = self.either(&[0, 500_000_000, 999_999_999], |it| it.u32(..1_000_000_000));
        let since = Duration::from_secs(second.unsigned_abs());
        let whole = if second < 0 { UNIX_EPOCH - since } else { UNIX_EPOCH + since };
        whole + Duration::new(0, nanos - nanos % self.tick)
    }

    fn date(&mut self) -> Date {
        let edges = [(1, 1, 1), (1582, 10, 10), (1969, 12, 31), (2000, 2, 29), (9999, 12, 31)];
        let any = |it: &mut Rng| (it.i16(1..=9999), it.i8(1..=12), it.i8(1..=28));
        let (year, month, day) = self.either(&edges, any);
        Date::new(year, month, day).unwrap()
    }

    fn text(&mut self) -> Value {
        const PIECES: [&str; 26] = [
            "a", " ", ",", ";", "\t", "\"", "'", "\\", "\\N", "\n", "\r\n", "\r", "#", "{", "}",
            "=1", "-", "007", "1.50", "NULL", "NaN", "é", "😀", "\u{feff}", "\u{2028}", "\u{1b}",
        ];
        let count = self.random.usize(..5);
        (0..count).map(|_| *self.random.choice(&PIECES).unwrap()).collect::<String>().into()
    }

    fn nested(&mut self, depth: u8) -> Value {
        let count = self.random.usize(..4);
        match self.random.u8(..if depth == 0 { 3 } else { 7 }) {
            0 => Value::Null,
            1 => self.text(),
            2 => self.number(),
            3 | 4 => Value::List((0..count).map(|_| self.nested(depth - 1)).collect()),
            _ => {
                let names = ["z", "", "a \"b\""].into_iter().take(count);
                names.map(|name| (name, self.nested(depth - 1))).collect::<Record>().into()
            }
        }
    }
}

/// Runs `stages`, which read the stage `source`, to their end.
pub async fn send(records: &[Record], stages: &str) {
    let text = format!("version: 1\nstages:{stages}\n        source: {{ type: input }}\n");
    let mut loaded = load(&text).await;
    let sender = loaded.sender("source").unwrap();
    let live = loaded.start().await.unwrap();
    let ((), result) = tokio::join!(feed(sender, records), live.wait());
    result.unwrap();
}

/// Checks that the stage `back` gives the `records`, in any order. If `stages` read the stage
/// `source`, that sends them. The stages are indented by eight, and `head` goes before them.
pub async fn assert_come_back(records: &[Record], head: &str, stages: &str) {
    let source = if stages.contains("[source]") { "source: { type: input }" } else { "" };
    let mut loaded = load(&format!(
        "version: 1\n{head}\nstages:{stages}
        {source}
        typed: {{ type: convert, inputs: [back], types: {{ {TYPES} }} }}
        out: {{ type: output, inputs: [typed] }}"
    ))
    .await;
    let (sender, out) = (loaded.sender("source").ok(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.unwrap();
    let feeding = stream::iter(sender).for_each(|sender| feed(sender, records));
    let ((), mut back) = tokio::join!(feeding, out.take(records.len()).collect::<Vec<_>>());
    assert_eq!(back.len(), records.len(), "{:?}", live.wait().await.err());
    back.sort_by_key(|record| record.get("id").and_then(Value::as_int));
    for (back, sent) in back.into_iter().zip(records) {
        let is_same = Value::from(back.clone()).is_identical(&sent.clone().into());
        assert!(is_same, "{stages}\nsent {sent:?}\n got {back:?}");
    }
}

async fn load(text: &str) -> teejoin::config::Loaded {
    Registry::new().load(&PipelineFile::parse("test.yaml", text).unwrap()).await.unwrap()
}

/// A run that stops reading says why itself.
async fn feed(sender: teejoin::Sender<Record>, records: &[Record]) {
    for record in records {
        let _ = sender.send(record.clone()).await;
    }
}
