//! Asking a graph's binder for what the fields of its new stages are bound to.

use std::collections::BTreeMap;

use super::overlay::Overlay;
use super::{Body, Draft, ReplicaSet, StageId};
use crate::engine::error::Fault;
use crate::engine::stage::{BindRequest, BindingRef, Part, Role, Slot};

impl Draft {
    /// Gives the bindings by stage and field.
    pub async fn bind_fields(
        &mut self,
        faults: &mut Vec<Fault>,
    ) -> BTreeMap<StageId, Vec<(usize, BindingRef)>> {
        let (topology, mut places, mut requests) = (&mut self.topology, Vec::new(), Vec::new());
        for (&id, body) in &mut self.bodies {
            let Body::Stage(body, _) = body else { continue };
            let stage = &topology.nodes[&id].name;
            for (field, info) in body.layout().fields.iter().enumerate() {
                if let Role::Bound { name } = info.role
                    && let Part::Bound(part) = body.part(Slot { field, member: 0 })
                {
                    topology.binder.get_or_insert_with(|| part.new_binder());
                    places.push((id, field));
                    requests.push(BindRequest {
                        stage: stage.clone(),
                        stage_across_replicas: across_replicas(stage, &topology.replicas),
                        field: info.name,
                        need: part.need(name),
                    });
                }
            }
        }
        let mut bindings = BTreeMap::<_, Vec<_>>::new();
        let Some(binder) = &mut topology.binder else { return bindings };
        for ((id, field), binding) in places.into_iter().zip(binder.resolve(requests, faults).await)
        {
            bindings.entry(id).or_default().extend(binding.map(|binding| (field, binding)));
        }
        bindings
    }
}

/// The name with `*` for the number of each replica that it is in.
fn across_replicas(stage: &str, sets: &Overlay<String, ReplicaSet>) -> String {
    let mut at = 0_usize;
    let segments = stage.split('/').map(|segment| {
        let in_set = sets.contains_key(&stage[..at.saturating_sub(1)]);
        at += segment.len() + 1;
        if in_set && segment.parse::<usize>().is_ok() { "*" } else { segment }
    });
    segments.collect::<Vec<_>>().join("/")
}
