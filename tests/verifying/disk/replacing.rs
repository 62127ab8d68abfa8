//! Replaced files are wholly old or wholly new, and those of one run appear together.

use std::collections::BTreeSet;

use teejoin::prelude::*;
use teejoin::testing::simulation::{crash_during, cut_power, random};

use super::{any_trouble, at, no_trouble, outcomes, seeds, text};

const LINES: usize = 3;

async fn write(names: &[&str], version: u64) -> Result<(), teejoin::Error> {
    let p = Pipeline::new();
    for name in names {
        p.iter([version; LINES]).write_lines(at(name));
    }
    p.run().await.map(drop)
}

/// It must be whole. One that is missing has version 0.
fn version_of(name: &str) -> u64 {
    let Some(text) = text(at(name)) else { return 0 };
    let version = text.lines().next().and_then(|line| line.parse().ok()).unwrap_or(0);
    assert_eq!(text, format!("{version}\n").repeat(LINES), "{name} is not whole");
    version
}

/// Writes newer and newer versions. Gives the ways in which the runs ended.
async fn replace_in_trouble(names: &[&str]) -> BTreeSet<&'static str> {
    let (mut endings, mut durable) = (BTreeSet::new(), 0);
    ["x", "y"].into_iter().for_each(|name| std::fs::create_dir(at(name)).unwrap());
    let versions = || BTreeSet::from_iter(names.iter().map(|name| version_of(name)));
    for version in 1..=6 {
        any_trouble(200);
        let ended = crash_during(write(names, version)).await;
        if random(0..2) == 0 {
            cut_power();
        }
        let found = versions();
        assert!(
            found.iter().all(|it| (durable..=version).contains(it)),
            "{found:?}, not {durable}"
        );
        endings.insert(match ended.map(|result| result.map_err(|error| error.to_string())) {
            Some(Ok(())) => {
                assert_eq!(found, BTreeSet::from([version]), "a success was not durable");
                durable = version;
                "success"
            }
            Some(Err(error)) if error.contains("is replaced") => "doubt",
            Some(Err(error)) if error.contains("may yet") => {
                assert!(error.contains("x/.teejoin-partial-"), "no folder is named: {error}");
                "doubt"
            }
            Some(Err(error)) => {
                assert!(!found.contains(&version), "it was published, despite: {error}");
                "failure"
            }
            None if found.len() > 1 => "crash between the files",
            None => "crash",
        });
        // Any run in one of the directories clears up, and may itself crash.
        let other = ["x/other", "y/other"][random(0..2) as usize];
        if random(0..2) == 0 {
            crash_during(write(&[other], version)).await;
        }
        if random(0..2) == 0 {
            no_trouble();
            write(&[other], version).await.unwrap();
            cut_power();
            assert_eq!(versions().len(), 1, "the files of a run did not appear together");
        }
    }
    no_trouble();
    write(&["x/other", "y/other"], 1).await.unwrap();
    for entry in ["x", "y"].into_iter().flat_map(|name| at(name).read_dir().unwrap()) {
        assert!(entry.unwrap().path().is_file(), "a staging folder is left");
    }
    endings
}

#[test]
fn a_file_is_old_or_new_and_a_success_is_durable() {
    let all = outcomes(seeds(60), async || replace_in_trouble(&["x/a"]).await);
    let all = BTreeSet::from_iter(all.into_iter().flatten());
    assert!(all.is_superset(&["crash", "failure", "success"].into()), "{all:?}");
}

#[test]
fn the_files_of_a_run_appear_together() {
    let all = outcomes(seeds(150), async || replace_in_trouble(&["x/a", "x/b", "y/c"]).await);
    let all = BTreeSet::from_iter(all.into_iter().flatten());
    assert!(all.is_superset(&["crash between the files", "failure", "success"].into()), "{all:?}");
}

#[test]
fn images_are_durable_in_a_directory_that_the_run_has_made() {
    use teejoin::config::{PipelineFile, Registry};

    let (registry, input) = (Registry::new(), tempfile::tempdir().unwrap());
    let picture = input.path().join("cat.bmp");
    // One white pixel, behind the two headers.
    let fields = [58u32, 0, 54, 40, 1, 1, 0x18_0001, 0, 4, 0, 0, 0, 0, 0xff_ffff];
    std::fs::write(&picture, [b"BM".to_vec(), fields.map(u32::to_le_bytes).concat()].concat())
        .unwrap();
    teejoin::testing::simulate(0..20, async || {
        let yaml = format!(
            "version: 1\nstages:
              read: {{ type: read_images, path: {picture:?} }}
              write: {{ type: write_images, inputs: [read], path: {:?}, format: png }}",
            at("new/folder")
        );
        let loaded = registry.load(&PipelineFile::parse("p.yaml", &yaml).unwrap()).await.unwrap();
        loaded.start().await.unwrap().wait().await.unwrap();
        cut_power();
        teejoin::media::Image::read(at("new/folder/cat.png"), 1 << 20).unwrap();
    });
}

#[test]
fn an_image_is_read_from_the_disk_and_written_whole_and_durably() {
    use teejoin::media::Image;
    use teejoin::testing::simulation::fail_disk;

    let [old, new] = [0, 255].map(|grey| Image::new(1, 1, 1, vec![grey]).unwrap());
    let endings = outcomes(seeds(60), async || {
        old.write(at("a.png")).unwrap();
        fail_disk(0.1);
        let ending = (new.write(at("a.png")).is_ok(), Image::read(at("a.png"), 1 << 20).is_ok());
        no_trouble();
        cut_power();
        let found = Image::read(at("a.png"), 1 << 20).unwrap();
        assert!(found == new || (found == old && !ending.0));
        ending
    });
    assert_eq!(endings.len(), 4, "{endings:?}");
}
