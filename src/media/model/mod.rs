//! ONNX models, run on batches by tract.
//!
//! The first axis of a model's input and outputs counts the items. Every other shape here is that
//! of one item, without that axis.

mod call;
mod interpolation;
mod load;
mod resize;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tract_onnx::prelude::{DatumType, Symbol, TDim, TractResult, TypedModel, TypedSimplePlan};

use super::{Array, Error};
use crate::Flow;

/// An ONNX model with one input, ready to run on the CPU. Clones share it.
///
/// Its shapes are those of one item: they leave out the first axis, which counts the items of a
/// batch. An axis that is `None` has no fixed length.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    plan: TypedSimplePlan<TypedModel>,
    /// The number of items in every call, if the model fixes that.
    batch: Option<usize>,
    input: Port,
    outputs: Vec<Port>,
    /// The name of each open axis of the input, the first included.
    symbols: Vec<Option<Symbol>>,
    /// The axes of each tensor that a call makes, and the bytes of one of its values.
    tensors: Vec<(Vec<TDim>, usize)>,
}

struct Port {
    name: String,
    shape: Vec<Option<usize>>,
    kind: DatumType,
    /// False only for an output of a model that takes one item at a time.
    has_batch_axis: bool,
}

impl Port {
    fn is_whole(&self) -> bool {
        !self.kind.is_float()
    }
}

impl Model {
    /// The most bytes in one tensor of a call.
    pub(crate) const MOST_BYTES: usize = 256 << 20;

    /// Reads and optimises a model. It blocks, for seconds if the model is large.
    ///
    /// # Errors
    ///
    /// If the file is missing, damaged or above 1 GiB with its weights, or the model is not supported.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let loaded = guarded(|| load::load(path)).map_err(|why| {
            Error::new(format_args!("cannot load the model {}: {why}", path.display()))
        })?;
        Ok(Self(Arc::new(loaded)))
    }

    /// The shape that an item must have.
    pub fn input_shape(&self) -> &[Option<usize>] {
        &self.0.input.shape
    }

    /// The name and the shape of each output, in the order of the results.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &[Option<usize>])> {
        self.0.outputs.iter().map(|port| (port.name.as_str(), port.shape.as_slice()))
    }

    /// Gives each item's outputs, or its own error, in order. It blocks.
    ///
    /// The items go through the model in as many calls as it takes to keep each tensor within
    /// 256 MiB. Integers come out as floats, and are an error from ±2²⁴ on, where those have gaps.
    pub fn run(&self, items: &[Array]) -> Vec<Result<Vec<Array>, Error>> {
        let mut results = vec![Ok(Vec::new()); items.len()];
        let mut places: Vec<_> = (0..items.len()).collect();
        places.sort_by_key(|&place| items[place].shape());
        for alike in places.chunk_by(|&a, &b| items[a].shape() == items[b].shape()) {
            match self.items_per_call(items[alike[0]].shape()) {
                Ok(most) => alike.chunks(most).for_each(|it| self.fill(it, items, &mut results)),
                Err(error) => alike.iter().for_each(|&place| results[place] = Err(error.clone())),
            }
        }
        results
    }

    /// Halves a call that fails, until the items that are to blame stand alone.
    fn fill(&self, places: &[usize], items: &[Array], results: &mut [Result<Vec<Array>, Error>]) {
        let batch: Vec<_> = places.iter().map(|&place| &items[place]).collect();
        match (guarded(|| self.0.call(&batch)), places) {
            (Ok(all), _) => places.iter().zip(all).for_each(|(&at, one)| results[at] = Ok(one)),
            (Err(why), &[place]) => {
                results[place] = Err(Error::new(format_args!("the model failed: {why}")));
            }
            (Err(_), _) => {
                places
                    .chunks(places.len().div_ceil(2))
                    .for_each(|it| self.fill(it, items, results));
            }
        }
    }

    /// At least 1. It is an error if the model does not take this shape.
    pub(crate) fn items_per_call(&self, shape: &[usize]) -> Result<usize, Error> {
        let wanted = self.input_shape();
        let fits = |(wanted, length): (&Option<usize>, &usize)| wanted.is_none_or(|n| n == *length);
        if wanted.len() != shape.len() || !wanted.iter().zip(shape).all(fits) {
            let spell = |axis: &Option<usize>| axis.map_or("any".to_owned(), |n| n.to_string());
            let wanted = wanted.iter().map(spell).collect::<Vec<_>>().join(", ");
            return Err(Error::new(format_args!(
                "the model takes the shape [{wanted}], not {shape:?}"
            )));
        }
        let bytes = guarded(|| Ok(self.0.largest_tensor(shape))).unwrap_or(usize::MAX);
        if bytes > Self::MOST_BYTES {
            return Err(Error::new(format_args!(
                "an item of the shape {shape:?} needs a tensor of more than {} MiB",
                Self::MOST_BYTES >> 20
            )));
        }
        Ok(self.0.batch.unwrap_or(Self::MOST_BYTES / bytes.max(1)))
    }

    #[cfg(feature = "config")]
    pub(crate) fn takes_integers(&self) -> bool {
        self.0.input.is_whole()
    }

    #[cfg(feature = "config")]
    pub(crate) fn gives_integers(&self, output: usize) -> bool {
        self.0.outputs[output].is_whole()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("input_shape", &self.input_shape())
            .field("outputs", &self.outputs().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

/// tract panics on some damaged models and some values. A call keeps no state that this could spoil.
fn guarded<T>(work: impl FnOnce() -> TractResult<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| format!("{error:#}")),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(format!("tract gave up on it ({text})"))
        }
    }
}

impl Flow<Array> {
    /// Runs a model on batches of up to `size` items, one batch at a time, on a blocking thread.
    ///
    /// Emits what [`Model::run`] gives for each item, in order. An item waits for its batch to fill
    /// as in [`batch`](Self::batch), for at most `timeout`. Backpressures when its output is full,
    /// and finishes with its input.
    pub fn run_model(
        self,
        model: &Model,
        size: usize,
        timeout: Duration,
    ) -> Flow<Result<Vec<Array>, Error>> {
        let model = model.clone();
        in_batches(self, size, timeout, move |items| model.run(&items))
    }
}

pub(crate) fn in_batches<T: Send + 'static, U: Send + 'static>(
    items: Flow<T>,
    size: usize,
    timeout: Duration,
    run: impl Fn(Vec<T>) -> Vec<U> + Send + Sync + 'static,
) -> Flow<U> {
    // This pipe counts batches, so the usual capacity would hold a great many items.
    items.batch(size, timeout).map_blocking(1, run).capacity(2).flatten()
}
