use std::fs;

use futures::StreamExt;
use teejoin::media::Image;
use tempfile::TempDir;

use crate::kit::{PipelineFile, Record, Registry, Value, assert_mentions, file, refusal, run};
use crate::pattern;

/// It has `in/0.png`, `in/1.png` and so on, of which the first take longest.
fn folder(count: u32) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("in")).unwrap();
    for n in 0..count {
        pattern(80 - 8 * n, 40, 3).write(dir.path().join(format!("in/{n}.png"))).unwrap();
    }
    dir
}

/// A file with these stages after `read`. `DIR` is the folder.
fn reading(dir: &TempDir, stages: &[&str]) -> PipelineFile {
    let read = "\n  read: { type: read_images, path: '${DIR}/in/*' }\n  ";
    file(&format!("{read}{}", stages.join("\n  "))).with_var("DIR", dir.path().to_str().unwrap())
}

async fn records<const N: usize>(file: &PipelineFile, outputs: [&str; N]) -> Vec<Vec<Record>> {
    let mut loaded = Registry::new().load(file).await.unwrap();
    let outputs = outputs.map(|name| loaded.receiver(name).unwrap().collect::<Vec<_>>());
    let live = loaded.start().await.unwrap();
    let records = futures::future::join_all(outputs).await;
    live.wait().await.unwrap();
    records
}

fn image<'r>(record: &'r Record, field: &str) -> &'r Image {
    let Some(Value::Image(image)) = record.get(field) else { panic!("no `{field}` in {record:?}") };
    image
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stages_do_what_the_methods_do_and_keep_the_order() {
    let dir = folder(6);
    let stages = [
        "a: { type: crop, inputs: [read], x: 1, y: 2, width: 36, height: 27 }",
        "b: { type: resize, inputs: [a], width: 20 }",
        "c: { type: blur, inputs: [b], sigma: 0.5, replicas: { count: 2 } }",
        "d: { type: grey, inputs: [c], into: other }",
        "e: { type: equalize, inputs: [d], field: other }",
        "f: { type: threshold, inputs: [e], field: other }",
        "g: { type: edges, inputs: [f], field: other }",
        "h: { type: blend, inputs: [g], with: other, weight: 0.25 }",
        "i: { type: encode_image, inputs: [h] }",
        "j: { type: decode_image, inputs: [i] }",
        "out: { type: output, inputs: [j] }",
    ];
    let expected = |n: u32| {
        let small = pattern(80 - 8 * n, 40, 3).crop(1, 2, 36, 27)?.resize(20, 15)?.blur(0.5)?;
        small.blend(&small.grey()?.equalize()?.threshold(127)?.edges(50.0, 100.0)?, 0.25)
    };
    let out = records(&reading(&dir, &stages), ["out"]).await.remove(0);
    let images: Vec<_> = out.iter().map(|record| Ok(image(record, "image").clone())).collect();
    assert_eq!(images, (0..6).map(expected).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_broadcast_shares_the_pixels() {
    let dir = folder(1);
    let stages = ["a: { type: output, inputs: [read] }", "b: { type: output, inputs: [read] }"];
    let both = records(&reading(&dir, &stages), ["a", "b"]).await;
    assert!(std::ptr::eq(image(&both[0][0], "image").bytes(), image(&both[1][0], "image").bytes()));
}

#[tokio::test]
async fn a_pipe_below_images_is_bounded_in_bytes_unless_the_file_gives_a_capacity() {
    for settings in ["", "settings: { capacity: 1024 }"] {
        let text = format!(
            "version: 1\n{settings}\nstages:
            in: {{ type: input }}
            grey: {{ type: grey, inputs: [in] }}
            below: {{ type: filter, inputs: [grey], when: 'true' }}
            end: {{ type: discard, inputs: [below] }}"
        );
        let file = PipelineFile::parse("test.yaml", &text).unwrap();
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let sender = loaded.sender("in").unwrap();
        let live = loaded.start().await.unwrap();
        let image = Image::new(10, 10, 3, vec![0; 300]).unwrap();
        sender.send(Record::from_iter([("image", image)])).await.unwrap();
        drop(sender);
        let summary = live.wait().await.unwrap();
        let below = summary.stages().iter().find(|stage| stage.name() == "below").unwrap();
        assert_eq!(below.item_size(), Some(24 + 100));
    }
}

#[tokio::test]
async fn a_bad_file_is_one_error_that_names_it() {
    let dir = folder(3);
    let damaged = dir.path().join("in/1.png");
    fs::write(&damaged, &fs::read(&damaged).unwrap()[..60]).unwrap();
    let out = "out: { type: output, inputs: [read] }";
    let with_errors = reading(&dir, &[out, "bad: { type: output, inputs: [read.errors] }"]);
    let (good, bad) = run(&with_errors).await.unwrap();
    assert_eq!((good.len(), bad.len()), (2, 1));
    assert_mentions(&bad[0], &["1.png", "damaged or cut short"]);
    assert_mentions(run(&reading(&dir, &[out])).await.unwrap_err(), &["read", "1.png"]);
}

#[tokio::test]
async fn having_no_file_to_read_fails_the_run_even_if_errors_are_read() {
    let stages =
        ["out: { type: output, inputs: [read] }", "bad: { type: output, inputs: [read.errors] }"];
    assert_mentions(run(&reading(&folder(0), &stages)).await.unwrap_err(), &["no file matches"]);
}

#[tokio::test]
async fn a_record_that_a_stage_cannot_handle_is_an_error_that_names_its_file() {
    let dir = folder(2);
    for (settings, errors, words) in [
        ("type: crop, width: 75, height: 1", 1, "1.png: 75×1 at (0, 0) is not within"),
        ("type: grey, field: file", 2, "`file` is text, and must be an image"),
        ("type: blend, with: mask", 2, "`mask`"),
        ("type: decode_image", 2, "must be bytes"),
    ] {
        let it = format!("it: {{ inputs: [read], {settings} }}");
        let ends =
            ["out: { type: output, inputs: [it] }", "bad: { type: output, inputs: [it.errors] }"];
        let (good, bad) = run(&reading(&dir, &[&it, ends[0], ends[1]])).await.unwrap();
        assert_eq!((good.len(), bad.len()), (2 - errors, errors));
        assert_mentions(&bad[0], &[words]);
    }
}

#[tokio::test]
async fn bad_settings_are_refused_before_the_run() {
    for (settings, words) in [
        ("type: blur, sigma: 0", "`sigma` must be from 0.1 to 100"),
        ("type: edges, low: 200", "`low` must be from 0 to `high`"),
        ("type: blend, with: b, weight: 2", "`weight` must be from 0 to 1"),
        ("type: resize", "needs `width`, `height` or both"),
        ("type: resize, width: 50000, height: 50000", "the limit"),
        ("type: crop, width: 0, height: 1", "no pixels"),
        ("type: decode_image, max_bytes: 0", "`max_bytes` must be from 1"),
    ] {
        let it = format!("it: {{ inputs: [read], {settings} }}");
        let file = reading(&folder(0), &[&it, "out: { type: discard, inputs: [it] }"]);
        assert_mentions(refusal(&file).await, &[words, "test.yaml:4"]);
    }
}

#[tokio::test]
async fn images_are_written_under_the_names_of_their_files_again_and_again() {
    let dir = folder(2);
    let file = reading(&dir, &["w: { type: write_images, inputs: [read], path: '${DIR}/o/p' }"]);
    for _ in 0..2 {
        run(&file).await.unwrap();
        assert_eq!(Image::read(dir.path().join("o/p/1.png"), 1 << 20), Ok(pattern(72, 40, 3)));
        assert_eq!(fs::read_dir(dir.path().join("o/p")).unwrap().count(), 2);
    }
}

#[tokio::test]
async fn an_input_is_never_written_over() {
    let dir = folder(1);
    let write = "w: { type: write_images, inputs: [read], path: '${DIR}/in/../in' }";
    assert_mentions(refusal(&reading(&dir, &[write])).await, &["write over", "`read` reads"]);
}

#[tokio::test]
async fn a_name_cannot_leave_the_directory_or_be_used_twice() {
    let dir = folder(2);
    for (name, errors, words) in [("../up.v2", 1, "earlier image"), ("..", 2, "names no file")] {
        let stages = [
            &format!("name: {{ type: map, inputs: [read], script: 'r.file = \"{name}\";' }}"),
            "w: { type: write_images, inputs: [name], path: '${DIR}/out', format: jpeg }",
            "bad: { type: output, inputs: [w.errors] }",
        ];
        let (_, bad) = run(&reading(&dir, &stages)).await.unwrap();
        assert_eq!(bad.len(), errors);
        assert_mentions(&bad[0], &[words]);
    }
    assert!(dir.path().join("out/up.v2.jpg").exists());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}
