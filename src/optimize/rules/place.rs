//! Choosing the CPU or the GPU for each kernel.

use crate::config::Error;
use crate::kernel::GpuCosts;
use crate::optimize::Plan;
use crate::optimize::editing::quoted;
use crate::optimize::graph::{Graph, Stage};

/// The costs are estimates, so the GPU must win by this factor.
const MARGIN: f64 = 1.25;

pub(in crate::optimize) fn is_unplaced(stage: &Stage) -> bool {
    stage.effects.kernel.as_ref().is_some_and(|kernel| kernel.is_on_gpu.is_none())
}

/// In nanoseconds for each record.
#[derive(Clone, Copy, Default)]
struct Estimate {
    cpu: f64,
    transfer: f64,
    kernel: f64,
}

impl Estimate {
    /// For stages that would be one kernel.
    fn of(run: &[&Stage], plan: &Plan, costs: GpuCosts) -> Self {
        let (mut cpu, mut operations, mut elements) = (0.0, 0, 0);
        for stage in run {
            if let Some((metrics, kernel)) =
                plan.metrics(&stage.name).zip(stage.effects.kernel.as_ref())
            {
                let result = metrics.fields.iter().find(|field| field.name == kernel.fields[1]);
                elements = elements.max(result.map_or(0, |field| field.elements));
                (cpu, operations) = (cpu + metrics.ns_per_record, operations + kernel.operations);
            }
        }
        let transfer = costs.ns_per_call + elements as f64 * costs.ns_per_element;
        Self { cpu, transfer, kernel: elements as f64 * operations as f64 * costs.ns_per_operation }
    }

    fn saving(self) -> f64 {
        self.cpu - (self.transfer + self.kernel) * MARGIN
    }
}

/// `gpu` is the name and the costs of the GPU, if there is one.
pub(in crate::optimize) fn place(
    plan: &mut Plan,
    graph: &Graph,
    gpu: Option<&(String, GpuCosts)>,
) -> Result<(), Error> {
    if plan.profile.is_none() {
        return Ok(());
    }
    let may_fuse =
        plan.file.get(&["settings", "fusion"]).is_none_or(|it| it.as_text() != Some("off"));
    let fuses = |a: &&Stage, b: &&Stage| {
        let fields = a.effects.kernel.as_ref().zip(b.effects.kernel.as_ref());
        may_fuse
            && a.type_name == b.type_name
            && fields.is_some_and(|(a, b)| b.fields.iter().all(|it| *it == a.fields[1]))
    };
    for stage in graph.stages.iter().filter(|it| is_unplaced(it) && !it.is_free) {
        let what =
            format!("left `{}` on the CPU, since it is a barrier; give it a `device`", stage.name);
        plan.note(&[&stage.name], what, "no change".to_owned());
    }
    for chain in graph.chains(is_unplaced) {
        for run in chain.chunk_by(fuses) {
            let Some((name, costs)) = gpu else {
                let what = format!("left {} on the CPU, since there is no GPU", quoted(names(run)));
                plan.note(&names(run), what, "no change".to_owned());
                continue;
            };
            // A second part of the run on the GPU would pay for a second transfer, which it seldom can.
            let parts =
                (0..run.len()).flat_map(|from| (from + 1..=run.len()).map(move |to| from..to));
            let saving = |part: &std::ops::Range<usize>| {
                Estimate::of(&run[part.clone()], plan, *costs).saving()
            };
            let best = parts
                .filter(|part| saving(part) > 0.0)
                .max_by(|a, b| saving(a).total_cmp(&saving(b)));
            let best = best.unwrap_or_default();
            for (part, is_on_gpu) in
                [(0..best.start, false), (best.clone(), true), (best.end..run.len(), false)]
            {
                if !part.is_empty() {
                    settle(plan, &run[part], is_on_gpu, name, *costs)?;
                }
            }
        }
    }
    Ok(())
}

fn names<'a>(run: &[&'a Stage]) -> Vec<&'a str> {
    run.iter().map(|stage| &*stage.name).collect()
}

fn settle(
    plan: &mut Plan,
    run: &[&Stage],
    is_on_gpu: bool,
    gpu: &str,
    costs: GpuCosts,
) -> Result<(), Error> {
    let (Estimate { cpu, transfer, kernel }, names) = (Estimate::of(run, plan, costs), names(run));
    let [on_cpu, moving, working] =
        [cpu, transfer, kernel].map(|ns| format!("{:.0} µs", ns / 1000.0));
    let why = format!(
        "a record takes {on_cpu} on the CPU, and on {gpu} {moving} to move and {working} to work on"
    );
    if !is_on_gpu {
        plan.note(
            &names,
            format!("left {} on the CPU: {why}", quoted(&names)),
            "no change".to_owned(),
        );
        return Ok(());
    }
    for name in &names {
        plan.set(name, "device", "gpu")?;
        plan.cheapen(name, 1.0 - (transfer + kernel) / cpu);
    }
    let how = if names.len() > 1 { ", as one kernel" } else { "" };
    let gain = format!("these about {:.1}× as fast", cpu / (transfer + kernel).max(1.0));
    plan.note(&names, format!("put {} on the GPU{how}: {why}", quoted(&names)), gain);
    Ok(())
}
