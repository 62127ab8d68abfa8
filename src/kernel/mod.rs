//! Scripts that run on each pixel of an image, or each element of an array, on the CPU or a GPU.
//! Needs the feature `script`, and `gpu` for a GPU. `docs/kernels.md` is the manual.
//!
//! ```
//! use teejoin::kernel::{Device, Kernel};
//! use teejoin::media::Array;
//!
//! let kernel = Kernel::<Array>::new("r.value *= 2;")?.then(&Kernel::new("r.value += r.index;")?);
//! let result = kernel.run(&vec![1.0, 2.0].into(), &Device::cpu());
//! assert_eq!(result.values(), [2.0, 5.0]);
//! # Ok::<(), teejoin::media::Error>(())
//! ```

mod compile;
mod cpu;
mod device;
#[cfg(feature = "gpu")]
mod gpu;
mod payload;
mod steps;
mod wgsl;

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

pub use device::{Device, GpuCosts, Transfers};
pub use payload::Payload;

use self::payload::Depth;
use self::steps::Steps;
use crate::Flow;
use crate::media::Error;
use crate::script::{Kind, Script};

/// One script, or several in a row, for each element of an [`Array`](crate::media::Array) or each
/// pixel of an [`Image`](crate::media::Image). Clones share the code.
pub struct Kernel<T> {
    steps: Arc<Steps>,
    /// One for each depth.
    shaders: Arc<[OnceLock<String>; 2]>,
    payload: PhantomData<fn(T) -> T>,
}

impl<T: Payload> Kernel<T> {
    /// Compiles a script.
    ///
    /// # Errors
    ///
    /// If it is no script, or does more than work on numbers.
    pub fn new(script: &str) -> Result<Self, Error> {
        Self::of(&Script::compile(script, Kind::Update).map_err(Error::new)?)
    }

    pub(crate) fn of(script: &Script) -> Result<Self, Error> {
        let why = "a kernel has only numbers, bools, `let` and `if`: no loop, closure or `fn`";
        let program = script.program().ok_or_else(|| Error::new(why))?;
        compile::compile(program, T::IS_IMAGE).map(Self::with).map_err(Error::new)
    }

    fn with(steps: Steps) -> Self {
        Self { steps: steps.into(), shaders: Arc::default(), payload: PhantomData }
    }

    /// Fuses the two into one kernel, which gives what they give one after the other.
    #[must_use]
    pub fn then(&self, next: &Self) -> Self {
        Self::with(self.steps.then(&next.steps))
    }

    /// Runs it, and blocks meanwhile. What a GPU cannot do is done on the CPU.
    pub fn run(&self, payload: &T, device: &Device) -> T {
        let (mut words, size) = payload.__words();
        let done = device.run(|| self.shader(size.depth), &mut words, size);
        cpu::run(&self.steps, &mut words[done..], done, size);
        payload.__with_words(words, self.steps.written)
    }

    /// The compute shader that a GPU is given, for an array or an image of 8 bits.
    pub fn wgsl(&self) -> &str {
        self.shader(Depth::Eight)
    }

    fn shader(&self, depth: Depth) -> &str {
        self.shaders[depth.words() - 1].get_or_init(|| wgsl::shader(&self.steps, depth))
    }

    /// How many it does for each element.
    pub(crate) fn operations(&self) -> usize {
        self.steps.all.iter().filter(|step| step.is_an_operation()).count()
    }
}

impl<T> Clone for Kernel<T> {
    fn clone(&self) -> Self {
        Self { steps: self.steps.clone(), shaders: self.shaders.clone(), payload: PhantomData }
    }
}

impl<T> fmt::Debug for Kernel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").finish_non_exhaustive()
    }
}

/// One is packed or unpacked while the other is on the device.
pub(crate) const IN_FLIGHT: usize = 2;

impl<T: Payload> Flow<T> {
    /// Runs a kernel on each item, on tokio's blocking threads, two at a time and in order.
    ///
    /// Emits, backpressures and finishes as [`map_blocking`](Self::map_blocking) does.
    pub fn map_kernel(self, kernel: Kernel<T>, device: &Device) -> Self {
        let device = device.clone();
        self.map_blocking(IN_FLIGHT, move |item| kernel.run(&item, &device)).capacity(IN_FLIGHT)
    }
}
