//! Writers of many files: by the fields of their records, and by size or age. Also those of Parquet,
//! which can be written only when all of a file's records are known.
//!
//! The [`stage`] adds each record to a hidden [`spool`], one for each [`name`]. A spool becomes its
//! file once the run has succeeded or, for a writer that adds files, once its records are committed.

mod name;
mod spool;
mod stage;

use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) use self::spool::Finish;
pub(super) use self::stage::Rows;
use crate::catalog::common::template::Template;
use crate::config::{Build, Interval, Problem, Recovery};
use crate::data::formats::times::zone_named;
use crate::extend::Saving;
use crate::prelude::*;

/// When a file is complete. Each run adds files, whose names end in the time at which they were begun.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub(super) struct Roll {
    /// At so many bytes of records, before compression. The default is 134,217,728.
    bytes: Option<NonZeroU64>,
    /// So long after its first record. The default is 1 h.
    every: Option<Interval>,
}

impl Roll {
    fn bytes(self) -> u64 {
        self.bytes.map_or(128 << 20, NonZeroU64::get)
    }

    fn every(self) -> Duration {
        self.every.map_or(Duration::from_secs(3600), |every| every.0)
    }
}

/// The settings by which every writer says where its records go.
pub(super) struct Files<'a> {
    pub path: &'a str,
    pub append: bool,
    pub roll: Option<Roll>,
    pub time_zone: Option<&'a str>,
}

impl Files<'_> {
    pub fn zone(&self) -> Result<Option<TimeZone>, Problem> {
        let zone = self.time_zone.map(zone_named).transpose();
        zone.map_err(|why| Problem::of_setting("time_zone", why))
    }

    pub fn template(&self) -> Result<Template, Problem> {
        Template::parse(self.path, self.zone()?.as_ref())
            .map_err(|why| Problem::of_setting("path", why))
    }

    /// The path, if there is just one file.
    pub fn only_path(&self) -> Option<String> {
        let template = self.template().ok().filter(|it| it.is_fixed() && self.roll.is_none());
        template.map(|it| it.start().to_owned())
    }

    fn roll(&self) -> Option<Roll> {
        self.roll.or(self.append.then(Roll::default))
    }

    /// A job that replaces its files starts over.
    pub fn recovery(&self) -> Recovery {
        if self.roll().is_some() { Recovery::Exact } else { Recovery::Unknown }
    }

    pub fn add(&self, cx: &mut Build<'_>, rows: impl Rows) -> Result<(), Problem> {
        let (template, roll) = (self.template()?, self.roll());
        if roll.is_some_and(|roll| roll.every().is_zero()) {
            return Err(Problem::of_setting("roll.every", "`every` must be more than zero"));
        }
        let namer = name::Namer::new(self.path, template)
            .map_err(|why| Problem::of_setting("path", why))?;
        if roll.is_none() {
            cx.writes(self.only_path().as_deref().map_or(Path::new(self.path), Path::new));
        }
        let stage =
            stage::Archiver::new(cx.name(), cx.known_fields(), namer, rows, roll, self.append);
        let ports = cx.pipeline().add_unnamed("archive", stage);
        let why = "it replaces its files only at the end, so a crash would lose what has been \
                   acknowledged. Set `roll`";
        let stage = ports.errors.stage_ref();
        stage.set_saving(if roll.is_some() { Saving::UntilCommitted } else { Saving::InJobs });
        stage.refuse_checkpoints_unless_saved(roll.is_none().then_some(why));
        cx.input().to(ports.input);
        cx.errors(ports.errors);
        Ok(())
    }
}
