//! Stages that share records among outputs, or put those of several inputs in order.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{Order, keyed, listed, read_each, wrap};
use crate::config::{Build, Effects, FieldRule, Problem, Recovery, Registry, StageType};
use crate::record::{Names, Record, Text, Value};
use crate::stages::{self, Merge};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Routing";
    registry.register::<Distribute>(FAMILY, "distribute");
    registry.register::<Concat>(FAMILY, "concat");
    registry.register::<MergeSorted>(FAMILY, "merge_sorted");
    registry.register::<Relay>(FAMILY, "relay");
}

/// Sends each record to one of its outputs.
///
/// To send every record to several stages, name the same stage in the `inputs` of each.
#[derive(Deserialize, JsonSchema)]
struct Distribute {
    /// The names of the outputs. The default is `[first, second]`.
    ports: Option<Vec<Text>>,
    /// How it chooses. The default is `by_key` if there is a `by`, or else `round_robin`.
    strategy: Option<Strategy>,
    /// Sends the records that agree in these fields to the same output.
    #[serde(default)]
    by: Vec<Text>,
}

impl StageType for Distribute {
    const OUTPUTS: &[&str] = PAIR;

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn recovery(&self) -> Recovery {
        let takes_turns = self.by.is_empty() && !matches!(self.strategy, Some(Strategy::FirstFree));
        if takes_turns { Recovery::Unknown } else { Recovery::Unaffected }
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let ports = port_names(self.ports.as_deref())?;
        let flows = match (self.strategy, self.by.is_empty()) {
            (None | Some(Strategy::RoundRobin), true) => {
                cx.input().distribute(ports.len(), stages::Distribute::round_robin())
            }
            (Some(Strategy::FirstFree), true) => {
                cx.input().distribute(ports.len(), stages::Distribute::first_free())
            }
            (None | Some(Strategy::ByKey), false) => {
                let strategy = stages::Distribute::by_key(|(key, _): &(Value, Record)| key.clone());
                let flows = keyed(cx, "in", &self.by).distribute(ports.len(), strategy);
                flows.into_iter().map(|flow| flow.map(|(_, record)| record)).collect()
            }
            _ => {
                return Err(Problem::of_setting(
                    "strategy",
                    "`by_key` needs a `by`, and the other strategies take none",
                ));
            }
        };
        ports.iter().zip(flows).for_each(|(port, flow)| cx.named_output(port, flow));
        Ok(())
    }
}

/// Emits all records of its first input, then all of the second, and so on.
///
/// Connect it as in `inputs: { first: [old], second: [new] }`. Later inputs wait, so they must not
/// share a source with earlier ones.
#[derive(Deserialize, JsonSchema)]
struct Concat {
    /// The names of the inputs, in order. The default is `[first, second]`.
    ports: Option<Vec<Text>>,
}

impl StageType for Concat {
    const INPUTS: &[&str] = PAIR;

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let ports = port_names(self.ports.as_deref())?;
        let inputs: Vec<_> = ports.iter().map(|port| cx.named_input(port)).collect();
        cx.output(cx.pipeline().merge(inputs, Merge::concat()));
        Ok(())
    }
}

/// Merges inputs that are each sorted into one that is sorted.
///
/// Connect it as in `inputs: { first: [a], second: [b] }`. A record that is out of order on its
/// input is an error.
#[derive(Deserialize, JsonSchema)]
struct MergeSorted {
    /// The fields that the inputs are sorted by, as in `sort`.
    by: Vec<Text>,
    /// The names of the inputs. Of equal records, that of the earlier input goes first. The default
    /// is `[first, second]`.
    ports: Option<Vec<Text>>,
}

impl StageType for MergeSorted {
    const INPUTS: &[&str] = PAIR;

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (order, mut inputs) = (Order::new(&self.by)?, Vec::new());
        for port in port_names(self.ports.as_deref())?.iter() {
            let (mut order, mut last) = (order.clone(), Box::<[Value]>::default());
            let unsorted = format!("the input `{port}` is not sorted: this record belongs earlier");
            let key_of = move |record: &Record| {
                let key = order.key(record)?;
                if order.compare(&key, &last).is_lt() {
                    return Err(unsorted.clone());
                }
                last.clone_from(&key);
                Ok(key)
            };
            inputs.push(read_each(cx, port, key_of, |key, record| (key, record)));
        }
        let least =
            Merge::<(Box<[Value]>, Record)>::sorted_by(move |a, b| order.compare(&a.0, &b.0));
        cx.output(cx.pipeline().merge(inputs, least).map(|(_, record)| record));
        Ok(())
    }
}

/// Passes records on unchanged, to give one name to several inputs or a pipe of its own to a
/// branch.
#[derive(Deserialize, JsonSchema)]
struct Relay {}

impl StageType for Relay {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::blind().pure()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        wrap(cx, |records| records)
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    /// Each output in turn.
    RoundRobin,
    /// The next output that has room, so that a slow branch holds no other back.
    FirstFree,
    /// The output that the fields of `by` hash to.
    ByKey,
}

const PAIR: &[&str] = &["first", "second"];

fn port_names(ports: Option<&[Text]>) -> Result<Names, Problem> {
    let Some(ports) = ports else {
        return Ok(Names::new(PAIR.iter().copied()).unwrap_or_default());
    };
    match ports
        .iter()
        .find(|port| &***port == "errors" || port.is_empty() || port.contains(['.', '/']))
    {
        Some(port) => {
            Err(Problem::of_setting("ports", format_args!("a port cannot be named `{port}`")))
        }
        None => listed("ports", ports),
    }
}
