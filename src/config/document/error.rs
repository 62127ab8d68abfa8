//! What is wrong with a pipeline file, and where.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::{Expected, Unexpected};

use super::span::Span;
use super::suggest::suggestion;
use crate::config::printable;

/// The search for more stops here, since each suggestion takes time.
pub(crate) const MOST_PROBLEMS: usize = 100;

/// Everything that was found wrong. It displays each problem with the text that it is about.
#[derive(Clone)]
pub struct Error {
    problems: Vec<Problem>,
}

/// One thing wrong with a pipeline file.
#[derive(Clone, Debug)]
pub struct Problem(pub(crate) Box<Details>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    message: String,
    help: Option<String>,
    pub span: Option<Span>,
    pub stage: Option<String>,
    /// The way from a stage's settings to the one at fault.
    pub keys: Vec<String>,
    pub setting: Option<String>,
    /// The line and column in that setting's text.
    pub within: Option<(usize, usize)>,
    pub needs_restart: bool,
}

impl Problem {
    /// One that says `message`. The loader gives it the stage and the place.
    pub fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Details { message: message.to_string(), ..Details::default() }))
    }

    /// Blames a stage's setting, or one within it as in `time.format`.
    pub fn of_setting(path: &str, message: impl fmt::Display) -> Self {
        let mut problem = Self::new(message);
        problem.0.keys = path.split('.').map(str::to_owned).collect();
        problem
    }

    /// Says that `name` is no `what`, and suggests the nearest that is, or else lists them.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let mut problem = Self::new(format_args!("there is no {what} `{name}`"));
        problem.0.help = suggestion(name, known);
        problem
    }

    /// Adds what might mend it.
    #[must_use]
    pub fn with_help(mut self, help: impl fmt::Display) -> Self {
        self.0.help = Some(help.to_string());
        self
    }

    /// Gives it a place, unless it has a closer one.
    pub(crate) fn at(mut self, span: &Span) -> Self {
        self.0.span.get_or_insert_with(|| span.clone());
        self
    }

    pub(crate) fn in_stage(mut self, stage: &str) -> Self {
        self.0.stage.get_or_insert_with(|| stage.to_owned());
        self
    }

    pub(crate) fn restart(mut self) -> Self {
        self.0.needs_restart = true;
        self.0.help.get_or_insert_with(|| "to make this change, start the run again".into());
        self
    }

    /// The file is sound, but the run cannot change to it.
    pub fn needs_restart(&self) -> bool {
        self.0.needs_restart
    }

    /// What is wrong, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What might mend it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The stage that it is about.
    pub fn stage(&self) -> Option<&str> {
        self.0.stage.as_deref()
    }

    /// The setting of that stage that it is in.
    pub fn setting(&self) -> Option<&str> {
        self.0.setting.as_deref()
    }

    /// Its line and column within that setting's text, such as a script, counted from 1.
    pub fn position_in_setting(&self) -> Option<(usize, usize)> {
        self.0.within
    }

    /// Its line and column in the file, counted from 1.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.0.span.as_ref().map(Span::position)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, help, span, stage, .. } = &*self.0;
        let title =
            stage.as_ref().map_or(message.clone(), |stage| format!("stage `{stage}`: {message}"));
        let title = printable(title);
        let snippet = span.as_ref().map(|span| {
            let text = span.text();
            let first_line =
                span.range.start..span.range.start + text.find('\n').unwrap_or(text.len());
            let mark = AnnotationKind::Primary.span(first_line);
            Snippet::source(super::secrets::masked(&span.source.text))
                .path(printable(&span.source.name))
                .annotation(mark)
        });
        let group = Group::with_title(Level::ERROR.primary_title(&title)).elements(snippet);
        let group = group.elements(help.iter().map(|help| Level::HELP.message(printable(help))));
        let lines: Vec<_> = Renderer::plain().render(&[group]).lines().map(printable).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problem {}

#[doc(hidden)]
impl serde::de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    /// serde's own words name a type of Rust.
    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        match found {
            Unexpected::Unsigned(0) => {
                Self::new("expected a whole number of at least 1, found `0`")
            }
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => {
                Self::new("the number is out of range for this setting")
            }
            _ => Self::new(format_args!("expected {expected}, found {found}")),
        }
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("choice", name, known.iter().copied())
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("setting", name, known.iter().copied())
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format_args!("the setting `{name}` is missing"))
    }
}

impl Error {
    /// One with a single problem, which has no place in the file.
    pub fn new(message: impl fmt::Display) -> Self {
        Problem::new(message).into()
    }

    /// `Ok` if there are none.
    pub(crate) fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems }) }
    }

    /// The problems. There is at least one.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem] }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        let shown: Vec<_> = self.problems.iter().take(SHOWN).map(Problem::to_string).collect();
        f.write_str(&shown.join("\n\n"))?;
        match self.problems.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, "\n\nand {more} more"),
        }
    }
}

/// As it displays, since `main` and `unwrap` print this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Error {}
