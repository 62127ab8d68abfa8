//! A stage as it was declared.

use syn::{DeriveInput, Ident, Type};

pub struct Stage<'a> {
    pub input: &'a DeriveInput,
    pub fields: Vec<Field<'a>>,
    /// Types of fields that have no attribute but are named like a port.
    pub unmarked: Vec<&'a Type>,
    pub signals: Vec<(Type, Ident)>,
    pub messages: Vec<Message>,
    /// The word `new` of `#[stage(new)]`, or the name in `#[stage(new = name)]`.
    pub constructor: Option<Ident>,
    /// The unmarked fields, each with whether it has `#[stage(default)]`.
    pub state: Vec<(&'a syn::Field, bool)>,
    /// Those among them that have `#[state]`.
    pub saved: Vec<Saved<'a>>,
    /// Each `key = handler` of `#[stage(..)]`.
    pub hooks: Vec<(Ident, Ident)>,
}

/// `#[state(version = 2, migrate = function)]`.
pub struct Saved<'a> {
    pub field: &'a syn::Field,
    pub version: u32,
    pub migrate: Option<Ident>,
}

/// `#[message(Type -> Reply, handler, later)]`.
pub struct Message {
    pub ty: Type,
    pub reply: Type,
    pub handler: Ident,
    pub replies_later: bool,
}

/// A field with one of the derive's attributes.
pub struct Field<'a> {
    pub name: &'a Ident,
    pub declared: &'a syn::Field,
    pub attribute: &'a Ident,
    /// `None` if the type is none of ours.
    pub shape: Option<Shape<'a>>,
    pub handler: Option<Ident>,
    /// `key` or `key = handler`, after the handler.
    pub options: Vec<(Ident, Option<Ident>)>,
    /// The attribute's arguments did not parse, and that has been reported.
    pub garbled: bool,
}

#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub kind: Kind,
    pub grouped: bool,
    pub item: Option<&'a Type>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Input,
    Pull,
    Output,
    Feed,
    Tasks,
    Timer,
    Context,
    Variable,
}

impl Kind {
    pub fn attribute(self) -> &'static str {
        match self {
            Self::Input | Self::Pull => "input",
            Self::Output => "output",
            Self::Feed => "feed",
            Self::Tasks => "tasks",
            Self::Timer => "timer",
            Self::Context => "context",
            Self::Variable => "shared",
        }
    }

    pub fn is_port(self) -> bool {
        matches!(self, Self::Input | Self::Pull | Self::Output)
    }

    pub fn supplies_items(self) -> bool {
        matches!(self, Self::Input | Self::Feed)
    }
}

pub const FIELD_ATTRIBUTES: [&str; 7] =
    ["input", "output", "feed", "tasks", "timer", "context", "shared"];
pub const HOOKS: [&str; 12] = [
    "on_validate",
    "on_open",
    "on_start",
    "before_signal",
    "on_finish",
    "on_close",
    "on_checkpoint",
    "on_commit",
    "on_rewind",
    "on_restore",
    "on_reset",
    "checkpoints",
];

impl Field<'_> {
    pub fn option(&self, key: &str) -> Option<&(Ident, Option<Ident>)> {
        self.options.iter().find(|(name, _)| name == key)
    }
}
