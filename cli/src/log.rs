//! The form of what goes to standard error: text, or a JSON object on each line.

use std::fmt::Display;
use std::sync::OnceLock;

use serde_json::{Map, Value};
use teejoin::config::printable;

use crate::terminal::write_lines;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

static CHOSEN: OnceLock<(Format, Level)> = OnceLock::new();

/// For a run. Any other command shows its warnings as text.
pub fn choose(format: Format, level: Level) {
    let _ = CHOSEN.set((format, level));
    if format == Format::Json {
        std::panic::set_hook(Box::new(|panic| line(Level::Error, panic)));
    }
}

pub fn is_json() -> bool {
    CHOSEN.get().is_some_and(|(format, _)| *format == Format::Json)
}

pub fn shows(level: Level) -> bool {
    level <= CHOSEN.get().map_or(Level::Warn, |(_, most)| *most)
}

/// A message that has nothing else to it. What it quotes must be [`printable`].
pub fn line(level: Level, message: impl Display) {
    Entry { level, stage: None, message: message.to_string(), fields: Vec::new() }.write();
}

#[derive(Clone)]
pub struct Entry {
    pub level: Level,
    pub stage: Option<String>,
    pub message: String,
    pub fields: Vec<(&'static str, Value)>,
}

impl Entry {
    pub fn write(self) {
        if shows(self.level) {
            let time = format!("{:.3}", jiff::Timestamp::now());
            write_lines(if is_json() { self.json(time) } else { self.text(time) });
        }
    }

    fn text(self, time: String) -> String {
        let label = ["error: ", "warning: ", "", "debug: "][self.level as usize];
        let time = if CHOSEN.get().is_some() { time + " " } else { String::new() };
        let stage = self.stage.map(|name| format!("stage `{}`: ", printable(name)));
        let fields = self.fields.iter().map(|(name, value)| match value {
            Value::String(text) => format!("; {name}: {}", printable(text)),
            other => format!("; {name}: {other}"),
        });
        let (stage, fields) = (stage.unwrap_or_default(), fields.collect::<String>());
        format!("{time}{label}{stage}{}{fields}", self.message)
    }

    fn json(self, time: String) -> String {
        let level = ["error", "warn", "info", "debug"][self.level as usize];
        let mut all = vec![("time", time.into()), ("level", level.into())];
        all.extend(self.stage.map(|name| ("stage", name.into())));
        all.push(("message", self.message.into()));
        let mut object: Map<_, _> = all.into_iter().map(|(name, it)| (name.into(), it)).collect();
        self.fields.into_iter().for_each(|(name, value)| _ = object.entry(name).or_insert(value));
        // As escapes of JSON, so that the line is neither changed nor obeyed by a terminal.
        let escaped = |c: char| match c.is_ascii() && c != '\x7f'
            || printable(c).len() == c.len_utf8()
        {
            true => c.to_string(),
            false => c.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect(),
        };
        Value::Object(object).to_string().chars().map(escaped).collect()
    }
}
