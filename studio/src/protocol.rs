//! The messages of the WebSocket. `web/src/protocol.ts` describes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use teejoin::record::Value;

#[derive(Deserialize)]
pub(crate) struct Request {
    pub id: u64,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Command {
    Edit { changes: Vec<Change> },
    Undo,
    Redo,
    Apply,
    Start,
    Pause,
    Step,
    Stop,
    Speed { per_second: Option<f64> },
    Mute { stage: String, muted: bool },
    Save { name: Option<String> },
    Optimize { cores: Option<usize> },
    Adopt { proposal: u64, changes: Vec<Change> },
    Export(Export),
    Variable { name: String, value: Value },
    Steer { stage: String, paused: bool },
    Capacity { output: String, items: usize },
}

#[derive(Deserialize)]
pub(crate) struct Change {
    pub path: Vec<String>,
    #[serde(default, deserialize_with = "even_null")]
    pub value: Option<Value>,
    pub rename: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Export {
    pub folder: String,
    pub teejoin_path: Option<String>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum ToPage<'a> {
    Hello {
        mode: &'a str,
        editable: bool,
        types: Vec<serde_json::Value>,
        options: serde_json::Value,
    },
    State(&'a State),
    Metrics(&'a Metrics),
    Samples {
        run_number: u64,
        output: &'a str,
        at: u64,
        items: &'a [Value],
    },
    Reply {
        id: u64,
        error: Option<String>,
        answer: Option<Answer>,
    },
}

impl ToPage<'_> {
    pub fn encode(&self) -> Arc<str> {
        let failed = |error: serde_json::Error| {
            serde_json::json!({ "type": "reply", "id": 0, "error": error.to_string() }).to_string()
        };
        serde_json::to_string(self).unwrap_or_else(failed).into()
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    pub file: Option<String>,
    pub unsaved: bool,
    pub can_undo: bool,
    pub can_redo: bool,
    pub stages: Vec<Stage>,
    pub links: Vec<Link>,
    pub flat_links: Vec<Link>,
    pub layout: teejoin::record::Record,
    pub problems: Vec<Problem>,
    pub behind: bool,
    pub can_apply: bool,
    pub is_trial: bool,
    pub run: Run,
    pub failure: Option<Failure>,
    pub run_number: u64,
    pub speed: Option<f64>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Run {
    #[default]
    Stopped,
    Running,
    Paused,
    Finished,
    Failed,
}

#[derive(Clone, Serialize)]
pub(crate) struct Failure {
    pub stage: Option<String>,
    pub message: String,
}

#[derive(Default, Serialize)]
pub(crate) struct Stage {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub settings: Option<Value>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub parked: bool,
    pub muted: bool,
}

#[derive(Serialize)]
pub(crate) struct Port {
    pub name: String,
    pub item: String,
}

#[derive(Clone, Serialize)]
pub(crate) struct Link {
    pub from: String,
    pub output: String,
    pub to: String,
    pub input: String,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Problem {
    pub message: String,
    pub help: Option<String>,
    pub stage: Option<String>,
    pub setting: Option<String>,
    pub within: Option<(usize, usize)>,
}

#[derive(Default, Serialize)]
pub(crate) struct Metrics {
    pub stages: BTreeMap<String, StageMetrics>,
    pub pipes: BTreeMap<String, PipeMetrics>,
    pub bottleneck: Option<String>,
    pub variables: Vec<Variable>,
}

#[derive(Default, Serialize)]
pub(crate) struct StageMetrics {
    pub rate: f64,
    pub items: u64,
    pub busy: f64,
    pub bytes: usize,
    pub errors: u64,
    pub task: Option<usize>,
    pub paused: bool,
    pub finished: bool,
}

#[derive(Default, Serialize)]
pub(crate) struct PipeMetrics {
    pub rate: f64,
    pub depth: usize,
    pub capacity: usize,
}

#[derive(Serialize)]
pub(crate) struct Variable {
    pub name: String,
    pub kind: String,
    pub mutable: bool,
    pub value: Value,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Answer {
    Proposal(Box<Proposal>),
    Exported { folder: String, files: Vec<String>, notices: Vec<String>, basis: Basis },
}

#[derive(Serialize)]
pub(crate) struct Proposal {
    pub number: u64,
    pub cores: usize,
    pub basis: Basis,
    pub profile: Option<String>,
    pub before: Diagram,
    pub after: Diagram,
    pub changes: Vec<Rewrite>,
}

#[derive(Serialize)]
#[serde(tag = "profile", rename_all = "camelCase")]
pub(crate) enum Basis {
    None,
    Stale,
    Refused { reason: String },
    Used { slowed: bool, muted: bool },
}

#[derive(Serialize)]
pub(crate) struct Diagram {
    pub stages: Vec<MarkedStage>,
    pub links: Vec<Link>,
}

#[derive(Serialize)]
pub(crate) struct MarkedStage {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub mark: Option<Mark>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Mark {
    Added,
    Removed,
    Changed,
    Moved,
}

#[derive(Serialize)]
pub(crate) struct Rewrite {
    pub stages: Vec<String>,
    pub explanation: String,
    pub gain: String,
}
