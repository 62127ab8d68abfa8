//! What a stage does to the fields of its records, as far as its settings show.
#![cfg_attr(not(feature = "optimize"), allow(dead_code))]

use crate::record::Text;
use crate::script::ir::{FieldSet, Program};
use crate::script::{Kind, Script};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Sends one record for each, or fails. It has no state and no other effect.
    Map,
    /// The same, but it changes nothing and may drop the record.
    Filter,
    Other,
}

/// Which fields of a record go on, apart from those that are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passes {
    All,
    /// All of them, but only by this output.
    On(&'static str),
    /// Those that it reads.
    Read,
    Nothing,
}

#[derive(Clone, Debug)]
pub(crate) struct Effects {
    pub role: Role,
    /// Those on whose value or presence it depends.
    pub reads: FieldSet,
    /// Those that it sets or removes: in every record, unless it has a script.
    pub writes: FieldSet,
    pub passes: Passes,
    /// Its one script, if that keeps to the subset.
    pub script: Option<(String, Program)>,
    /// Ordered copies of it do what it does.
    pub may_replicate: bool,
    /// It passes a record on which it fails.
    pub keeps_on_error: bool,
    pub kernel: Option<KernelFacts>,
}

/// Of a stage that a GPU could run.
#[derive(Clone, Debug)]
pub(crate) struct KernelFacts {
    /// On each element.
    pub operations: usize,
    /// The one that it reads, and the one that it writes.
    pub fields: [Text; 2],
    /// `None` if the file leaves that open.
    pub is_on_gpu: Option<bool>,
}

impl Effects {
    /// It may do anything.
    pub fn opaque() -> Self {
        Self { reads: FieldSet::all(), writes: FieldSet::all(), ..Self::reading::<&str>([]) }
    }

    /// It looks at these fields, and passes records on as they are.
    pub fn reading<N: AsRef<str>>(fields: impl IntoIterator<Item = N>) -> Self {
        Self {
            role: Role::Other,
            reads: named(fields),
            writes: FieldSet::default(),
            passes: Passes::All,
            script: None,
            may_replicate: false,
            keeps_on_error: false,
            kernel: None,
        }
    }

    /// It looks at no field.
    pub fn blind() -> Self {
        Self::reading::<&str>([])
    }

    /// It compares records by these fields, or by all if there are none.
    pub fn comparing(by: &[Text]) -> Self {
        if by.is_empty() { Self::opaque() } else { Self::reading(by) }
    }

    pub fn writing<N: AsRef<str>>(self, fields: impl IntoIterator<Item = N>) -> Self {
        Self { writes: named(fields), ..self }
    }

    pub fn passing(self, passes: Passes) -> Self {
        Self { passes, ..self }
    }

    /// Makes it a [`Role::Map`].
    pub fn pure(self) -> Self {
        Self { role: Role::Map, may_replicate: true, ..self }
    }

    pub fn of_script(source: &str, kind: Kind) -> Self {
        let may_replicate = kind != Kind::Stateful;
        let script = Script::compile(source, kind).ok();
        let Some(program) = script.as_ref().and_then(Script::program) else {
            let may_print = ["print", "debug"].iter().any(|word| source.contains(word));
            return Self { may_replicate: may_replicate && !may_print, ..Self::opaque() };
        };
        let access = program.access();
        let (role, writes, passes) = match kind {
            Kind::Condition => (Role::Filter, FieldSet::default(), Passes::All),
            Kind::Update => (Role::Map, access.writes, Passes::All),
            Kind::Stateful => (Role::Other, access.writes, Passes::All),
            Kind::Expansion => (Role::Other, FieldSet::default(), Passes::Nothing),
        };
        let (reads, script) = (access.reads, Some((source.to_owned(), program.clone())));
        Self {
            role,
            reads,
            writes,
            passes,
            script,
            may_replicate,
            keeps_on_error: false,
            kernel: None,
        }
    }
}

fn named<N: AsRef<str>>(fields: impl IntoIterator<Item = N>) -> FieldSet {
    FieldSet {
        named: fields.into_iter().map(|name| name.as_ref().into()).collect(),
        is_open: false,
    }
}
