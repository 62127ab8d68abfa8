//! Choosing how each stage is made: with compiled scripts, or as it is in the file.

use super::code::{Type, joined, literal};
use super::function::{Shape, Writer};
use super::names::Namer;
use super::print::SourceFile;
use super::survey::{Source, Surveyed};
use crate::config::{Link, Problem};
use crate::extend::HashMap;
use crate::optimize::Plan;
use crate::script::Script;

/// How the wiring adds a stage.
pub(super) struct Made {
    /// A call of a method of `Stages`.
    pub call: String,
    /// The fields that it sends. They are a guess, and some may be left out.
    shape: Shape,
}

pub(super) struct Scripts<'a> {
    plan: &'a Plan,
    stages: HashMap<&'a str, &'a Surveyed>,
    namer: Namer,
    pub made: HashMap<&'a str, Made>,
    pub file: SourceFile,
    pub notices: Vec<String>,
}

impl<'a> Scripts<'a> {
    pub fn of(plan: &'a Plan, stages: &'a [Surveyed]) -> Result<Self, Problem> {
        let mut this = Self {
            plan,
            stages: stages.iter().map(|stage| (&*stage.name, stage)).collect(),
            namer: Namer::avoiding(&["ops", "scripts"]),
            made: HashMap::default(),
            file: SourceFile::default(),
            notices: Vec::new(),
        };
        for stage in stages {
            // What feeds it comes first, since its types follow from that.
            let mut chain = vec![stage];
            while let Some(link) =
                chain.last().and_then(|last| this.only_link(|it| it.to == last.name))
                && !this.made.contains_key(&*link.from)
                && chain.iter().all(|other| other.name != link.from)
            {
                chain.push(this.stages[&*link.from]);
            }
            for stage in chain.into_iter().rev() {
                if !this.made.contains_key(&*stage.name) {
                    let made = this.make(stage)?;
                    this.made.insert(&stage.name, made);
                }
            }
        }
        Ok(this)
    }

    fn only_link(&self, is_wanted: impl Fn(&Link) -> bool) -> Option<&'a Link> {
        let mut links = self.plan.outline().links.iter().filter(|link| is_wanted(link));
        links.next().filter(|_| links.next().is_none())
    }

    /// What the profile has seen it send.
    fn seen(&self, stage: &str) -> Shape {
        let fields = self.plan.profile().and_then(|profile| profile.fields(stage));
        let typed = fields.into_iter().flatten().map(|(name, kinds)| {
            (
                name,
                kinds.iter().map(|kind| Type::of_kind(kind)).reduce(Type::or).unwrap_or(Type::Any),
            )
        });
        typed.collect()
    }

    fn make(&mut self, stage: &'a Surveyed) -> Result<Made, Problem> {
        let link =
            self.only_link(|link| link.to == stage.name).filter(|link| link.output != "errors");
        let from = link.and_then(|link| self.made.get(&*link.from));
        let guesses = from.map(|made| made.shape.clone()).unwrap_or_default();
        let (mut functions, mut shape) = (Vec::new(), self.seen(&stage.name));
        if shape.is_empty() {
            shape.extend(stage.columns.iter().map(|(name, it)| (name.clone(), Type::of_kind(it))));
        }
        for source in &stage.scripts {
            let program = source.script.as_ref().and_then(Script::program);
            let Some((body, left)) = program.and_then(|it| Writer::body(it, &guesses)) else {
                let why = if source.script.is_some() {
                    "has a loop, or is outside the fast subset"
                } else {
                    "is a parameter"
                };
                self.notices.push(format!(
                    "a script of `{}` stays interpreted, since it {why}",
                    stage.name
                ));
                functions.push("None".to_owned());
                continue;
            };
            functions.push(format!("Some({})", self.function(stage, source, &body)?));
            if shape.is_empty() && stage.stock_type.as_deref() != Some("flat_map") {
                shape = left;
            }
        }
        if stage.stock_type.is_none() {
            self.notices.push(format!(
                "the type of `{}` is your own: register it in `src/main.rs`",
                stage.name
            ));
        }
        let name = literal(&stage.name);
        let call = match functions.iter().all(|function| function == "None") {
            true => format!("stock({name})"),
            false => format!("scripted({name}, [{}])", joined(functions)),
        };
        Ok(Made { call, shape })
    }

    /// Gives its path.
    fn function(
        &mut self,
        stage: &Surveyed,
        source: &Source,
        body: &str,
    ) -> Result<String, Problem> {
        let name = self.namer.variable(&stage.name);
        let item = format!("pub fn {name}(r: &mut Frame<'_>) -> Option<Value> {{ {body} }}");
        self.file.add(&format!("From `{}`:", stage.name), &source.text, &item)?;
        Ok(format!("scripts::{name}"))
    }
}
