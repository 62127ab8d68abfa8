//! What a stage does to the fields of its records, as far as its settings show.
#![cfg_attr(not(feature = "optimize"), allow(dead_code))]

use std::collections::BTreeSet;

use crate::record::Text;
use crate::script::Script;
use crate::script::ir::{FieldSet, Program};

pub use crate::script::Kind as ScriptKind;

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
#[non_exhaustive]
pub enum Passes {
    /// All of them.
    All,
    /// All of them, but only by this output.
    On(&'static str),
    /// Those that it reads.
    Read,
    /// None: what it sends is made anew, or it is a sink.
    Nothing,
}

/// What a stage does to the fields of its records. The optimiser moves work around it by that, so it
/// must claim no less than the stage does.
#[derive(Clone, Debug)]
#[must_use]
pub struct Effects {
    pub(crate) role: Role,
    /// Those on whose value or presence it depends.
    pub(crate) reads: FieldSet,
    /// Those that it sets or removes: in every record, unless it has a script.
    pub(crate) writes: FieldSet,
    pub(crate) passes: Passes,
    /// Its one script, if that keeps to the subset.
    pub(crate) script: Option<(String, Program)>,
    /// Ordered copies of it do what it does.
    pub(crate) may_replicate: bool,
    /// It passes a record on which it fails.
    pub(crate) keeps_on_error: bool,
    pub(crate) kernel: Option<KernelFacts>,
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

    /// It does what this script does to each record, and no more.
    pub fn of_script(source: &str, kind: ScriptKind) -> Self {
        let may_replicate = kind != ScriptKind::Stateful;
        let script = Script::compile(source, kind).ok();
        if script.as_ref().is_some_and(|script| !script.variables().is_empty()) {
            return Self::opaque();
        }
        let Some((script, access)) = script.and_then(|it| it.access().map(|access| (it, access)))
        else {
            let may_print = ["print", "debug"].iter().any(|word| source.contains(word));
            return Self::opaque().replicable(may_replicate && !may_print);
        };
        let (role, writes, passes) = match kind {
            ScriptKind::Condition => (Role::Filter, FieldSet::default(), Passes::All),
            ScriptKind::Update => (Role::Map, access.writes, Passes::All),
            ScriptKind::Stateful => (Role::Other, access.writes, Passes::All),
            ScriptKind::Expansion => (Role::Other, FieldSet::default(), Passes::Nothing),
        };
        let mut reads = access.reads;
        let Some(program) = script.program() else {
            // A field that a loop does not come to write keeps its value.
            reads.add(&writes);
            return Self { reads, writes, passes, may_replicate, ..Self::blind() };
        };
        let script = Some((source.to_owned(), program.clone()));
        Self { role, reads, writes, passes, script, may_replicate, ..Self::blind() }
    }

    /// Whether it passes on a record on which its script fails.
    pub fn keeping_on_error(self, keeps_on_error: bool) -> Self {
        Self { keeps_on_error, ..self }
    }

    /// It does so many `operations` on each element of the first field to make the second, which a
    /// GPU could. `is_on_gpu` is `None` if its settings leave that open.
    pub fn kernel(self, operations: usize, fields: [&str; 2], is_on_gpu: Option<bool>) -> Self {
        let fields = fields.map(Text::from);
        Self { kernel: Some(KernelFacts { operations, fields, is_on_gpu }), ..self }
    }

    /// It also looks at the fields that `other` does.
    pub fn also_reading_as(mut self, other: Self) -> Self {
        self.reads.add(&other.reads);
        self
    }

    /// It looks at these fields as well.
    pub fn also_reading<N: AsRef<str>>(mut self, fields: impl IntoIterator<Item = N>) -> Self {
        self.reads.add(&named(fields));
        self
    }

    /// It sets or removes these fields in every record.
    pub fn writing<N: AsRef<str>>(mut self, fields: impl IntoIterator<Item = N>) -> Self {
        let writes = named(fields);
        self.reads.is_open |= writes.is_open;
        Self { writes, ..self }
    }

    /// Says which of the other fields go on.
    pub fn passing(self, passes: Passes) -> Self {
        Self { passes, ..self }
    }

    /// It sends one record for each, or fails. It has no state and no other effect.
    pub fn pure(self) -> Self {
        Self { role: Role::Map, may_replicate: true, ..self }
    }

    /// Whether the optimiser may give it `replicas`, as it may a [`pure`](Self::pure) one.
    pub fn replicable(self, may_replicate: bool) -> Self {
        Self { may_replicate, ..self }
    }
}

/// A name with a dot may lead into other fields.
fn named<N: AsRef<str>>(fields: impl IntoIterator<Item = N>) -> FieldSet {
    let named: BTreeSet<Text> = fields.into_iter().map(|name| name.as_ref().into()).collect();
    FieldSet { is_open: named.iter().any(|name| name.contains('.')), named }
}
