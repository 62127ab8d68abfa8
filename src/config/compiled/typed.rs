//! The stage types that can work on structs.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::{Fields, Ports, Row, Stages};
use crate::catalog::{Aggregate, Filter, Located, Map, ReadCsv};
use crate::config::build::Build;
use crate::config::options::Fusion;
use crate::config::registry::Recipe;
use crate::config::{Error, Problem};
use crate::record::Record;
use crate::script::Kind;

struct Typed<S, F>(S, F);

impl<S, F> Recipe for Typed<S, F>
where
    S: Send + Sync,
    F: Fn(&S, &mut Build<'_>) -> Result<(), Problem> + Send + Sync,
{
    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        (self.1)(&self.0, cx)
    }
}

impl Stages {
    fn typed<S: DeserializeOwned + Send + Sync + 'static, I, O>(
        &self,
        name: &str,
        type_name: &str,
        build: impl Fn(&S, &mut Build<'_>) -> Result<(), Problem> + Send + Sync + 'static,
    ) -> Result<Ports<I, O>, Error> {
        let stage = self.find(name)?;
        if stage.info.name() != type_name || !stage.options.suit_any_item() {
            let why = format!(
                "the program needs it to be a `{type_name}` with no `replicas` or `overflow`"
            );
            return Err(stage.blame(Problem::new(why)).into());
        }
        let settings = stage.scope.read(&stage.settings()).map_err(|it| stage.blame(it))?;
        self.build(stage, Arc::new(Typed(settings, build)), Vec::new())
    }

    /// Adds a `read_csv` that makes a `T` of each row that fits one.
    ///
    /// With several workers and `fusion: auto`, it has a task of its own.
    pub fn read_csv<T: Fields>(&self, name: &str) -> Result<Ports<(), Row<T>>, Error> {
        let workers = Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
        let stands_apart = workers > 1 && self.prepared.spec.settings.fusion == Fusion::Auto;
        self.typed(name, "read_csv", move |read: &ReadCsv, cx| {
            read.build_as::<Row<T>>(cx)?;
            crate::config::footprint::bound_pipes_of::<Row<T>>(cx.pipeline());
            // Unlike a record, a struct seldom owns memory, so it costs little to hand to another core.
            for (_, port) in cx.parts.outputs.iter().filter(|_| stands_apart) {
                let _ = cx.flow::<Row<T>>(*port).unfused();
            }
            Ok(())
        })
    }

    /// Adds an `aggregate` of structs.
    pub fn aggregate<T: Fields>(&self, name: &str) -> Result<Ports<Row<T>, Record>, Error> {
        self.typed(name, "aggregate", |sums: &Aggregate, cx| sums.build_on::<Row<T>>(cx))
    }

    /// Adds a `filter` whose condition is `when`. What that gives `None` for is left to its script.
    pub fn filter<T: Fields>(
        &self,
        name: &str,
        when: impl Fn(&T) -> Option<bool> + Copy + Send + Sync + 'static,
    ) -> Result<Ports<Row<T>, Row<T>>, Error> {
        self.typed(name, "filter", move |filter: &Filter, cx| {
            let (mut script, input) = (filter.condition()?, cx.typed_input("in"));
            let kept = cx.each(input, move |row: Row<T>, out| {
                match if let Row::Typed(fields) = &row { when(fields) } else { None } {
                    Some(true) => out.emit(row),
                    Some(false) => {}
                    None => script
                        .keep(row.into_record())?
                        .into_iter()
                        .for_each(|kept| out.emit(Row::Other(kept))),
                }
                Ok(())
            });
            cx.typed_output(kept);
            Ok(())
        })
    }

    /// Adds a `map` that calls `change`. If that gives `None`, it must have changed nothing, and the
    /// record is left to the script.
    pub fn map<T: Fields, U: Fields>(
        &self,
        name: &str,
        change: impl Fn(&mut T) -> Option<U> + Copy + Send + Sync + 'static,
    ) -> Result<Ports<Row<T>, Row<U>>, Error> {
        self.typed(name, "map", move |map: &Map, cx| {
            let mut script = Located::compile(&map.script, Kind::Update)?;
            let input = cx.typed_input("in");
            let changed = cx.each(input, move |mut row: Row<T>, out| {
                match if let Row::Typed(fields) = &mut row { change(fields) } else { None } {
                    Some(fields) => out.emit(Row::Typed(fields)),
                    None => out.emit(Row::Other(script.update(row.into_record())?)),
                }
                Ok(())
            });
            cx.typed_output(changed);
            Ok(())
        })
    }
}
