//! One call of a model: items into a tensor, and tensors back into items.

use tract_onnx::tract_hir::internal::*;

use super::{Loaded, Port};
use crate::media::Array;

/// From here on a 32-bit float may stand for more than one integer.
const EXACT: f32 = (1 << 24) as f32;

impl Loaded {
    /// Its bytes in the smallest call for this shape. An axis that depends on values counts as 1.
    pub(super) fn largest_tensor(&self, shape: &[usize]) -> usize {
        let mut lengths = SymbolValues::default();
        for (symbol, &length) in self.symbols.iter().zip([1].iter().chain(shape)) {
            if let Some(symbol) = symbol {
                lengths.set(symbol, length as i64);
            }
        }
        let length = |axis: &TDim| axis.eval(&lengths).as_i64().map_or(1, |n| n.max(0) as usize);
        let bytes = |(axes, each): &(Vec<TDim>, usize)| {
            // Narrower values come and go as floats.
            axes.iter().map(length).fold(size_of::<f32>().max(*each), usize::saturating_mul)
        };
        self.tensors.iter().map(bytes).max().unwrap_or(0)
    }

    /// The outputs of each item. There is at least one item, and all have one shape.
    pub(super) fn call(&self, items: &[&Array]) -> TractResult<Vec<Vec<Array>>> {
        let count = self.batch.unwrap_or(items.len());
        let tensors = self.plan.run(tvec![self.stack(items, count)?.into_tvalue()])?;
        let mut results = vec![Vec::new(); items.len()];
        for (port, tensor) in self.outputs.iter().zip(&tensors) {
            let floats = tensor.cast_to::<f32>()?;
            let values = floats.as_slice::<f32>()?;
            port.check_exact(values)?;
            let shape = &tensor.shape()[port.has_batch_axis.into()..];
            let each = values.len() / count;
            for (index, result) in results.iter_mut().enumerate() {
                result.push(Array::new(shape, values[index * each..][..each].to_vec())?);
            }
        }
        Ok(results)
    }

    /// Fills up to `count` with copies, since the model might fail on values that are made up.
    fn stack(&self, items: &[&Array], count: usize) -> TractResult<Tensor> {
        let (shape, each) = (items[0].shape(), items[0].values().len());
        let mut floats = Tensor::zero::<f32>(&[&[count], shape].concat())?;
        let places = floats.as_slice_mut::<f32>()?.chunks_mut(each.max(1));
        places.zip(items.iter().cycle()).for_each(|(to, item)| to.copy_from_slice(item.values()));
        let Port { name, kind, .. } = &self.input;
        if *kind == DatumType::F32 {
            return Ok(floats);
        }
        let cast = floats.cast_to_dt(*kind)?.into_owned();
        if self.input.is_whole() {
            let (given, back) = (floats.as_slice::<f32>()?, cast.cast_to::<f32>()?);
            self.input.check_exact(given)?;
            if let Some((value, _)) =
                given.iter().zip(back.as_slice::<f32>()?).find(|(a, b)| a != b)
            {
                bail!("`{name}` takes whole numbers of the type {kind:?}, and {value} is none");
            }
        }
        Ok(cast)
    }
}

impl Port {
    fn check_exact(&self, values: &[f32]) -> TractResult<()> {
        ensure!(
            !self.is_whole() || !values.iter().any(|value| value.abs() >= EXACT),
            "`{}` has an integer of ±{EXACT} or beyond, which an array cannot hold exactly",
            self.name
        );
        Ok(())
    }
}
