//! From the metrics of a file's stages to their profile.

use super::{Probes, Profile, StageProfile, VERSION};
use crate::Summary;
use crate::config::StageMetrics;
use crate::config::assembly::unit::Assembly;

impl Profile {
    pub(crate) fn measure(assembly: &Assembly, summary: &Summary, probes: Option<&Probes>) -> Self {
        let stages = StageMetrics::measure(assembly, summary).into_iter().map(|stage| {
            let (handled, busy) = (stage.handled(), stage.busy());
            let cost = if handled == 0 { 0.0 } else { busy.as_nanos() as f64 / handled as f64 };
            let seen = probes.and_then(|probes| probes.seen(stage.name()));
            let (bytes_per_record, fields) = seen.unwrap_or_default();
            StageProfile {
                name: stage.name().to_owned(),
                type_name: stage.type_name().to_owned(),
                digest: assembly.units[stage.name()].digest.clone(),
                records_in: stage.taken(),
                records_out: stage.sent(),
                errors: stage.errors(),
                ns_per_record: (cost * 10.0).round() / 10.0,
                bytes_per_record,
                fields,
            }
        });
        Self { version: VERSION, stages: stages.collect() }
    }
}
