//! Kernels on the GPU, fused and not, beside the CPU; and whether the optimiser places them well.

mod support;

use std::time::Instant;

use futures::StreamExt;
use support::{Target, best, header, row};
use teejoin::config::{Live, PipelineFile, Registry};
use teejoin::kernel::{Device, Kernel, Payload};
use teejoin::media::{Array, Image};
use teejoin::optimize::Optimizer;
use teejoin::record::{Record, Value};

const LIGHT: [&str; 1] = ["r.value = r.value * 1.5 + 1;"];
const HEAVY: [&str; 5] = [
    "r.value = r.value * 1.5 - r.index / r.length;",
    "let size = abs(r.value); r.value = sqrt(size) + (size + 1) ** 0.3;",
    "r.value += sin(r.value) * cos(r.value / 3);",
    "r.value = max(min(r.value, 4), -4) + exp(-abs(r.value));",
    "r.value = 20 * log(abs(r.value) + 1);",
];
const ON_IMAGES: [&str; 3] = [
    "let gain = 1.2 - r.y / r.height / 2; r.red *= gain; r.green *= gain; r.blue *= gain;",
    "r.red = r.red * 0.7 + r.grey * 0.3; r.blue = r.blue * 0.7 + r.grey * 0.3;",
    "r.green = 1 - (1 - r.green) ** 0.9;",
];

fn array(length: usize) -> Array {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..length).map(|_| rng.f32() * 8.0 - 4.0).collect::<Vec<_>>().into()
}

fn arrays_agree(a: &Array, b: &Array) -> bool {
    let are_near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * a.abs().max(1.0);
    a.shape() == b.shape() && a.values().iter().zip(b.values()).all(are_near)
}

/// Each of the three scripts may round the other way.
fn images_agree(a: &Image, b: &Image) -> bool {
    let are_near = |(a, b): (&u8, &u8)| a.abs_diff(*b) <= 3;
    a.bytes().len() == b.bytes().len() && a.bytes().iter().zip(b.bytes()).all(are_near)
}

fn calls<T: Payload>(
    case: &str,
    gpu: &Device,
    scripts: &[&str],
    payload: &T,
    agree: fn(&T, &T) -> bool,
) {
    let apart: Vec<_> = scripts.iter().map(|it| Kernel::<T>::new(it).unwrap()).collect();
    let fused = [apart[1..].iter().fold(apart[0].clone(), |all, next| all.then(next))];
    let (cpu, expected) = (Device::cpu(), fused[0].run(payload, &Device::cpu()));
    let time = |kernels: &[Kernel<T>], device: &Device| {
        let began = Instant::now();
        let result = kernels.iter().fold(payload.clone(), |it, kernel| kernel.run(&it, device));
        let took = began.elapsed();
        assert!(agree(&expected, &result), "wrong result");
        took.as_secs_f64() * 1e6
    };
    let [ours, unfused, peer] =
        best([&mut || time(&fused, gpu), &mut || time(&apart, gpu), &mut || time(&fused, &cpu)]);
    assert!(gpu.gpu_name().is_some(), "the GPU has failed, and the CPU has stood in");
    row(&format!("{case}, vs one core"), "us", ours, peer, Target::None);
    if scripts.len() > 1 {
        row(&format!("{case}, vs unfused"), "us", ours, unfused, Target::None);
    }
}

fn chain(scripts: &[&str], device: &str) -> PipelineFile {
    let mut text = "version: 1\nstages:\n  k0: { type: input }\n".to_owned();
    for (n, script) in scripts.iter().enumerate() {
        let settings = format!("type: map_array, {device} inputs: [k{n}], script: '{script}'");
        text += &format!("  k{}: {{ {settings} }}\n", n + 1);
    }
    text += &format!("  out: {{ type: output, inputs: [k{}] }}\n", scripts.len());
    PipelineFile::parse("kernels.yaml", &text).unwrap()
}

/// The whole run in milliseconds, with the opening of the GPU.
async fn run(file: &PipelineFile, job: &Job, is_profiled: bool) -> (f64, Live) {
    let began = Instant::now();
    let loaded = Registry::new().load(file).await.unwrap();
    let mut loaded = if is_profiled { loaded.profiled() } else { loaded };
    let (sender, results) = (loaded.sender("k0").unwrap(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.unwrap();
    let send = async move {
        for _ in 0..job.records {
            sender.send(Record::from_iter([("values", job.input.clone())])).await.unwrap();
        }
    };
    let keep_last = results.fold((0, None), async |(count, _), it| (count + 1, Some(it)));
    let ((), (count, last)) = tokio::join!(send, keep_last);
    live.wait().await.unwrap();
    let took = began.elapsed();
    let last = last.unwrap().get("values").and_then(Value::to_array).unwrap();
    assert!(count == job.records && arrays_agree(&job.expected, &last), "wrong result");
    (took.as_secs_f64() * 1e3, live)
}

struct Job {
    input: Array,
    expected: Array,
    records: usize,
}

/// The optimiser's own choice, beside the better of the two that it could have made.
async fn placement(name: &str, scripts: &[&str], length: usize, records: usize) {
    let input = array(length);
    let on_cpu = |it, script: &&str| Kernel::new(script).unwrap().run(&it, &Device::cpu());
    let job = Job { expected: scripts.iter().fold(input.clone(), on_cpu), input, records };
    let mut times = Vec::new();
    for device in ["", "device: cpu,", "device: gpu,"] {
        let file = chain(scripts, device);
        let profile = run(&file, &job, true).await.1.profile();
        let plan = Optimizer::new(&Registry::new()).profile(profile).optimize(&file).await.unwrap();
        let mut fastest = f64::INFINITY;
        for _ in 0..3 {
            fastest = fastest.min(run(plan.file(), &job, false).await.0);
        }
        times.push(fastest);
        if device.is_empty() && std::env::var_os("VERBOSE").is_some() {
            plan.changes().iter().for_each(|it| println!("    {it}"));
        }
    }
    let (better, peer) = if times[1] < times[2] { ("CPU", times[1]) } else { ("GPU", times[2]) };
    let case = format!("placed: {name}, {records} x {length}, vs {better}");
    row(&case, "ms", times[0], peer, Target::AtMost(1.25));
    println!("    on the CPU {:.0} ms, on the GPU {:.0} ms", times[1], times[2]);
}

#[tokio::main]
async fn main() {
    let (began, gpu) = (Instant::now(), Device::gpu());
    let name = gpu.gpu_name().expect("this bench needs a GPU");
    let cores = std::thread::available_parallelism().unwrap();
    println!("{name}, opened in {:?}, and {cores} cores\n{:?}", began.elapsed(), gpu.measure());
    header();
    if support::wanted("calls") {
        for length in [1_000, 100_000, 1_000_000, 10_000_000] {
            calls(&format!("light, {length} floats"), &gpu, &LIGHT, &array(length), arrays_agree);
            calls(&format!("heavy, {length} floats"), &gpu, &HEAVY, &array(length), arrays_agree);
        }
        let mut rng = fastrand::Rng::with_seed(2);
        let image = Image::new(3840, 2160, 3, (0..3840 * 2160 * 3).map(|_| rng.u8(..)).collect());
        calls("3840x2160 pixels", &gpu, &ON_IMAGES, &image.unwrap(), images_agree);
    }
    drop(gpu);
    if support::wanted("placement") {
        for (length, records) in
            [(1_000, 20_000), (30_000, 2_000), (1_000_000, 5), (1_000_000, 200)]
        {
            placement("light", &LIGHT, length, records).await;
            placement("heavy", &HEAVY, length, records).await;
        }
    }
}
