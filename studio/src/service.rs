//! A service's own typed pipeline.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use teejoin::{RunHandle, Summary};

use crate::protocol::{Answer, Command, Failure, Link, Port, Run, Stage, State, ToPage};
use crate::session::{Outcome, Subject};
use crate::telemetry::Shown;

pub(crate) const EDIT_DEADLINE: Duration = Duration::from_secs(2);

pub(crate) struct Service {
    pub run: RunHandle,
    pub editable: bool,
}

/// How the run has ended, if it has.
pub(crate) fn ending(run: &RunHandle) -> Option<(Run, Option<Failure>)> {
    Some(match run.wait().now_or_never()? {
        Ok(_) => (Run::Finished, None),
        Err(error) => (
            Run::Failed,
            Some(Failure { stage: error.stage().map(str::to_owned), message: error.to_string() }),
        ),
    })
}

/// Each with its item type.
fn links(summary: &Summary) -> Vec<(Link, &str)> {
    let split = |port: &str| {
        port.split_once('.')
            .map_or((port.to_owned(), String::new()), |(s, p)| (s.to_owned(), p.to_owned()))
    };
    let links = summary.pipes().iter().map(|pipe| {
        let ((from, output), (to, input)) = (split(pipe.output()), split(pipe.input()));
        (Link { from, output, to, input }, pipe.item_type())
    });
    links.collect()
}

impl Subject for Service {
    fn hello(&self) -> Arc<str> {
        ToPage::Hello {
            mode: "service",
            editable: self.editable,
            types: Vec::new(),
            options: Default::default(),
        }
        .encode()
    }

    fn state(&self) -> State {
        let summary = self.run.summary();
        let (links, port) = (links(&summary), |name: &String, item: &str| Port {
            name: name.clone(),
            item: item.to_owned(),
        });
        let stages = summary.stages().iter().map(|stage| Stage {
            name: stage.name().to_owned(),
            inputs: links
                .iter()
                .filter(|(link, _)| link.to == stage.name())
                .map(|(link, item)| port(&link.input, item))
                .collect(),
            outputs: links
                .iter()
                .filter(|(link, _)| link.from == stage.name())
                .map(|(link, item)| port(&link.output, item))
                .collect(),
            ..Stage::default()
        });
        let (stages, flat_links) =
            (stages.collect(), links.iter().map(|(link, _)| link.clone()).collect::<Vec<_>>());
        let (run, failure) = ending(&self.run).unwrap_or((Run::Running, None));
        State { stages, links: flat_links.clone(), flat_links, run, failure, ..State::default() }
    }

    fn run(&self) -> Option<(RunHandle, u64, Vec<Shown>)> {
        let shown = |stage: Stage| {
            let output =
                |port: Port| (port.name.clone(), vec![format!("{}.{}", stage.name, port.name)]);
            Shown {
                outputs: stage.outputs.into_iter().map(output).collect(),
                name: stage.name.clone(),
            }
        };
        Some((self.run.clone(), 0, self.state().stages.into_iter().map(shown).collect()))
    }

    async fn obey(&mut self, command: Command) -> Outcome<Option<Answer>> {
        if !self.editable {
            return Err("this studio is read-only".into());
        }
        let edit = self.run.edit().await;
        match command {
            Command::Steer { stage, paused: true } => edit.pause(&stage),
            Command::Steer { stage, paused: false } => edit.resume(&stage),
            Command::Capacity { output, items } => edit.set_capacity(&output, items),
            _ => {
                return Err(
                    "a service's stages can be paused and its pipes resized, and no more".into()
                );
            }
        }
        edit.apply(EDIT_DEADLINE).await.map(|_| None).map_err(|error| error.to_string())
    }
}
