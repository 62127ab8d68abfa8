//! Gives the nodes of a stage the options that it has in the file.

use std::ops::Range;

use crate::Pipeline;
use crate::config::Problem;
use crate::config::registry::options::{OnError, Options, Placement};
use crate::engine::graph::{NodeKind, StageId};

pub(super) fn configure(
    p: &Pipeline,
    nodes: Range<StageId>,
    options: &Options,
) -> Result<(), Problem> {
    let mut draft = p.draft.lock();
    let mut has_a_source = false;
    for id in nodes {
        let Some(node) = draft.topology.nodes.get_mut(&id) else { continue };
        let is_source = node.inputs.is_empty();
        has_a_source |= is_source;
        node.auxiliary |= options.auxiliary && is_source;
        if !matches!(node.kind, NodeKind::Stage { .. }) {
            continue;
        }
        if options.on_error != OnError::Fail {
            node.on_error = options.on_error.into();
        }
        if options.placement != Placement::Runtime {
            node.placement = options.placement.into();
        }
        #[cfg(feature = "realtime")]
        if let Some(schedule) = &options.schedule {
            let schedule = crate::realtime::Schedule::from(schedule);
            node.thread_setup = Some(std::sync::Arc::new(schedule));
            node.placement = crate::Placement::Thread;
        }
    }
    if options.schedule.is_some() && !cfg!(feature = "realtime") {
        return Err(Problem::of_setting(
            "schedule",
            "this teejoin was built without the feature `realtime`",
        ));
    }
    if options.auxiliary && !has_a_source {
        return Err(Problem::of_setting("auxiliary", "only a source can be `auxiliary`"));
    }
    Ok(())
}
