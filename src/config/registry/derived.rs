//! A user's derived stage as a stage of a file.

use super::build::Build;
use super::each::Rejected;
use crate::Stage;
use crate::config::document::outline::ERRORS;
use crate::engine::graph::PortId;
use crate::engine::stage::Role;
use crate::extend::Failed;
use crate::record::Record;

/// Adds a derived stage, with its ports under the names of their fields.
pub(crate) fn add<S: Stage>(stage: S, cx: &mut Build<'_>) {
    let name = cx.name();
    let describe = move |Failed { item, error, origin }: Failed<Record>| {
        Rejected::new(error, item).with_origin(origin).into_record(&name)
    };
    let errors = cx.pipeline().add_with_errors("stage", stage, describe).1.port;
    let stage = errors.stage;
    let mut draft = cx.pipeline().draft.lock();
    let node = draft.node(stage);
    let at = |port| PortId { stage, port };
    cx.parts.inputs.extend(
        node.inputs.iter().enumerate().map(|(port, input)| (input.name.to_string(), at(port))),
    );
    for (port, output) in node.outputs.iter_mut().enumerate() {
        if output.name != ERRORS.into() && at(port) != errors {
            cx.parts.outputs.push((output.name.to_string(), at(port)));
            continue;
        }
        output.optional = true;
        cx.parts.errors.push(at(port));
    }
}

/// The names of its inputs and of its outputs.
pub(crate) fn ports_of<S: Stage>(stage: &S) -> [Vec<&'static str>; 2] {
    let fields = stage.layout().fields;
    let named = |wanted: fn(Role) -> bool| {
        fields.iter().filter(move |f| wanted(f.role) && f.name != ERRORS).map(|f| f.name).collect()
    };
    [
        named(|role| matches!(role, Role::Pushed { .. } | Role::Pulled)),
        named(|role| matches!(role, Role::Output { .. })),
    ]
}
