//! The stage types that a generated program can run on structs.

use super::files::ReadCsv;
use super::scripts::{Filter, Located, Map};
use super::summary::Aggregate;
use crate::config::Error;
use crate::config::compiled::{Fields, Ports, Row, Stages};
use crate::record::Record;
use crate::script::Kind;

impl Stages {
    /// Adds a `read_csv` that makes a `T` of each row that fits one.
    ///
    /// With several workers and `fusion: auto`, it has a task of its own.
    pub fn read_csv<T: Fields>(&self, name: &str) -> Result<Ports<(), Row<T>>, Error> {
        let ports =
            self.typed(name, "read_csv", |read: &ReadCsv, cx| read.build_as::<Row<T>>(cx))?;
        // Unlike a record, a struct seldom owns memory, so it costs little to hand to another core.
        self.set_apart(&ports)?;
        Ok(ports)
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
