//! Which fields the records of a port have, even if none has come.
//!
//! Each stage type has a [`FieldRule`], from the fields that it gets to those that it gives. A stage
//! asks when it needs the answer, since a reader learns its header only as it runs. What is not
//! certain is `None`.

use std::fmt;
use std::sync::Arc;

use crate::config::document::outline::ERRORS;
use crate::config::{Effects, Link, Passes};
use crate::extend::HashMap;
use crate::record::nested::parents;
use crate::record::{Names, Value};
use crate::sync::Mutex;

/// How many stages up a question goes, so that it fits the stack.
const DEEPEST: usize = 256;

/// What a [`FieldRule`] is asked. Fields that are not certain are `None`.
#[derive(Debug)]
pub struct FieldQuery<'a> {
    output: &'a str,
    /// For each link to the stage, its input and its fields.
    links: Vec<(&'a str, Option<Names>)>,
}

impl FieldQuery<'_> {
    /// The output whose fields are wanted.
    pub fn output(&self) -> &str {
        self.output
    }

    /// The fields of one input.
    pub fn input(&self, name: &str) -> Option<Names> {
        FieldRule::agreed(
            self.links.iter().filter(|link| link.0 == name).map(|link| link.1.clone()),
        )
    }

    /// Those that all the inputs agree on.
    pub fn every_input(&self) -> Option<Names> {
        FieldRule::agreed(self.links.iter().map(|link| link.1.clone()))
    }
}

type Answer = dyn Fn(&FieldQuery<'_>) -> Option<Names> + Send + Sync;

/// The fields of a stage's outputs, even if no record has come. A CSV file with no rows gets its
/// header from this. By default they are unknown.
#[derive(Clone, Default)]
pub struct FieldRule(Option<Arc<Answer>>);

impl FieldRule {
    /// Those that `answer` gives, each time that a stage below asks.
    pub fn new(answer: impl Fn(&FieldQuery<'_>) -> Option<Names> + Send + Sync + 'static) -> Self {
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
            for name in &added {
                // Only its value would show whether that is a record, into which this goes.
                if parents(name).any(|parent| record.get(parent).is_some()) {
                    return None;
                }
                record.set(name, Value::Null);
            }
            Some(record.into_parts().0)
        })
    }

    /// The first, if all have the same names in some order.
    pub fn agreed(all: impl IntoIterator<Item = Option<Names>>) -> Option<Names> {
        let mut all = all.into_iter();
        let first = all.next()??;
        let agrees = |other: Names| {
            other.len() == first.len() && other.iter().all(|name| first.position(name).is_some())
        };
        all.all(|other| other.is_some_and(agrees)).then_some(first)
    }

    /// For a stage that removes no field. Effects do not tell the order of several new ones.
    pub(super) fn of_effects(Effects { passes, writes, script, .. }: Effects) -> Self {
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
    ) -> FieldQuery<'a> {
        let links = self.0.get(stage).into_iter().flat_map(|(_, links)| links);
        let links = links.map(|link| (&*link.input, self.fields(link, depth + 1, answers)));
        FieldQuery { output, links: links.collect() }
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

/// What one stage can ask and tell of fields as it runs. It lasts through the edits that keep it.
#[derive(Clone, Default)]
pub struct KnownFields {
    stage: Arc<str>,
    outputs: Outputs,
    graph: Arc<Mutex<Arc<Graph>>>,
}

impl KnownFields {
    pub(crate) fn new(stage: &str, rule: FieldRule) -> Self {
        Self {
            stage: stage.into(),
            outputs: Outputs { rule, ..Outputs::default() },
            ..Self::default()
        }
    }

    /// The fields of the records that come to one of its inputs.
    pub fn of_input(&self, name: &str) -> Option<Names> {
        let graph = Arc::clone(&self.graph.lock());
        graph.question((&self.stage, ""), 0, &mut Answers::default()).input(name)
    }

    /// For a reader: the records of one of its files have these fields.
    pub fn found(&self, names: &Names) {
        let mut headers = self.outputs.headers.lock();
        *headers = Some(FieldRule::agreed(headers.take().into_iter().chain([Some(names.clone())])));
    }

    /// Has those of `all` that are `chosen` go by these links from now on.
    pub(crate) fn link<'a>(
        all: impl Iterator<Item = &'a Self> + Clone,
        links: &[Link],
        chosen: impl Fn(&str) -> bool,
    ) {
        let nodes = all.clone().map(|it| (it.stage.to_string(), (it.outputs.clone(), Vec::new())));
        let mut graph = Graph(nodes.collect());
        for link in links {
            graph.0.entry(link.to.clone()).and_modify(|(_, links)| links.push(link.clone()));
        }
        let graph = Arc::new(graph);
        all.filter(|it| chosen(&it.stage)).for_each(|it| *it.graph.lock() = Arc::clone(&graph));
    }
}

impl fmt::Debug for FieldRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FieldRule").finish_non_exhaustive()
    }
}

impl fmt::Debug for KnownFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KnownFields").field(&self.stage).finish()
    }
}
