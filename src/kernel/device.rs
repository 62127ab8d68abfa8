//! Where kernels run, and going on without a GPU.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Kernel;
#[cfg(feature = "gpu")]
use super::gpu::Gpu;
use super::payload::Size;
use crate::media::Array;

/// The CPU, or a GPU with the CPU behind it. Clones share the GPU.
#[derive(Clone)]
pub struct Device(Option<Arc<Wanted>>);

#[derive(Default)]
struct Wanted {
    gpu: OnceLock<Option<Gpu>>,
    has_failed: AtomicBool,
    transfers: crate::sync::Mutex<Transfers>,
}

/// How often a [`Device`] has used its GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfers {
    pub(crate) uploads: u64,
    pub(crate) dispatches: u64,
    pub(crate) downloads: u64,
}

impl Transfers {
    /// Buffers sent to it.
    pub fn uploads(&self) -> u64 {
        self.uploads
    }

    /// Kernels run on it.
    pub fn dispatches(&self) -> u64 {
        self.dispatches
    }

    /// Buffers read back.
    pub fn downloads(&self) -> u64 {
        self.downloads
    }
}

/// What a GPU takes for one payload, by which the optimiser places kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuCosts {
    pub(crate) ns_per_call: f64,
    pub(crate) ns_per_element: f64,
    pub(crate) ns_per_operation: f64,
}

impl GpuCosts {
    /// The time of a call on nothing; then, for a million elements, the time to move them there and
    /// back, and that of one operation on each.
    pub fn new(call: Duration, transfer: Duration, operation: Duration) -> Self {
        let [call, transfer, operation] =
            [call, transfer, operation].map(|it| it.as_nanos() as f64);
        Self {
            ns_per_call: call,
            ns_per_element: transfer / 1e6,
            ns_per_operation: operation / 1e6,
        }
    }
}

impl Device {
    /// The thread that calls the kernel.
    pub fn cpu() -> Self {
        Self(None)
    }

    /// The machine's best GPU, which is opened when it is first used.
    ///
    /// If there is none, or it is lost, or the feature `gpu` is off, there is one `tracing` warning,
    /// and from then on kernels run on the CPU.
    pub fn gpu() -> Self {
        Self(Some(Arc::default()))
    }

    /// The name of the GPU, if one is in use. It opens that, and blocks meanwhile.
    pub fn gpu_name(&self) -> Option<String> {
        Some(self.0.as_ref()?.gpu()?.name.clone())
    }

    /// The counts so far.
    pub fn transfers(&self) -> Transfers {
        self.0.as_ref().map(|wanted| *wanted.transfers.lock()).unwrap_or_default()
    }

    /// Times the GPU, if one is in use. It blocks for up to a few seconds.
    pub fn measure(&self) -> Option<GpuCosts> {
        const MILLION: usize = 1_000_000;
        self.gpu_name()?;
        let light = Kernel::<Array>::new("r.value += 1;").ok()?;
        let heavy =
            Kernel::new(&"r.value = sqrt(abs(r.value * 0.9 + sin(r.value)));".repeat(16)).ok()?;
        let time = |kernel: &Kernel<Array>, count: usize| {
            let array = vec![0.5; count].into();
            #[allow(
                clippy::disallowed_methods,
                reason = "it compares with a GPU, which no simulation has"
            )]
            let once = |_| {
                let began = Instant::now();
                kernel.run(&array, self);
                began.elapsed()
            };
            // The first also compiles the shader.
            (0..4).map(once).min().unwrap_or_default()
        };
        let (call, moved, worked) = (time(&light, 1), time(&light, MILLION), time(&heavy, MILLION));
        let operation = worked.saturating_sub(moved) / heavy.operations() as u32;
        self.gpu_name().map(|_| GpuCosts::new(call, moved.saturating_sub(call), operation))
    }

    /// Destroys the GPU's context, as a reset of its driver does.
    #[cfg(feature = "gpu")]
    #[doc(hidden)]
    pub fn __lose(&self) {
        self.0.iter().filter_map(|wanted| wanted.gpu()).for_each(Gpu::destroy);
    }

    /// Returns how many of the words it has done.
    pub(super) fn run<'s>(
        &self,
        shader: impl Fn() -> &'s str,
        words: &mut [u32],
        size: Size,
    ) -> usize {
        // A shader counts in 32 bits.
        let Some(wanted) = self.0.as_ref().filter(|_| u32::try_from(words.len()).is_ok()) else {
            return 0;
        };
        let mut done = 0;
        while let Some(gpu) = wanted.gpu().filter(|_| done < words.len()) {
            match gpu.run(shader(), &mut words[done..], done, size, &wanted.transfers) {
                Ok(count) => done += count,
                Err(why) => wanted.fail(&why),
            }
        }
        done
    }
}

impl Wanted {
    fn gpu(&self) -> Option<&Gpu> {
        let gpu = self.gpu.get_or_init(|| Gpu::open().inspect_err(|why| self.fail(why)).ok());
        gpu.as_ref().filter(|_| !self.has_failed.load(Ordering::Relaxed))
    }

    fn fail(&self, why: &str) {
        if !self.has_failed.swap(true, Ordering::Relaxed) {
            tracing::warn!("kernels run on the CPU, since the GPU cannot be used: {why}");
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Device::gpu()" } else { "Device::cpu()" })
    }
}

#[cfg(not(feature = "gpu"))]
struct Gpu {
    name: String,
}

#[cfg(not(feature = "gpu"))]
impl Gpu {
    const ABSENT: &str = "this teejoin was built without the feature `gpu`";

    fn open() -> Result<Self, String> {
        Err(Self::ABSENT.into())
    }

    fn run(
        &self,
        _: &str,
        _: &mut [u32],
        _: usize,
        _: Size,
        _: &crate::sync::Mutex<Transfers>,
    ) -> Result<usize, String> {
        Err(Self::ABSENT.into())
    }
}
