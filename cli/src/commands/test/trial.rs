//! Running a case once, and judging what came of it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use teejoin::config::{Loaded, Outline, Registry, printable};
use teejoin::record::Record;

use super::case::{Case, Given};
use super::compare;
use super::stand_ins::Fixture;
use crate::failure::{Failure, unknown};

pub struct Trial<'a> {
    pub case: &'a Case,
    pub fixture: Fixture,
    pub registry: &'a Registry,
}

/// What a run has left.
pub struct Ending {
    error: Option<String>,
    /// By `output`.
    collected: BTreeMap<String, Vec<Record>>,
}

impl Trial<'_> {
    /// Gives the ways in which the case has failed.
    pub async fn run_within(&self, limit: Duration) -> Result<Vec<String>, Failure> {
        Ok(match tokio::time::timeout(limit, self.start().await?).await {
            Ok(ending) => self.judge(ending),
            Err(_) => vec![format!("it had not ended after {limit:?} (`--timeout`)")],
        })
    }

    /// The future feeds the run, and waits for its end.
    pub async fn start(&self) -> Result<impl Future<Output = Ending>, Failure> {
        let Self { case, fixture, registry } = self;
        let checked = registry.prepare(&fixture.file).await?;
        let outline = checked.outline().clone();
        let mut loaded = checked.load().await?;
        let feeding = feed(&mut loaded, &outline, case)?;
        let mut collecting = Vec::new();
        for name in stages_of("output", &outline) {
            let records = loaded.receiver(name)?;
            let is_wanted = fixture.outlets.values().any(|outlet| outlet == name);
            let records = records.filter(move |_| std::future::ready(is_wanted));
            let name = name.to_owned();
            collecting.push(async move { (name, records.collect::<Vec<_>>().await) });
        }
        let live = loaded.start().await?;
        Ok(async move {
            let (result, collected, ()) = tokio::join!(live.wait(), join_all(collecting), feeding);
            let error = result.err().map(|error| fixture.without_scratch(&error.to_string()));
            Ending { error, collected: collected.into_iter().collect() }
        })
    }

    /// Gives the run's error, unless the case expects it.
    pub fn judge_error(&self, Ending { error, .. }: Ending) -> Vec<String> {
        let error = error.filter(|error| !self.expects(error));
        Vec::from_iter(error.map(|error| format!("the run failed: {}", printable(error))))
    }

    fn expects(&self, error: &str) -> bool {
        self.case.error.as_ref().is_some_and(|part| error.contains(part))
    }

    /// Gives the ways in which the run differs from what the case expects.
    pub fn judge(&self, Ending { error, collected }: Ending) -> Vec<String> {
        let Self { case, fixture, .. } = self;
        let is_expected = error.as_ref().is_some_and(|error| self.expects(error));
        let mut faults = match (case.error.as_ref().map(printable), error.map(printable)) {
            (None, None) => Vec::new(),
            (Some(_), Some(_)) if is_expected => Vec::new(),
            (None, Some(error)) => return vec![format!("the run failed: {error}")],
            (Some(part), Some(error)) => {
                vec![format!("expected the error: {part}\nbut got: {error}")]
            }
            (Some(part), None) => {
                vec![format!("expected the error: {part}\nbut the run succeeded")]
            }
        };
        for (place, expected) in &case.expect {
            let actual = collected.get(&*fixture.outlets[place]).into_iter().flatten();
            let actual: Vec<_> =
                actual.map(|record| fixture.without_scratch(&record.to_string())).collect();
            let is_partial = case.partial || place.ends_with(".errors");
            let diff = compare::diff(expected, &actual, is_partial, case.unordered);
            faults.extend(diff.map(|diff| format!("at `{place}` (- expected, + actual):\n{diff}")));
        }
        faults
    }
}

fn stages_of<'a>(type_name: &'a str, outline: &'a Outline) -> impl Iterator<Item = &'a str> {
    let stages = outline.stages().iter().filter(move |stage| stage.type_name() == type_name);
    stages.map(|stage| stage.name())
}

/// Takes every `input`. The future sends each its records, and ends it.
fn feed<'a>(
    loaded: &mut Loaded,
    outline: &Outline,
    case: &'a Case,
) -> Result<impl Future<Output = ()> + use<'a>, Failure> {
    let sources = outline.stages().iter().filter(|stage| stage.inputs().is_empty());
    let sources: Vec<_> = sources.map(|stage| stage.name()).collect();
    for (name, given) in &case.given {
        let is_fed = match given {
            Given::Records(_) => stages_of("input", outline).any(|input| input == name),
            Given::Text(_) => sources.contains(&&**name),
        };
        if !is_fed {
            return Err(Failure::refused(unknown("source", name, sources)));
        }
    }
    let mut sending = Vec::new();
    for name in stages_of("input", outline) {
        let sender = loaded.sender(name)?;
        let records = match case.given.get(name) {
            Some(Given::Records(records)) => &records[..],
            _ => &[],
        };
        sending.push(async move {
            for record in records {
                // A pipeline may stop reading early, and one that fails says so itself.
                if sender.send(record.clone()).await.is_err() {
                    break;
                }
            }
        });
    }
    Ok(async move { drop(join_all(sending).await) })
}
