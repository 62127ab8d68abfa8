//! From a file to a plan, refusing what cannot be run item by item.

use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use tract_onnx::data_resolver::{FopenDataResolver, ModelDataResolver};
use tract_onnx::tract_hir::internal::*;

use super::{Loaded, Port, resize};
use crate::extend::fs::{self, File};

/// The bytes of a model's file and of the weights beside it.
const MOST_BYTES: u64 = 1 << 30;

pub(super) fn load(path: &Path) -> TractResult<Loaded> {
    let mut model = parse(path)?;
    let axes = name_open_axes(&mut model)?;
    let label = |outlet: &OutletId| model.outlet_label(*outlet).unwrap_or_default().to_owned();
    let names: Vec<_> = model.output_outlets()?.iter().map(label).collect();
    ensure!(!names.is_empty(), "it has no output");

    let model = model.into_typed()?.into_decluttered()?;
    let batch = fixed(&axes[0]);
    ensure!(batch != Some(0), "its input holds no items");
    let input = port(
        model.node(model.input_outlets()?[0].node).name.clone(),
        model.input_fact(0)?,
        &axes[0],
    )?;
    let outputs = names.into_iter().enumerate();
    let outputs = outputs.map(|(index, name)| port(name, model.output_fact(index)?, &axes[0]));
    let outputs = outputs.collect::<TractResult<_>>()?;
    let facts = model.nodes().iter().flat_map(|node| &node.outputs).map(|outlet| &outlet.fact);
    let tensors = facts
        .filter(|fact| fact.konst.is_none())
        .map(|fact| (fact.shape.to_vec(), fact.datum_type.size_of()))
        .collect();
    let symbol = |axis| if let TDim::Sym(symbol) = axis { Some(symbol) } else { None };
    let symbols = axes.into_iter().map(symbol).collect();
    let plan = model.into_optimized()?.into_runnable()?;
    Ok(Loaded { plan, batch, input, outputs, symbols, tensors })
}

/// It reads where tract would map the file, since a mapped file that is replaced kills the process.
fn parse(path: &Path) -> TractResult<InferenceModel> {
    let budget = Budget(AtomicU64::new(0));
    let bytes = length_of(path)?;
    budget.spend(bytes)?;
    let mut onnx = tract_onnx::onnx().with_ignore_output_types(true);
    onnx.provider = Arc::new(budget);
    onnx.op_register.insert("Resize", resize::parse);
    onnx.op_register.insert("Upsample", resize::parse);
    let proto = onnx
        .proto_model_for_read(&mut File::open(path)?.take(bytes))
        .context("it is damaged, or no ONNX file")?;
    let graph = proto.graph.as_ref().context("it is damaged, or no ONNX file: it has no graph")?;
    let mut operators = graph.node.iter().map(|node| &node.op_type);
    if let Some(unknown) = operators.find(|name| !onnx.op_register.0.contains_key(*name)) {
        bail!("its operator `{unknown}` is not supported");
    }
    let parsed = onnx.parse(&proto, path.parent().and_then(Path::to_str))?;
    if let Some(name) = parsed.unresolved_inputs.first() {
        bail!("it is damaged: nothing in it makes `{name}`");
    }
    Ok(parsed.model)
}

/// Opening a named pipe would wait for ever.
fn length_of(path: &Path) -> TractResult<u64> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    Ok(metadata.len())
}

/// Counts the bytes that have been read for one model.
struct Budget(AtomicU64);

impl Budget {
    fn spend(&self, bytes: u64) -> TractResult<()> {
        let spent = self.0.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes);
        ensure!(spent <= MOST_BYTES, "it is larger than {} GiB", MOST_BYTES >> 30);
        Ok(())
    }
}

impl ModelDataResolver for Budget {
    fn read_bytes_from_path(
        &self,
        into: &mut Vec<u8>,
        path: &Path,
        offset: usize,
        length: Option<usize>,
    ) -> TractResult<()> {
        let rest = length_of(path)?.saturating_sub(offset as u64);
        self.spend(length.map_or(rest, |length| rest.min(length as u64)))?;
        FopenDataResolver.read_bytes_from_path(into, path, offset, length)
    }
}

/// Gives the axes of the input, each a number or a symbol, as tract needs them.
fn name_open_axes(model: &mut InferenceModel) -> TractResult<Vec<TDim>> {
    let inputs = model.input_outlets()?.len();
    ensure!(inputs == 1, "it has {inputs} inputs, and only a model with one is supported");
    let fact = model.input_fact(0)?.clone();
    ensure!(!fact.shape.is_open(), "it does not state the shape of its input");
    let named = |axis: &DimFact| match axis.concretize() {
        Some(axis @ (TDim::Val(_) | TDim::Sym(_))) => axis,
        _ => TDim::Sym(model.symbols.new_with_prefix("axis")),
    };
    let axes: Vec<_> = fact.shape.dims().map(named).collect();
    ensure!(!axes.is_empty(), "its input has no axis to count the items of a batch");
    let shape = ShapeFactoid::closed(axes.iter().cloned().map(DimFact::from).collect());
    model.set_input_fact(0, fact.with_shape(shape))?;
    Ok(axes)
}

fn port(name: String, fact: &TypedFact, batch: &TDim) -> TractResult<Port> {
    let kind = fact.datum_type;
    let is_numeric =
        kind.is_float() || kind.is_integer() || matches!(kind, DatumType::Bool | DatumType::TDim);
    ensure!(is_numeric, "`{name}` holds {kind:?}, and only numbers are supported");
    let has_batch_axis = fact.shape.first() == Some(batch);
    ensure!(
        has_batch_axis || fixed(batch) == Some(1),
        "the first axis of its output `{name}` does not count the items, as that of its input does"
    );
    let shape = fact.shape.iter().skip(has_batch_axis.into()).map(fixed).collect();
    Ok(Port { name, shape, kind, has_batch_axis })
}

fn fixed(axis: &TDim) -> Option<usize> {
    axis.as_i64()?.try_into().ok()
}
