//! Kernels on a GPU. The ignored tests need an adapter, and `.ci/run` gives them Mesa's software one.

mod arithmetic;
#[path = "../config/kit.rs"]
mod kit;
#[path = "../support/mod.rs"]
mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kit::*;
use teejoin::kernel::{Device, Kernel, Payload};
use teejoin::media::{Array, Image};
use teejoin::optimize::Optimizer;
use tracing_subscriber::layer::{Context, SubscriberExt};

const ON_ARRAYS: [&str; 5] = [
    "r.value = r.value * 1.5 - r.index / r.length;",
    "let size = abs(r.value); r.value = sqrt(size) + r.value ** 3 / 50 + (size + 1) ** 0.3;",
    "if r.index % 3 == 0 || !(r.index < 900) { r.value = -r.value; } else { r.value += sin(r.value) * cos(r.index / 999); }",
    "r.value = max(min(r.value, 4), -4) + exp(-abs(r.value)) + ln(r.index + 1) - log(r.index + 2) + tan(0.3);",
    "r.value += round(r.index / 2) - floor(r.index / 4) - ceiling(r.index / 4) + to_int(-1.5) + (if true { 0 } else { 1 / 0 });",
];

const ON_IMAGES: [&str; 5] = [
    "r.red = 1 - r.red;",
    "r.green *= 0.3 + r.x / r.width / 2;",
    "if r.y >= r.height / 2 { r.blue = r.grey; }",
    "r.alpha = r.red * 0.8;",
    "r.red = (r.red + r.blue) / 2.1;",
];

fn gpu() -> Device {
    let gpu = Device::gpu();
    assert!(gpu.gpu_name().is_some(), "there is no adapter; install mesa-vulkan-drivers");
    gpu
}

fn counts(device: &Device) -> [u64; 3] {
    let transfers = device.transfers();
    [transfers.uploads(), transfers.dispatches(), transfers.downloads()]
}

/// On the CPU, on the GPU one by one, and on the GPU fused.
fn three_ways<T: Payload>(scripts: [&str; 5], payload: &T) -> [T; 3] {
    let (kernels, gpu) = (scripts.map(|script| Kernel::<T>::new(script).unwrap()), gpu());
    let one_by_one =
        |device| kernels.iter().fold(payload.clone(), |it, kernel| kernel.run(&it, device));
    let fused =
        kernels[1..].iter().fold(kernels[0].clone(), |all, next| all.then(next)).run(payload, &gpu);
    assert_eq!(counts(&gpu), [1; 3]);
    let (cpu, unfused) = (Device::cpu(), one_by_one(&gpu));
    assert_eq!(counts(&gpu), [6; 3]);
    [one_by_one(&cpu), unfused, fused]
}

#[test]
#[ignore = "needs an adapter"]
fn fused_unfused_and_cpu_results_agree_on_arrays() {
    let mut rng = fastrand::Rng::with_seed(1);
    let array = Array::new(&[7, 143], (0..1001).map(|_| rng.f32() * 8.0 - 4.0).collect()).unwrap();
    let [cpu, others @ ..] = three_ways(ON_ARRAYS, &array);
    for other in others {
        assert_eq!(other.shape(), [7, 143]);
        for (a, b) in cpu.values().iter().zip(other.values()) {
            assert!((a - b).abs() <= 1e-4 * a.abs().max(1.0), "{a} and {b}");
        }
    }
}

#[test]
#[ignore = "needs an adapter"]
fn fused_unfused_and_cpu_results_agree_on_images() {
    let mut rng = fastrand::Rng::with_seed(2);
    for channels in [1, 3, 4] {
        let bytes = (0..37 * 29 * usize::from(channels)).map(|_| rng.u8(..)).collect();
        let [cpu, others @ ..] =
            three_ways(ON_IMAGES, &Image::new(37, 29, channels, bytes).unwrap());
        for other in others {
            assert_eq!(other.bytes().len(), 37 * 29 * 4);
            assert!(cpu.bytes().iter().zip(other.bytes()).all(|(a, b)| a.abs_diff(*b) <= 1));
        }
    }
}

#[test]
#[ignore = "needs an adapter"]
fn fused_unfused_and_cpu_results_agree_on_images_of_sixteen_bits() {
    let mut rng = fastrand::Rng::with_seed(2);
    let samples = (0..37 * 29 * 3).map(|_| rng.u16(..)).collect();
    let [cpu, others @ ..] =
        three_ways(ON_IMAGES, &Image::from_samples(37, 29, 3, samples).unwrap());
    for other in others {
        let (expected, found) = (cpu.samples().unwrap(), other.samples().unwrap());
        assert_eq!(found.len(), 37 * 29 * 4);
        assert!(expected.iter().zip(found).all(|(a, b)| a.abs_diff(*b) <= 1));
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_payload_beyond_one_dispatch_is_done_in_parts_and_an_empty_one_in_none() {
    let (gpu, kernel) = (gpu(), Kernel::<Array>::new("r.value += r.index;").unwrap());
    assert!(kernel.run(&Vec::new().into(), &gpu).values().is_empty());
    let result = kernel.run(&vec![0.0; 1 << 24].into(), &gpu);
    assert!(result.values().iter().enumerate().all(|(index, value)| *value == index as f32));
    assert_eq!(counts(&gpu), [2; 3]);
}

/// Five kernels in a row, on one record.
fn chain(device: &str, more: &str) -> PipelineFile {
    let mut stages = "\n  k0: { type: values, records: [{ values: [1, 2] }] }".to_owned();
    for n in 1..=5 {
        let settings = format!("type: map_array, {device} script: r.value = r.value * 2 + {n}");
        stages += &*format!("\n  k{n}: {{ {settings}, inputs: [k{}] }}", n - 1);
    }
    file(&format!("{stages}\n  out: {{ type: output, inputs: [k5] }}\n{more}"))
}

async fn finished(file: &PipelineFile) -> Live {
    let mut loaded = Registry::new().load(file).await.unwrap().profiled();
    let mut out = loaded.receiver("out").unwrap();
    let live = loaded.start().await.unwrap();
    assert_eq!(out.recv().await.unwrap().to_string(), r#"{"values":[89.0,121.0]}"#);
    live.wait().await.unwrap();
    live
}

#[tokio::test]
#[ignore = "needs an adapter"]
async fn five_stages_make_one_upload_one_dispatch_and_one_download() {
    for (more, times) in [
        ("", 1),
        ("settings: { fusion: off }", 5),
        ("  other: { type: discard, inputs: [k2.out] }", 2),
        ("  other: { type: discard, inputs: [k2.errors] }", 1),
    ] {
        assert_eq!(
            counts(&finished(&chain("device: gpu,", more)).await.device()),
            [times; 3],
            "{more}"
        );
    }
}

#[tokio::test]
#[ignore = "needs an adapter"]
async fn the_optimiser_measures_the_gpu_that_is_there() {
    let file = chain("", "");
    let profile = finished(&file).await.profile();
    let plan = Optimizer::new(&Registry::new()).profile(profile).optimize(&file).await.unwrap();
    assert_mentions(&plan.changes()[0], &[&gpu().gpu_name().unwrap(), "µs to move"]);
}

#[tokio::test]
async fn an_edit_reaches_a_fused_kernel_but_cannot_split_it() {
    let mut file = file(
        "
        in: { type: input }
        a: { type: map_array, device: gpu, inputs: [in], script: r.value += 1 }
        b: { type: map_array, device: gpu, inputs: [a], script: r.value *= 2 }
        out: { type: output, inputs: [b] }",
    );
    let mut loaded = Registry::new().load(&file).await.unwrap();
    let (sender, mut out) = (loaded.sender("in").unwrap(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.unwrap();
    file.set(&["stages", "b", "script"], "r.value *= 10").unwrap();
    live.apply(&file, Duration::from_secs(60)).await.unwrap();
    sender.send(record(r#"{"values":[1]}"#)).await.unwrap();
    assert_eq!(out.recv().await.unwrap().to_string(), r#"{"values":[20.0]}"#);
    file.rename(&["stages", "b"], "c").unwrap();
    file.set(&["stages", "out", "inputs"], ["c"]).unwrap();
    file.set(&["stages", "c", "device"], "cpu").unwrap();
    assert!(
        live.apply(&file, Duration::from_secs(60)).await.unwrap_err().problems()[0].needs_restart()
    );
}

#[derive(Clone, Default)]
struct Warnings(Arc<AtomicUsize>);

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Warnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let is_a_warning = *event.metadata().level() == tracing::Level::WARN;
        self.0.fetch_add(is_a_warning.into(), Ordering::Relaxed);
    }
}

/// Runs a kernel three times, checks it, and gives the number of warnings.
fn warnings_of_three_runs(device: &Device) -> usize {
    let (warnings, kernel) = (Warnings::default(), Kernel::<Array>::new("r.value += 1;").unwrap());
    let _guard =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(warnings.clone()));
    (0..3).for_each(|_| assert_eq!(kernel.run(&vec![1.0].into(), device).values(), [2.0]));
    warnings.0.load(Ordering::Relaxed)
}

#[test]
#[ignore = "needs an adapter"]
fn after_a_lost_device_work_goes_on_with_one_warning() {
    let gpu = gpu();
    assert_eq!(warnings_of_three_runs(&gpu), 0);
    gpu.__lose();
    assert_eq!((warnings_of_three_runs(&gpu), gpu.gpu_name(), counts(&gpu)[2]), (1, None, 3));
}

#[test]
fn with_no_adapter_work_goes_on_with_one_warning() {
    // No such backend is built in. Only a new process can be given the variable safely.
    if std::env::var("WGPU_BACKEND").as_deref() != Ok("gl") {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("with_no_adapter").env("WGPU_BACKEND", "gl").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let device = Device::gpu();
    assert_eq!((warnings_of_three_runs(&device), counts(&device)), (1, [0; 3]));
}
