//! What a run has measured of each stage of its file.

mod measure;
mod probes;

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::probes::Probes;
use crate::config::{Error, Problem};
use crate::record::Text;

const VERSION: u64 = 1;
const MOST_BYTES: u64 = 64 << 20;

/// Each stage's cost, counts, record size and field types, from [`Live::profile`](crate::config::Live::profile).
///
/// It displays as JSON. That has the names of stages and fields, but no setting and no value.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Profile {
    version: u64,
    pub(crate) stages: Vec<StageProfile>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct StageProfile {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// Of its settings and inputs.
    pub digest: String,
    pub records_in: u64,
    pub records_out: u64,
    pub errors: u64,
    /// For each that it takes, or else for each that a source sends.
    pub ns_per_record: f64,
    /// In memory, of those that it sends.
    pub bytes_per_record: u64,
    pub fields: Vec<FieldProfile>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct FieldProfile {
    pub name: Text,
    pub kinds: Vec<String>,
    /// The mean count of its pixels or elements, if it has held images or arrays.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub elements: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Profile {
    /// Reads what one has displayed. It blocks meanwhile.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (name, mut bytes) = (path.as_ref().display(), Vec::new());
        crate::extend::fs::File::open(&path)
            .and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes))
            .map_err(|error| Problem::new(format_args!("cannot read `{name}`: {error}")))?;
        Self::parse(&bytes).map_err(|why| {
            let problem = Problem::new(format_args!("`{name}` is not a profile: {why}"));
            problem.with_help("`teejoin run FILE --profile OUT` writes one").into()
        })
    }

    fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }

        let Head { version } = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        if version != VERSION {
            return Err(format!("its version is {version}, and this teejoin reads {VERSION}"));
        }
        let profile: Self = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        match profile.stages.iter().find(|stage| !(0.0..1e18).contains(&stage.ns_per_record)) {
            Some(stage) => Err(format!("the cost of `{}` is out of range", stage.name)),
            None => Ok(profile),
        }
    }
}

#[cfg_attr(not(feature = "optimize"), allow(dead_code))]
impl Profile {
    pub(crate) fn stage(&self, name: &str) -> Option<&StageProfile> {
        self.stages.iter().find(|stage| stage.name == name)
    }

    /// The fields that a stage was seen to send, in order, each with its kinds.
    pub(crate) fn fields(&self, stage: &str) -> Option<Vec<(Text, Vec<String>)>> {
        let fields = Some(&self.stage(stage)?.fields).filter(|fields| !fields.is_empty())?;
        Some(fields.iter().map(|field| (field.name.clone(), field.kinds.clone())).collect())
    }
}

#[cfg(feature = "optimize")]
impl StageProfile {
    /// Its nanoseconds for all its records.
    pub fn work(&self) -> f64 {
        let handled = if self.records_in == 0 { self.records_out } else { self.records_in };
        self.ns_per_record * handled as f64
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?)
    }
}
