//! Kernels on the CPU, and their placement. `tests/gpu` has them on a GPU.

use std::time::Duration;

use teejoin::config::Profile;
use teejoin::kernel::{Device, GpuCosts, Kernel};
use teejoin::media::{Array, Image};
use teejoin::optimize::{Generator, Optimizer, Plan, Rust};

use crate::kit::*;

fn on_image(script: &str, channels: u8, bytes: &[u8]) -> (u8, Vec<u8>) {
    let image =
        Image::new(bytes.len() as u32 / u32::from(channels), 1, channels, bytes.into()).unwrap();
    let result = Kernel::new(script).unwrap().run(&image, &Device::cpu());
    (result.channels(), result.into_bytes())
}

#[test]
fn an_array_kernel_gives_what_its_script_says_for_any_length() {
    let script = "let half = r.index / 2; if r.value > 9 && !(half == 70) { r.value = half + r.length; } else { r.value **= 3; }";
    for length in [0, 1, 128, 300] {
        let values: Vec<_> = (0..length).map(|n| n as f32 - 3.0).collect();
        let one = |(n, &v): (usize, &f32)| {
            if v > 9.0 && n != 140 { n as f32 / 2.0 + length as f32 } else { v.powf(3.0) }
        };
        let expected: Vec<_> = values.iter().enumerate().map(one).collect();
        let kernel = Kernel::<Array>::new(script).unwrap();
        assert_eq!(kernel.run(&values.into(), &Device::cpu()).values(), expected);
    }
}

#[test]
fn an_image_gains_only_the_channels_that_its_script_sets() {
    let all: Vec<u8> = (0..=255).collect();
    assert_eq!(on_image("r.grey = r.grey;", 1, &all), (1, all));
    assert_eq!(on_image("r.grey = 1 - r.grey;", 1, &[0, 55]), (1, vec![255, 200]));
    assert_eq!(on_image("r.red = r.x * 7;", 1, &[9, 9]), (3, vec![0, 9, 9, 255, 9, 9]));
    assert_eq!(
        on_image("r.alpha = if r.red == 1 { 0.5 } else { 0 / 0 };", 3, &[255, 2, 3, 4, 5, 6]),
        (4, vec![255, 2, 3, 128, 4, 5, 6, 0])
    );
}

#[test]
fn fused_pixel_scripts_round_and_clamp_between_them_as_separate_ones_do() {
    let image = Image::new(8, 8, 4, (0..=255).collect()).unwrap();
    let [a, b] = ["r.red *= 3; r.blue /= 9;", "r.red /= 3; r.blue *= 9; r.green = r.y / r.height;"]
        .map(|script| Kernel::<Image>::new(script).unwrap());
    let cpu = Device::cpu();
    assert_eq!(a.then(&b).run(&image, &cpu), b.run(&a.run(&image, &cpu), &cpu));
}

#[tokio::test]
async fn a_script_that_is_no_kernel_is_refused_with_its_reason() {
    for (script, why) in [
        ("r.value = r.valeu", "an element has no `valeu`"),
        ("r.index = 1", "`r.index` cannot be set"),
        ("r.value = \"a\"", "only numbers"),
        ("for n in 0..2 { r.value += 1 }", "no loop"),
        ("r.value = r.value > 1", "a bool stands where a number is needed"),
        ("r.value = 1e60", "too large"),
    ] {
        let error =
            through(&format!("type: map_array, script: '{script}'"), "[]").await.unwrap_err();
        assert!(error.contains(why) && error.contains("test.yaml:4"), "{error}");
    }
}

#[tokio::test]
async fn a_record_without_an_array_is_one_error_on_either_device() {
    for device in ["cpu", "gpu"] {
        let settings =
            format!("type: map_array, device: {device}, into: twice, script: r.value *= 2");
        let (out, bad) = through(&settings, "[{ values: [[1], [2, 3]] }, { values: [[1], [2]] }]")
            .await
            .unwrap();
        assert_eq!(out, [r#"{"values":[[1],[2]],"twice":[[2.0],[4.0]]}"#]);
        assert!(
            bad.len() == 1 && bad[0].contains("the field `values` is list, and must be an array"),
            "{bad:?}"
        );
    }
}

/// Kernels of one operation each, on a million elements, which have taken so many microseconds.
async fn placed(micros: &[u64], costs: GpuCosts) -> (Plan, Vec<bool>) {
    let mut stages = "\n  k0: { type: values, records: [{ values: [1] }] }".to_owned();
    for n in 1..=micros.len() {
        stages += &*format!(
            "\n  k{n}: {{ type: map_array, inputs: [k{}], script: r.value += 1 }}",
            n - 1
        );
    }
    let file = file(&format!(
        "{stages}\n  end: {{ type: write_jsonl, inputs: [k{}], path: /dev/null }}",
        micros.len()
    ));
    let live = Registry::new().load(&file).await.unwrap().start().await.unwrap();
    live.wait().await.unwrap();
    let mut profile = serde_json::to_value(live.profile()).unwrap();
    for stage in profile["stages"].as_array_mut().unwrap() {
        let number = stage["name"].as_str().unwrap()[1..].parse::<usize>().ok();
        let micros = number.and_then(|n| micros.get(n.checked_sub(1)?)).unwrap_or(&0);
        (stage["ns_per_record"], stage["fields"]) = (
            (micros * 1000).into(),
            serde_json::json!([{ "name": "values", "kinds": ["array"], "elements": 1_000_000 }]),
        );
    }
    let profile: Profile = serde_json::from_value(profile).unwrap();
    let optimizer = Optimizer::new(&Registry::new()).profile(profile).cores(1).gpu_costs(costs);
    let plan = optimizer.optimize(&file).await.unwrap();
    let is_on_gpu =
        |n| plan.file().get(&["stages", &format!("k{n}"), "device"]) == Some("gpu".into());
    let places = (1..=micros.len()).map(is_on_gpu).collect();
    (plan, places)
}

#[tokio::test]
async fn a_kernel_goes_to_the_gpu_only_past_the_threshold_that_the_costs_set() {
    // One kernel takes 100 + 600 + 100 µs, so with the margin the CPU must take over 1,000 µs.
    let [call, transfer, operation] = [100, 600, 100].map(Duration::from_micros);
    let costs = GpuCosts::new(call, transfer, operation);
    let (plan, places) = placed(&[990], costs).await;
    assert_eq!(places, [false]);
    assert_mentions(
        &plan.changes()[0],
        &["left `k1` on the CPU", "990 µs", "700 µs to move", "100 µs to work"],
    );
    assert_eq!(placed(&[1010], costs).await.1, [true]);
    // Fused, three share the transfer: the threshold is 1,250 µs for all.
    assert_eq!(placed(&[410; 3], costs).await.1, [false; 3]);
    let (plan, places) = placed(&[420; 3], costs).await;
    assert_eq!(places, [true; 3]);
    assert_mentions(&plan.changes()[0], &["put `k1`, `k2`, `k3` on the GPU, as one kernel"]);
    assert_eq!(placed(&[50, 2000, 200], costs).await.1, [false, true, true]);

    let project = Rust::new("placed").generate(&plan).unwrap();
    let text = |name: &str| project.files().find(|(path, _)| path.ends_with(name)).unwrap().1;
    assert!(
        text("Cargo.toml").contains("\"gpu\"")
            && text("pipeline.yaml").matches("device: gpu").count() == 3
    );
}

#[tokio::test]
async fn a_profile_counts_the_elements_and_an_array_weighs_its_values() {
    let file = file(
        "
        source: { type: values, records: [{ values: [1, 2, 3] }] }
        kernel: { type: map_array, inputs: [source], script: r.value += 1 }
        below: { type: filter, inputs: [kernel], when: 'true' }
        end: { type: discard, inputs: [below] }",
    );
    let live = Registry::new().load(&file).await.unwrap().profiled().start().await.unwrap();
    let summary = live.wait().await.unwrap();
    let weighed = |name| summary.stages().iter().find(|it| it.name() == name).unwrap().item_size();
    assert_eq!([weighed("source"), weighed("below")], [Some(24 + 3 * 24), Some(24 + 12)]);
    assert_eq!(
        serde_json::to_value(live.profile()).unwrap()["stages"][1]["fields"][0]["elements"],
        3
    );
}

#[tokio::test]
async fn a_failure_shows_an_array_by_its_shape_and_an_empty_one_keeps_its_rows() {
    let stages = "
        source: { type: values, records: [{ values: [[], []] }] }
        kernel: { type: map_array, inputs: [source], script: r.value += 1 }
        pick: { type: select, inputs: [kernel], fields: [FIELD] }
        out: { type: output, inputs: [pick] }";
    assert_eq!(
        run(&file(&stages.replace("FIELD", "values"))).await.unwrap().0,
        [r#"{"values":[[],[]]}"#]
    );
    assert_mentions(run(&file(stages)).await.unwrap_err(), &["Array([2, 0]"]);
}
