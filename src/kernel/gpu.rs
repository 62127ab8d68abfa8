//! Runs shaders through wgpu.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use futures::executor::block_on;
use wgpu::BufferUsages as Usage;

use super::Transfers;
use super::payload::Size;
use super::wgsl::WORKGROUP;
use crate::extend::{HashMap, is_simulated};
use crate::sync::Mutex;

/// What one dispatch can take on every device: 64 MiB of words.
const MOST_WORDS: usize = 65_535 * WORKGROUP;
const HEADER_BYTES: u64 = 16;
/// Edits may bring new shaders without end.
const MOST_SHADERS: usize = 64;
/// A GPU that takes longer counts as lost.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Gpu {
    pub name: String,
    device: wgpu::Device,
    queue: wgpu::Queue,
    pipelines: Mutex<HashMap<String, wgpu::ComputePipeline>>,
    /// The first thing that has gone wrong. Results after it are not to be trusted.
    fault: Arc<OnceLock<String>>,
}

impl Gpu {
    pub fn open() -> Result<Self, String> {
        if is_simulated() {
            return Err("a simulation has no GPU".into());
        }
        guarded(|| {
            let instance = wgpu::Instance::new(
                wgpu::InstanceDescriptor::new_without_display_handle_from_env(),
            );
            let power_preference =
                wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
            let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
            let adapter =
                block_on(instance.request_adapter(&options)).map_err(|_| "there is no adapter")?;
            let needs =
                wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
            let (device, queue) =
                block_on(adapter.request_device(&needs)).map_err(|error| error.to_string())?;
            let fault = Arc::new(OnceLock::new());
            let (on_error, on_loss) = (Arc::clone(&fault), Arc::clone(&fault));
            device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
                drop(on_error.set(error.to_string()))
            }));
            device.set_device_lost_callback(move |_, why| {
                drop(on_loss.set(format!("it was lost. {why}")))
            });
            Ok(Self {
                name: adapter.get_info().name,
                device,
                queue,
                pipelines: Mutex::default(),
                fault,
            })
        })
    }

    pub fn destroy(&self) {
        self.device.destroy();
    }

    fn pipeline(&self, shader: &str) -> wgpu::ComputePipeline {
        let mut pipelines = self.pipelines.lock();
        if let Some(known) = pipelines.get(shader) {
            return known.clone();
        } else if pipelines.len() >= MOST_SHADERS {
            pipelines.clear();
        }
        let source = wgpu::ShaderSource::Wgsl(shader.into());
        let module =
            self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        pipelines.insert(shader.to_owned(), pipeline.clone());
        pipeline
    }

    /// Does as many of the words as it can at once, and returns that count. An error changes none.
    pub fn run(
        &self,
        shader: &str,
        words: &mut [u32],
        first: usize,
        size: Size,
        transfers: &Mutex<Transfers>,
    ) -> Result<usize, String> {
        let count = words.len().min(MOST_WORDS);
        let [elements, first] = [count, first].map(|words| words / size.depth.words());
        let header = [elements, first, size.width, size.height].map(|number| number as u32);
        let mut bytes = Vec::with_capacity(size_of_val(&header) + 4 * count);
        bytes.extend(header.iter().chain(&words[..count]).flat_map(|word| word.to_le_bytes()));
        let result = guarded(|| {
            let results = self.submit(shader, &bytes, elements, transfers)?;
            let view = results.get_mapped_range(..).map_err(|error| error.to_string())?;
            self.fault.get().cloned().map_or(Ok(()), Err)?;
            transfers.lock().downloads += 1;
            let results = view.as_chunks().0.iter().copied().map(u32::from_le_bytes);
            words.iter_mut().zip(results).for_each(|(word, result)| *word = result);
            Ok(count)
        });
        result.map_err(|why| self.fault.get().cloned().unwrap_or(why))
    }

    /// Gives the results, mapped.
    fn submit(
        &self,
        shader: &str,
        bytes: &[u8],
        count: usize,
        transfers: &Mutex<Transfers>,
    ) -> Result<wgpu::Buffer, String> {
        let buffer = |size, usage| {
            self.device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            })
        };
        let (pipeline, length) = (self.pipeline(shader), bytes.len() as u64 - HEADER_BYTES);
        let data = buffer(bytes.len() as u64, Usage::STORAGE | Usage::COPY_DST | Usage::COPY_SRC);
        let results = buffer(length, Usage::MAP_READ | Usage::COPY_DST);
        self.queue.write_buffer(&data, 0, bytes);
        transfers.lock().uploads += 1;
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: data.as_entire_binding() }],
        });
        let mut commands = self.device.create_command_encoder(&Default::default());
        let mut pass = commands.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(count.div_ceil(WORKGROUP) as u32, 1, 1);
        transfers.lock().dispatches += 1;
        drop(pass);
        commands.copy_buffer_to_buffer(&data, HEADER_BYTES, &results, 0, length);
        let submission_index = self.queue.submit([commands.finish()]);
        let (done, is_done) = mpsc::channel();
        results.map_async(wgpu::MapMode::Read, .., move |result| drop(done.send(result)));
        let wait = wgpu::PollType::Wait { submission_index, timeout: Some(TIMEOUT) };
        self.device.poll(wait).map_err(|error| error.to_string())?;
        // Another thread's poll may be the one that calls back.
        let mapped = is_done.recv_timeout(TIMEOUT).map_err(|_| "it does not answer")?;
        mapped.map(|()| results).map_err(|error| error.to_string())
    }
}

/// wgpu panics on some faults of a driver.
fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("its driver has failed".into()))
}
