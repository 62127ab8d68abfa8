//! Which fields the records of a port have, even if none has come.
//!
//! Each stage type has a [`FieldRule`], from the fields that it gets to those that it gives. A stage
//! asks when it needs the answer, since a reader learns its header only as it runs. What is not
//! certain is `None`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::effects::{Effects, Passes};
use super::outline::{ERRORS, Link};
use super::spec::Spec;
use crate::record::{Names, Record, Value};
use crate::script::Kind;
use crate::script::ir::{Expr, Program, Root, Statement};
use crate::sync::Mutex;

/// How many stages up a question goes, so that it fits the stack.
const DEEPEST: usize = 256;

/// What a rule is asked.
pub(crate) struct Question<'a> {
    pub output: &'a str,
    /// For each link to the stage, its input and its fields.
    links: Vec<(&'a str, Option<Names>)>,
}

impl Question<'_> {
    pub fn input(&self, name: &str) -> Option<Names> {
        agreed(self.links.iter().filter(|link| link.0 == name).map(|link| link.1.clone()))
    }

    pub fn every_input(&self) -> Option<Names> {
        agreed(self.links.iter().map(|link| link.1.clone()))
    }
}

/// The first, if all have the same names in some order.
pub(crate) fn agreed(all: impl IntoIterator<Item = Option<Names>>) -> Option<Names> {
    let mut all = all.into_iter();
    let first = all.next()??;
    let agrees = |other: Names| {
        other.len() == first.len() && other.iter().all(|name| first.position(name).is_some())
    };
    all.all(|other| other.is_some_and(agrees)).then_some(first)
}

type Answer = dyn Fn(&Question<'_>) -> Option<Names> + Send + Sync;

/// The fields of a stage's outputs. By default they are unknown.
#[derive(Clone, Default)]
pub(crate) struct FieldRule(Option<Arc<Answer>>);

impl FieldRule {
    pub fn new(answer: impl Fn(&Question<'_>) -> Option<Names> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(answer)))
    }

    /// Those that it gets.
    pub fn unchanged() -> Self {
        Self::new(|asked| asked.every_input())
    }

    /// These, whatever it gets.
    pub fn fixed<N: AsRef<str>>(names: impl IntoIterator<Item = N>) -> Self {
        let names = Names::new(names.into_iter().map(|name| name.as_ref().to_owned()));
        let names = names.ok().filter(|names| !names.is_empty());
        Self::new(move |_| names.clone())
    }

    /// Those that it gets, and then each of these that is new.
    pub fn adding<N: AsRef<str>>(names: impl IntoIterator<Item = N>) -> Self {
        let added: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        Self::new(move |asked| {
            let mut record = asked.every_input()?.record(Vec::new());
            added.iter().for_each(|name| record.set(name, Value::Null));
            Some(record.into_parts().0)
        })
    }

    /// For a stage that removes no field. Effects do not tell the order of several new ones.
    pub fn of_effects(Effects { passes, writes, script, .. }: Effects) -> Self {
        if passes != Passes::All || writes.is_open || script.is_some() {
            return Self::default();
        }
        Self::new(move |asked| {
            let own = asked.every_input()?;
            let new = writes.named.iter().filter(|name| own.position(name).is_none());
            let all = Names::new(own.iter().chain(new).cloned()).ok()?;
            (all.len() <= own.len() + 1).then_some(all)
        })
    }

    /// For a script that changes `r`. It is compiled only if someone asks.
    pub fn of_script(source: &str, kind: Kind) -> Self {
        let source = source.to_owned();
        let script = LazyLock::new(move || Effects::of_script(&source, kind).script);
        Self::new(move |asked| {
            let ((_, program), mut endings) = (script.as_ref()?, Vec::new());
            let last = follow(program, &program.body, asked.every_input(), &mut endings);
            agreed(endings.into_iter().chain(last))
        })
    }
}

/// The fields of `r` after `statements`, if their end is reached. Each `return` adds to `endings`.
fn follow(
    program: &Program,
    statements: &[Statement],
    mut names: Option<Names>,
    endings: &mut Vec<Option<Names>>,
) -> Option<Option<Names>> {
    let changed = |names: Option<Names>, change: &dyn Fn(&mut Record)| {
        let mut record = names?.record(Vec::new());
        change(&mut record);
        Some(record.into_parts().0)
    };
    for statement in statements {
        names = match statement {
            Statement::Set(at, _) if at.root == Root::Record && at.parents.is_empty() => {
                changed(names, &|record| record.set(&program.keys[at.key.0], Value::Null))
            }
            Statement::Remove(at) if at.root == Root::Record && at.parents.is_empty() => {
                changed(names, &|record| drop(record.remove(&program.keys[at.key.0])))
            }
            Statement::Replace(Root::Record, Expr::Record(new, _)) => Some(new.clone()),
            Statement::Replace(Root::Record, _) => None,
            Statement::If(_, then, otherwise) => {
                let ends = [then, otherwise].map(|it| follow(program, it, names.clone(), endings));
                ends.iter().flatten().next()?;
                agreed(ends.into_iter().flatten())
            }
            Statement::Return(value) => {
                let drops_it = *value == Expr::Constant(Value::Bool(false));
                endings.extend((!drops_it).then_some(names));
                return None;
            }
            Statement::Let(..) | Statement::Set(..) | Statement::Remove(_) => names,
            Statement::Replace(Root::State, _) => names,
        };
    }
    Some(names)
}

/// What one stage says of its outputs.
#[derive(Clone, Default)]
struct Outputs {
    rule: FieldRule,
    /// Once a reader has found any: what its files agree on. It overrules `rule`.
    headers: Arc<Mutex<Option<Option<Names>>>>,
}

/// By stage, with the links to it.
#[derive(Default)]
struct Graph(HashMap<String, (Outputs, Vec<Link>)>);

/// By stage and output. One that is being worked out is unknown, which ends a loop.
type Answers<'a> = HashMap<(&'a str, &'a str), Option<Names>>;

impl Graph {
    fn question<'a>(
        &'a self,
        (stage, output): (&str, &'a str),
        depth: usize,
        answers: &mut Answers<'a>,
    ) -> Question<'a> {
        let links = self.0.get(stage).into_iter().flat_map(|(_, links)| links);
        let links = links.map(|link| (&*link.input, self.fields(link, depth + 1, answers)));
        Question { output, links: links.collect() }
    }

    fn fields<'a>(&'a self, link: &'a Link, depth: usize, all: &mut Answers<'a>) -> Option<Names> {
        let port = (&*link.from, &*link.output);
        if link.output == ERRORS {
            return Some(super::each::error_fields());
        } else if let Some(known) = all.get(&port) {
            return known.clone();
        }
        all.insert(port, None);
        let (outputs, _) = self.0.get(port.0).filter(|_| depth < DEEPEST)?;
        let headers = outputs.headers.lock().clone();
        let names =
            headers.unwrap_or_else(|| outputs.rule.0.as_ref()?(&self.question(port, depth, all)));
        all.insert(port, names.clone());
        names
    }
}

/// One stage's part in this. It lasts through the edits that keep the stage.
#[derive(Clone, Default)]
pub(crate) struct KnownFields {
    stage: Arc<str>,
    outputs: Outputs,
    graph: Arc<Mutex<Arc<Graph>>>,
}

impl KnownFields {
    pub fn new(stage: &str, rule: FieldRule) -> Self {
        Self {
            stage: stage.into(),
            outputs: Outputs { rule, ..Outputs::default() },
            ..Self::default()
        }
    }

    /// The fields of the records that come to one of its inputs.
    pub fn of_input(&self, name: &str) -> Option<Names> {
        let graph = Arc::clone(&self.graph.lock());
        graph.question((&self.stage, ""), 0, &mut Answers::new()).input(name)
    }

    /// For a reader: the records of one of its files have these fields.
    pub fn found(&self, names: &Names) {
        let mut headers = self.outputs.headers.lock();
        *headers = Some(agreed(headers.take().into_iter().chain([Some(names.clone())])));
    }
}

/// Has the stages that are `chosen` go by these links from now on.
pub(crate) fn connect(spec: &Spec, links: &[Link], chosen: impl Fn(&str) -> bool) {
    let stages = spec.stages.iter();
    let nodes = stages.clone().map(|it| (it.name.clone(), (it.fields.outputs.clone(), Vec::new())));
    let mut graph = Graph(nodes.collect());
    for link in links {
        graph.0.entry(link.to.clone()).and_modify(|(_, links)| links.push(link.clone()));
    }
    let graph = Arc::new(graph);
    for stage in stages.filter(|stage| chosen(&stage.name)) {
        *stage.fields.graph.lock() = Arc::clone(&graph);
    }
}
