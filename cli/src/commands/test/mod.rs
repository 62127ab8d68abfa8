//! `teejoin test`: the cases under a file's `tests`.

mod compare;
mod stand_ins;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use serde::Deserialize;
use teejoin::config::{Loaded, Outline, PipelineFile, Registry, printable};
use teejoin::record::{Record, Value};

use crate::arguments::{FileArguments, duration};
use crate::failure::{Failure, unknown};
use crate::terminal::print;
use stand_ins::Fixture;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// How long a case may run
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    timeout: Duration,
}

#[derive(Deserialize)]
pub struct Case {
    name: String,
    #[serde(default)]
    set: BTreeMap<String, String>,
    /// By source.
    #[serde(default)]
    given: BTreeMap<String, Given>,
    /// By sink, or by output.
    #[serde(default)]
    expect: BTreeMap<String, Vec<Record>>,
    /// A part of the message that the run must fail with.
    error: Option<String>,
    #[serde(default)]
    unordered: bool,
    #[serde(default)]
    partial: bool,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
enum Given {
    Records(Vec<Record>),
    /// What the source's file would hold.
    Text(String),
}

impl TryFrom<Value> for Given {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let given = match value {
            Value::Text(text) => Some(Self::Text(text.to_string())),
            Value::List(items) => {
                let records = items.iter().map(|item| item.as_record().cloned());
                records.collect::<Option<_>>().map(Self::Records)
            }
            _ => None,
        };
        given.ok_or("expected a list of records, or the text of a file")
    }
}

pub fn read_cases(file: &PipelineFile) -> Result<Vec<Case>, Failure> {
    Ok(file.get_as::<Option<_>>(&["tests"])?.flatten().unwrap_or_default())
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let cases = read_cases(&arguments.file.read()?)?;
    if cases.is_empty() {
        let name = arguments.file.path.display();
        return Err(Failure::refused(format_args!("`{name}` has no cases under `tests`")));
    }
    let mut failed = 0;
    for case in &cases {
        let faults = run(case, &arguments, registry).await.map_err(|failure| match failure {
            Failure::Refused(why) => {
                Failure::Refused(format!("{why}\nin the case `{}`", printable(&case.name)))
            }
            other => other,
        })?;
        failed += usize::from(!faults.is_empty());
        let verdict = if faults.is_empty() { "ok    " } else { "FAILED" };
        let lines = faults.iter().flat_map(|fault| fault.lines());
        let details: String = lines.map(|line| format!("\n    {line}")).collect();
        match print(format_args!("{verdict} {}{details}", printable(&case.name))) {
            // Losing the reader must not turn a failure into a success.
            Ok(()) | Err(Failure::OutputClosed) => {}
            Err(failure) => return Err(failure),
        }
    }
    match failed {
        0 => Ok(()),
        _ => Err(Failure::failed(format_args!("{failed} of {} cases failed", cases.len()))),
    }
}

/// Gives the ways in which the case has failed.
async fn run(
    case: &Case,
    arguments: &Arguments,
    registry: &Registry,
) -> Result<Vec<String>, Failure> {
    let fixture = Fixture::new(&arguments.file, case, registry)?;
    let checked = registry.prepare(&fixture.file).await?;
    let outline = checked.outline().clone();
    let mut loaded = checked.load().await?;
    let feeding = feed(&mut loaded, &outline, case)?;
    let mut collecting = Vec::new();
    for name in stages_of("output", &outline) {
        let records = loaded.receiver(name)?;
        let is_wanted = fixture.outlets.values().any(|outlet| outlet == name);
        let records = records.filter(move |_| std::future::ready(is_wanted));
        collecting.push(async move { (name, records.collect::<Vec<_>>().await) });
    }
    let live = loaded.start().await?;
    let whole = async { tokio::join!(live.wait(), join_all(collecting), feeding) };
    let Ok((result, collected, ())) = tokio::time::timeout(arguments.timeout, whole).await else {
        return Ok(vec![format!("it had not ended after {:?} (`--timeout`)", arguments.timeout)]);
    };
    let error = result.err().map(|error| fixture.without_scratch(&error.to_string()));
    let is_expected =
        error.as_ref().zip(case.error.as_ref()).is_some_and(|(all, part)| all.contains(part));
    let mut faults = match (case.error.as_ref().map(printable), error.map(printable)) {
        (None, None) => Vec::new(),
        (Some(_), Some(_)) if is_expected => Vec::new(),
        (None, Some(error)) => return Ok(vec![format!("the run failed: {error}")]),
        (Some(part), Some(error)) => vec![format!("expected the error: {part}\nbut got: {error}")],
        (Some(part), None) => vec![format!("expected the error: {part}\nbut the run succeeded")],
    };
    let collected: BTreeMap<_, _> = collected.into_iter().collect();
    for (place, expected) in &case.expect {
        let actual = collected.get(&*fixture.outlets[place]).into_iter().flatten();
        let actual: Vec<_> =
            actual.map(|record| fixture.without_scratch(&record.to_string())).collect();
        let is_partial = case.partial || place.ends_with(".errors");
        let diff = compare::diff(expected, &actual, is_partial, case.unordered);
        faults.extend(diff.map(|diff| format!("at `{place}` (- expected, + actual):\n{diff}")));
    }
    Ok(faults)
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
