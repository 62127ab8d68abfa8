//! The stage types that run a script on each record.

mod analysis;
#[cfg(feature = "realtime")]
mod realtime;
mod scan;

use std::mem::take;

use schemars::JsonSchema;
use serde::Deserialize;

use self::analysis::fields_of;
use crate::config::{
    Build, Effects, FieldRule, Ordered, Problem, Registry, Rejected, StageType, Verbatim, reject,
};
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::script::{Kind, Script, ScriptError, Variables};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Scripts";
    registry.register::<Filter>(FAMILY, "filter").register::<Map>(FAMILY, "map");
    registry.register::<scan::Scan>(FAMILY, "scan");
    registry.register::<FlatMap>(FAMILY, "flat_map").register::<Route>(FAMILY, "route");
    #[cfg(feature = "realtime")]
    registry.register::<realtime::MapRealtime>(FAMILY, "map_realtime");
}

/// A script, and where it is in the file.
#[derive(Clone)]
pub(crate) struct Located {
    pub script: Script,
    source: Verbatim,
}

impl Located {
    pub fn compile(source: &Verbatim, kind: Kind) -> Result<Self, Problem> {
        let script = Script::compile(source, kind);
        let script =
            script.map_err(|error| source.problem(error.line, error.column, error.message))?;
        Ok(Self { script, source: source.clone() })
    }

    /// Gives it the variables that it reads, and the Rust that a generated program has for the
    /// stage's script of this `index`.
    pub fn bound(mut self, cx: &Build<'_>, index: usize) -> Result<Self, Problem> {
        self.script.prefer(cx.compiled_script(index));
        if let Some(variables) = self.variables(cx)? {
            self.script.bind(variables);
        }
        Ok(self)
    }

    #[cfg(feature = "shared")]
    fn variables(&self, cx: &Build<'_>) -> Result<Option<Variables>, Problem> {
        let find = |(name, line, column): (&str, _, _)| match cx.resources().variable(name) {
            Ok(handle) => Ok((Text::from(name), handle.clone())),
            Err(unknown) => {
                let problem = self.source.problem(line, column, unknown.message());
                Err(unknown.help().into_iter().fold(problem, Problem::with_help))
            }
        };
        let all = self.script.variables().into_iter().map(find).collect::<Result<Vec<_>, _>>()?;
        Ok((!all.is_empty()).then(|| super::variables::for_scripts(all)))
    }

    #[cfg(not(feature = "shared"))]
    fn variables(&self, _: &Build<'_>) -> Result<Option<Variables>, Problem> {
        let why = "this teejoin was built without the feature `shared`, so it has no variables";
        let first = self.script.variables().into_iter().next();
        first.map_or(Ok(None), |(_, line, column)| Err(self.source.problem(line, column, why)))
    }

    #[cold]
    pub fn reject(&self, error: ScriptError, record: Record) -> Rejected {
        Rejected::new(&error, record).in_the_file(self.placed(&error))
    }

    fn placed(&self, ScriptError { message, line, column }: &ScriptError) -> String {
        format!("{}: {message}", self.source.place(*line, *column))
    }

    #[inline]
    pub fn update(&mut self, record: &mut Record) -> Result<(), Rejected> {
        self.script.update(record).map_err(|error| self.reject(error, take(record)))
    }
}

/// Keeps the records for which a condition is true.
#[derive(Deserialize, JsonSchema)]
struct Filter {
    /// The condition, as in `r.count >= 1000`.
    when: Verbatim,
    /// Passes a record on which the condition fails, where that would be an error.
    #[serde(default)]
    keep_on_error: bool,
}

impl StageType for Filter {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::of_script(&self.when, Kind::Condition).keeping_on_error(self.keep_on_error)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut when = Located::compile(&self.when, Kind::Condition)?.bound(cx, 0)?;
        let keep_on_error = self.keep_on_error;
        cx.step(self.effects(), move |record: &mut Record| match when.script.test(record) {
            Err(_) if keep_on_error => Ok(true),
            tested => tested.map_err(|error| when.reject(error, take(record))),
        });
        Ok(())
    }
}

/// Changes each record with a script.
#[derive(Deserialize, JsonSchema)]
struct Map {
    /// The script, as in `r.total = r.price * r.count;`.
    script: Verbatim,
}

impl StageType for Map {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::of_script(&self.script, Kind::Update)
    }

    fn output_fields(&self) -> FieldRule {
        fields_of(&self.script, Kind::Update)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut script = Located::compile(&self.script, Kind::Update)?.bound(cx, 0)?;
        cx.step(self.effects(), move |record: &mut Record| script.update(record).map(|()| true));
        Ok(())
    }
}

/// Turns each record into any number of records.
#[derive(Deserialize, JsonSchema)]
struct FlatMap {
    /// A script that gives a list of records, as in `r.tags.map(|tag| #{ id: r.id, tag: tag })`.
    script: Verbatim,
}

impl StageType for FlatMap {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::of_script(&self.script, Kind::Expansion)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut list = Located::compile(&self.script, Kind::Expansion)?.bound(cx, 0)?;
        cx.transform(move |mut record, out| {
            let records =
                list.script.expand(&mut record).map_err(|error| list.reject(error, record))?;
            records.into_iter().for_each(|record| out.emit(record));
            Ok(())
        });
        Ok(())
    }
}

const REST: &str = "rest";

/// Sends each record to the first branch whose condition is true, or else to `rest`.
#[derive(Deserialize, JsonSchema)]
struct Route {
    /// The name of each output with its condition, in the order in which they are tried.
    branches: Ordered<Verbatim>,
}

impl StageType for Route {
    const OUTPUTS: &[&str] = &[REST];
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        let each =
            self.branches.0.iter().map(|(_, when)| Effects::of_script(when, Kind::Condition));
        each.fold(Effects::blind(), Effects::also_reading_as)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let branches = &self.branches.0;
        if branches.is_empty() {
            return Err(Problem::of_setting("branches", "a route needs at least one branch"));
        }
        let is_plain = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        let names = branches.iter().map(|(name, _)| &**name);
        if let Some(name) =
            names.clone().find(|name| [REST, "errors"].contains(name) || !is_plain(name))
        {
            let problem =
                Problem::of_setting("branches", format_args!("a branch cannot be named `{name}`"));
            return Err(problem
                .with_help("use letters, digits, `_` and `-`; `rest` and `errors` are taken"));
        }
        let conditions = branches.iter().enumerate().map(|(index, (name, when))| {
            Ok((name.clone(), Located::compile(when, Kind::Condition)?.bound(cx, index)?))
        });
        let conditions = conditions.collect::<Result<_, Problem>>()?;
        let (input, errors, context) = Default::default();
        let outputs = Group::new(branches.len() + 1);
        let router = Router { input, outputs, errors, context, name: cx.name(), conditions };
        let ports = cx.pipeline().add_unnamed("route", router);
        cx.input().to(ports.input);
        names.chain([REST]).zip(ports.outputs).for_each(|(name, flow)| cx.named_output(name, flow));
        cx.errors(ports.errors);
        Ok(())
    }
}

#[derive(Stage)]
struct Router {
    #[input(on_record)]
    input: Input<Record>,
    /// One for each condition, and then the rest.
    #[output]
    outputs: Group<Output<Record>>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    /// Each with the name of its branch.
    conditions: Vec<(Text, Located)>,
}

impl Router {
    fn on_record(&mut self, mut record: Record) -> StageResult {
        let mut branch = 0;
        for (name, condition) in &mut self.conditions {
            match condition.script.test(&mut record) {
                Ok(true) => break,
                Ok(false) => branch += 1,
                Err(error) => {
                    let rejected = Rejected::new(format_args!("branch `{name}`, {error}"), record)
                        .in_the_file(condition.placed(&error));
                    return reject(&mut self.errors, &self.context, &self.name, rejected);
                }
            }
        }
        self.outputs[branch].emit(record);
        Ok(())
    }
}
