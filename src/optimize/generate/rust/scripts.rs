//! Choosing how each stage is made: on structs, with compiled scripts, or as it is in the file.

use super::code::{Type, joined, literal};
use super::function::{Shape, Writer, members};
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
    pub takes_structs: bool,
    pub sends_structs: bool,
    /// The fields that it sends. Unless they are a struct's, they are a guess, and some may be left out.
    shape: Shape,
}

pub(super) struct Scripts<'a> {
    plan: &'a Plan,
    stages: HashMap<&'a str, &'a Surveyed>,
    namer: Namer,
    structs: HashMap<Shape, String>,
    pub made: HashMap<&'a str, Made>,
    pub file: SourceFile,
    pub notices: Vec<String>,
}

impl<'a> Scripts<'a> {
    pub fn of(plan: &'a Plan, stages: &'a [Surveyed]) -> Result<Self, Problem> {
        let mut this = Self {
            plan,
            stages: stages.iter().map(|stage| (&*stage.name, stage)).collect(),
            namer: Namer::avoiding(&["take", "ops", "scripts"]),
            structs: HashMap::default(),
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

    /// The stage that alone reads it, and reads nothing else.
    fn follower(&self, stage: &str) -> Option<&'a Surveyed> {
        let to = &self.only_link(|link| link.from == stage && link.output == "out")?.to;
        self.only_link(|link| link.to == *to).map(|link| self.stages[&*link.to])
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
        if let Some(columns) = &stage.columns {
            return self.reader(stage, columns);
        }
        let link =
            self.only_link(|link| link.to == stage.name).filter(|link| link.output != "errors");
        let from =
            link.and_then(|link| Some((self.made.get(&*link.from)?, self.follower(&link.from))));
        let shape = from.map(|(made, _)| made.shape.clone()).unwrap_or_default();
        if from.is_some_and(|(made, follower)| made.sends_structs && follower.is_some())
            && let Some(made) = self.on_structs(stage, &shape)?
        {
            return Ok(made);
        }
        self.on_records(stage, shape)
    }

    fn reader(
        &mut self,
        stage: &Surveyed,
        (named, is_closed): &(Vec<(crate::record::Text, &str)>, bool),
    ) -> Result<Made, Problem> {
        let seen = self.seen(&stage.name);
        let declared = named.iter().map(|(name, kind)| {
            let seen = seen.iter().find(|(other, _)| other == name);
            (name.clone(), seen.map_or(Type::of_kind(kind), |(_, ty)| *ty))
        });
        let is_whole = *is_closed || !seen.is_empty();
        let shape = if *is_closed || seen.is_empty() { declared.collect() } else { seen.clone() };
        let pays = is_whole && self.follower(&stage.name).is_some_and(|next| suits(next, &shape));
        let (name, sends_structs) = (literal(&stage.name), pays && stage.may_take_structs);
        let call = match sends_structs {
            true => format!("read_csv::<scripts::{}>({name})", self.structure(stage, &shape)?),
            false => format!("stock({name})"),
        };
        Ok(Made { call, takes_structs: false, sends_structs, shape })
    }

    /// The name of the struct with these fields.
    fn structure(&mut self, stage: &Surveyed, shape: &Shape) -> Result<String, Problem> {
        if let Some(name) = self.structs.get(shape) {
            return Ok(name.clone());
        }
        let fields = shape.iter().zip(members(shape)).map(|((name, ty), member)| {
            let attribute = if **name == member {
                String::new()
            } else {
                format!("#[field = {}]", literal(name))
            };
            format!("{attribute} {member}: {}", ty.name())
        });
        let name = self.namer.record_type(&stage.name);
        let item = format!("#[derive(Clone, Fields)] pub struct {name} {{ {} }}", joined(fields));
        self.file.add(&format!("What `{}` sends.", stage.name), "", &item)?;
        self.structs.insert(shape.clone(), name.clone());
        Ok(name)
    }

    fn on_structs(&mut self, stage: &Surveyed, shape: &Shape) -> Result<Option<Made>, Problem> {
        if !suits(stage, shape) {
            return Ok(None);
        }
        let (name, from) = (literal(&stage.name), self.structure(stage, shape)?);
        let Some((source, program)) = stage.scripts.first().and_then(|it| Some((it, program(it)?)))
        else {
            let (call, shape) = (format!("aggregate({name})"), self.seen(&stage.name));
            return Ok(Some(Made { call, takes_structs: true, sends_structs: false, shape }));
        };
        let (call, shape) = if stage.stock_type.as_deref() == Some("filter") {
            let Some(body) = Writer::condition(program, shape) else { return Ok(None) };
            let function = self.function(stage, source, &format!("&{from}"), "bool", &body)?;
            (format!("filter({name}, {function})"), shape.clone())
        } else {
            let Some((body, shape, fields)) = Writer::update(program, shape) else {
                return Ok(None);
            };
            let to = self.structure(stage, &shape)?;
            let body = format!("{body} Some({to} {{ {fields} }})");
            let function = self.function(stage, source, &format!("&mut {from}"), &to, &body)?;
            (format!("map({name}, {function})"), shape)
        };
        Ok(Some(Made { call, takes_structs: true, sends_structs: true, shape }))
    }

    fn on_records(&mut self, stage: &Surveyed, guesses: Shape) -> Result<Made, Problem> {
        let (mut functions, mut shape) = (Vec::new(), self.seen(&stage.name));
        for source in &stage.scripts {
            let Some((body, left)) = program(source).and_then(|it| Writer::on_frame(it, &guesses))
            else {
                let why = if source.script.is_some() {
                    "is outside the fast subset"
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
            functions.push(format!(
                "Some({})",
                self.function(stage, source, "&mut Frame<'_>", "Value", &body)?
            ));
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
        Ok(Made { call, takes_structs: false, sends_structs: false, shape })
    }

    /// Gives its path.
    fn function(
        &mut self,
        stage: &Surveyed,
        source: &Source,
        takes: &str,
        gives: &str,
        body: &str,
    ) -> Result<String, Problem> {
        let name = self.namer.variable(&stage.name);
        let item = format!("pub fn {name}(r: {takes}) -> Option<{gives}> {{ {body} }}");
        self.file.add(&format!("From `{}`:", stage.name), &source.text, &item)?;
        Ok(format!("scripts::{name}"))
    }
}

fn program(source: &Source) -> Option<&crate::script::ir::Program> {
    source.script.as_ref().and_then(Script::program)
}

/// Whether it can work on structs of this shape.
fn suits(stage: &Surveyed, shape: &Shape) -> bool {
    stage.may_take_structs
        && match (stage.stock_type.as_deref(), stage.scripts.first().and_then(program)) {
            (Some("aggregate"), _) => true,
            (Some("filter"), Some(program)) => Writer::condition(program, shape).is_some(),
            (Some("map"), Some(program)) => Writer::update(program, shape).is_some(),
            _ => false,
        }
}
