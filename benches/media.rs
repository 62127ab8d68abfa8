//! An image pipeline from a file, on two workers, against a serial loop over the same library calls.

mod support;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use futures::StreamExt;
use image::imageops::FilterType;
use image::{Rgb, RgbImage};
use support::{Target, best, header, row, timed, two_workers};
use teejoin::config::{PipelineFile, Registry};
use teejoin::record::Value;

const IMAGES: u64 = 48;

const PIPELINE: &str = "
version: 1
stages:
  read: { type: read_images, path: '${INPUT}' }
  resize: { type: resize, inputs: [read], width: 800, height: 600 }
  grey: { type: grey, inputs: [resize] }
  blur: { type: blur, inputs: [grey], sigma: 1.5 }
  equalize: { type: equalize, inputs: [blur] }
  edges: { type: edges, inputs: [equalize], low: 50, high: 100 }
  out: { type: output, inputs: [edges] }
";

/// Rings with some grain.
fn photograph(seed: u64) -> RgbImage {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (centre_x, centre_y) = (rng.f32() * 1280.0, rng.f32() * 960.0);
    RgbImage::from_fn(1280, 960, |x, y| {
        let ring = ((x as f32 - centre_x).hypot(y as f32 - centre_y) / 40.0) as u8;
        Rgb([70, 110, 150].map(|step: u8| ring.wrapping_mul(step) / 2 + rng.u8(..24)))
    })
}

fn digest(pixels: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    pixels.hash(&mut hasher);
    hasher.finish()
}

fn serial(paths: &[PathBuf]) -> Vec<u64> {
    let edges_of = |path: &PathBuf| {
        let small = image::open(path).unwrap().resize_exact(800, 600, FilterType::CatmullRom);
        let mut grey = image::DynamicImage::from(small.into_luma8()).blur(1.5).into_luma8();
        imageproc::contrast::equalize_histogram_mut(&mut grey);
        digest(&imageproc::edges::canny(&grey, 50.0, 100.0))
    };
    paths.iter().map(edges_of).collect()
}

async fn piped(file: &PipelineFile) -> Vec<u64> {
    let mut loaded = Registry::new().load(file).await.unwrap();
    let digests = loaded.receiver("out").unwrap().map(|record| match record.get("image") {
        Some(Value::Image(image)) => digest(image.bytes()),
        other => panic!("{other:?} is no image"),
    });
    let live = loaded.start().await.unwrap();
    let digests = digests.collect().await;
    live.wait().await.unwrap();
    digests
}

fn main() {
    let dir = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..IMAGES).map(|n| dir.path().join(format!("{n:03}.jpg"))).collect();
    paths.iter().zip(0..).for_each(|(path, seed)| photograph(seed).save(path).unwrap());
    let file = PipelineFile::parse("edges.yaml", PIPELINE).unwrap();
    let file = file.with_var("INPUT", dir.path().join("*.jpg").to_str().unwrap());
    let (runtime, expected) = (two_workers(), serial(&paths));
    let [ours, peer] = best([
        &mut || timed(IMAGES, &expected, || runtime.block_on(piped(&file))) / 1e6,
        &mut || timed(IMAGES, &expected, || serial(&paths)) / 1e6,
    ]);
    header();
    row("edges of 1280x960 JPEGs, vs a serial loop", "ms", ours, peer, Target::TimesAsFast(1.7));
    // The blocking pool is not bound by the count of workers.
    let cores = std::thread::available_parallelism().unwrap();
    println!("The target is for 2 cores, and this had {cores}.");
}
