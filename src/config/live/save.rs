//! From a run back to a file.

use super::editor::State;
use crate::config::assembly::unit::Assembly;
use crate::config::{Error, Live, PipelineFile, Problem};
use crate::engine::graph::{Topology, split_port};

impl Live {
    /// A file that loads to the graph as it now runs: the last one taken, with the capacities and
    /// the counts of replicas that [`Edit`](crate::Edit)s have set since.
    ///
    /// # Errors
    ///
    /// Names each stage that Rust code has added, removed or rewired, since no file can say that.
    pub async fn save(&self) -> Result<PipelineFile, Error> {
        let _turn = self.editor.turn.lock().await;
        let (State { mut file, assembly, .. }, topology) =
            (self.editor.state.lock().clone(), self.running.topology());
        Error::unless_empty(departures(&assembly, &topology))?;
        for (name, unit) in &assembly.units {
            let set = topology
                .replicas
                .get(&format!("{name}/replicas"))
                .filter(|set| set.bounds.is_none());
            let outputs =
                unit.outputs.iter().filter_map(|(_, port, _)| topology.find_output(port).ok());
            let mut capacities = outputs.map(|from| topology.output(from).capacity);
            let (first, expected) =
                (capacities.next().flatten(), unit.capacity.or(unit.own_capacity));
            if capacities.any(|other| other != first && (other, first) != (None, expected)) {
                return Err(Problem::new("its outputs have been given different capacities")
                    .in_stage(name)
                    .into());
            }
            let capacity = first.filter(|_| first != expected);
            let count = set.map(|set| set.count).filter(|now| Some(*now) != unit.replicas);
            for (keys, now) in [(&["capacity"][..], capacity), (&["replicas", "count"], count)] {
                match now {
                    Some(_) if name.contains('/') => {
                        return Err(Problem::new("it has been resized inside a composite")
                            .in_stage(name)
                            .into());
                    }
                    Some(now) => file.set(&[&["stages", name], keys].concat(), now)?,
                    None => {}
                }
            }
        }
        Ok(file)
    }
}

/// How the graph differs from what files have made it.
fn departures(assembly: &Assembly, topology: &Topology) -> Vec<Problem> {
    let units = || assembly.units.iter().chain(&assembly.hubs);
    let is_known = |id, node: &crate::engine::graph::Node| {
        units().any(|(name, unit)| {
            unit.nodes.contains(id)
                || (unit.replicas.is_some() && node.is_part_of(&format!("{name}/replicas")))
        })
    };
    let problem = |stage: &str, why| {
        Problem::new(format_args!("it cannot be saved, since Rust code has {why} it"))
            .in_stage(stage)
    };
    let strangers = topology.nodes.iter().filter(|(id, node)| !is_known(id, node));
    let added: Vec<_> = strangers.map(|(_, node)| problem(&node.name, "added")).collect();
    let is_there = |name: &str| topology.nodes.values().any(|node| node.is_part_of(name));
    let removed =
        units().filter(|(name, _)| !is_there(name)).map(|(name, _)| problem(name, "removed"));
    let leads_there = |output: &str, input: &str| {
        Some(
            topology.output(topology.find_output(output).ok()?).to?
                == topology.find_input(input).ok()?,
        )
    };
    let rewired =
        assembly.pipes.iter().filter(|(output, input)| leads_there(output, input) != Some(true));
    let rewired = rewired.map(|(output, _)| problem(split_port(output).0, "rewired"));
    // The first kind that there is causes the later ones.
    [added, removed.collect(), rewired.collect()]
        .into_iter()
        .find(|all| !all.is_empty())
        .unwrap_or_default()
}
