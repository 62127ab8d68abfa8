//! Looking at a few of the records that each stage sends.
//!
//! A probe looks at all of the first records, and then at one of each chunk. It leaves its pipe after
//! so many chunks until the next period, so its cost is bounded however small the chunks are.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::{Either, select};

use super::FieldProfile;
use crate::RunHandle;
use crate::config::assembly::unit::Assembly;
use crate::config::registry::footprint::Footprint;
use crate::engine::channel::{Pipe, Sampler};
use crate::engine::graph::Topology;
use crate::record::{Record, Text, Value};
use crate::sync::Mutex;

const FIRST_RECORDS: u64 = 256;
const CHUNKS_IN_A_PERIOD: usize = 64;
const PERIOD: Duration = Duration::from_millis(50);
/// Some records have data for names.
const MOST_FIELDS: usize = 1024;

#[derive(Default)]
pub(crate) struct Probes(Mutex<BTreeMap<String, Probe>>);

struct Probe {
    /// Of the stage that it has looked at.
    fingerprint: String,
    pipes: Vec<Weak<Pipe<Record>>>,
    seen: Arc<Mutex<Seen>>,
    sampler: Arc<Sampler<Record>>,
}

#[derive(Default)]
struct Seen {
    records: u64,
    bytes: u64,
    fields: Vec<(Text, Vec<&'static str>)>,
    /// The sum for each field.
    elements: BTreeMap<Text, u64>,
    chunks_left: usize,
}

impl Probes {
    /// Follows the stages that there now are. Those that go on keep what has been seen of them.
    pub fn attach(&self, assembly: &Assembly, topology: &Topology) {
        let mut probes = self.0.lock();
        let mut old = std::mem::take(&mut *probes);
        for (name, unit) in &assembly.units {
            let kept = old.remove(name).filter(|probe| probe.fingerprint == unit.fingerprint);
            let mut probe = kept.unwrap_or_else(|| Probe::new(unit.fingerprint.clone()));
            let main = unit.outputs.iter().filter(|(.., is_optional)| !is_optional);
            let ports = main.filter_map(|(_, port, _)| topology.find_output(port).ok());
            let pipes = ports.filter_map(|port| Pipe::downcast(&topology.output(port).pipe));
            probe.pipes = pipes.map(|pipe| Arc::downgrade(&pipe)).collect();
            probe.arm();
            probes.insert(name.clone(), probe);
        }
    }

    /// Puts the probes back in each period, until the run ends.
    pub async fn renew(self: Arc<Self>, run: RunHandle) {
        let mut end = pin!(run.wait());
        while let Either::Right(_) = select(&mut end, pin!(tokio::time::sleep(PERIOD))).await {
            self.0.lock().values().for_each(Probe::arm);
        }
    }

    /// The mean size of a stage's records, and their fields.
    pub(super) fn seen(&self, stage: &str) -> Option<(u64, Vec<FieldProfile>)> {
        let probes = self.0.lock();
        let seen = probes.get(stage)?.seen.lock();
        let fields = seen.fields.iter().map(|(name, kinds)| FieldProfile {
            name: name.clone(),
            kinds: kinds.iter().map(|&kind| kind.to_owned()).collect(),
            elements: seen.elements.get(name).map_or(0, |sum| sum.div_ceil(seen.records)),
        });
        Some((seen.bytes.checked_div(seen.records)?, fields.collect()))
    }
}

impl Probe {
    fn new(fingerprint: String) -> Self {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let shared = Arc::clone(&seen);
        let sampler = Arc::new(move |chunk: &[Record]| shared.lock().look_at(chunk));
        Self { fingerprint, pipes: Vec::new(), seen, sampler }
    }

    fn arm(&self) {
        self.seen.lock().chunks_left = CHUNKS_IN_A_PERIOD;
        for pipe in self.pipes.iter().filter_map(Weak::upgrade) {
            pipe.sample_next(Arc::downgrade(&self.sampler));
        }
    }
}

impl Seen {
    /// Says whether it wants more in this period.
    fn look_at(&mut self, chunk: &[Record]) -> bool {
        if self.records < FIRST_RECORDS {
            let wanted = (FIRST_RECORDS - self.records) as usize;
            chunk.iter().take(wanted).for_each(|record| self.note(record));
            return true;
        }
        if let Some(index) = (self.records as usize).checked_rem(chunk.len()) {
            self.note(&chunk[index]);
        }
        self.chunks_left = self.chunks_left.saturating_sub(1);
        self.chunks_left > 0
    }

    fn note(&mut self, record: &Record) {
        self.records += 1;
        self.bytes += (size_of::<Record>() + record.values().footprint()) as u64;
        for (name, value) in record.iter() {
            let count = match value {
                Value::Array(array) => array.values().len() as u64,
                Value::Image(image) => u64::from(image.width()) * u64::from(image.height()),
                _ => continue,
            };
            if self.elements.len() < MOST_FIELDS {
                *self.elements.entry(name.into()).or_default() += count;
            }
        }
        let fields = record.names().iter().zip(record.values().iter().map(Value::kind));
        for (index, (name, kind)) in fields.take(MOST_FIELDS).enumerate() {
            let is_it = |(known, _): &(Text, _)| known == name;
            let in_place = self.fields.get(index).is_some_and(is_it).then_some(index);
            match in_place.or_else(|| self.fields.iter().position(is_it)) {
                Some(at) if !self.fields[at].1.contains(&kind) => self.fields[at].1.push(kind),
                None if self.fields.len() < MOST_FIELDS => {
                    self.fields.push((name.clone(), vec![kind]));
                }
                _ => {}
            }
        }
    }
}
