//! Each kind of fault occurs, none occurs unasked, and a seed repeats them.

use std::collections::BTreeSet;
use std::future::pending;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::sync::Mutex;
use std::time::Duration;

use teejoin::extend::fs::{self, File};
use teejoin::prelude::*;
use teejoin::stages::{Directory, FileOrder};
use teejoin::testing::simulate;
use teejoin::testing::simulation::{
    crash_during, cut_power, disk_path, fail_disk, limit_disk, random,
};

use super::{at, outcomes, text};

fn sync(name: &str) -> io::Result<()> {
    File::open(at(name))?.sync_all()
}

/// Crashes during `work` or after it. Says whether it was done.
async fn crash_after(work: impl FnOnce() -> io::Result<()>) -> bool {
    let mut is_done = false;
    crash_during(async {
        is_done = work().is_ok();
        loop {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
    is_done
}

/// What the files `a` and `b` may hold, or `-`, if a crash follows `work`. At first `a` holds "old".
fn after_a_crash(seeds: u64, work: impl Fn() -> io::Result<()>) -> Vec<String> {
    let all = outcomes(0..seeds, async || {
        std::fs::write(at("a"), "old").unwrap();
        let both = || ["a", "b"].map(|name| text(at(name)).unwrap_or("-".into())).join(" ");
        crash_after(&work).await.then(both)
    });
    all.into_iter().flatten().collect()
}

fn append(bytes: &str) -> io::Result<()> {
    File::options().append(true).open(at("a"))?.write_all(bytes.as_bytes())
}

#[test]
fn a_crash_loses_or_tears_what_was_not_synced() {
    let all = ["old\0\0 -", "old -", "old1\0 -", "old1 -", "old12 -"];
    assert_eq!(after_a_crash(800, || append("12")), all);
    assert_eq!(after_a_crash(200, || append("12").and_then(|()| sync("a"))), ["old12 -"]);
    let overwrite = || {
        let mut file = File::options().write(true).open(at("a"))?;
        file.seek(SeekFrom::Start(1)).and_then(|_| file.write_all(b"12"))
    };
    assert_eq!(after_a_crash(200, overwrite), ["o12 -", "o1d -", "old -"]);
    assert_eq!(after_a_crash(200, || File::create(at("a")).map(drop)), [" -", "old -"]);
}

#[test]
fn a_name_is_durable_only_once_its_directory_is_synced() {
    let create = || fs::write(at("b"), "new").and_then(|()| sync("b"));
    assert_eq!(after_a_crash(200, create), ["old -", "old new"]);
    let replace = || create().and_then(|()| fs::rename(at("b"), at("a")));
    assert_eq!(after_a_crash(200, replace), ["new -", "old -", "old new"]);
    assert_eq!(after_a_crash(200, || replace().and_then(|()| sync("."))), ["new -"]);
    let relink = || fs::hard_link(at("a"), at("b")).and_then(|()| fs::remove_file(at("a")));
    assert_eq!(after_a_crash(200, relink), ["- -", "- old", "old -", "old old"]);
}

#[test]
fn a_rename_is_made_durable_by_the_directory_that_it_leads_to() {
    let moved = |synced| {
        std::fs::create_dir(at("d"))?;
        fs::rename(at("a"), at("d/a")).and_then(|()| sync(synced))
    };
    assert_eq!(after_a_crash(200, || moved(".")), ["- -", "old -"]);
    assert_eq!(after_a_crash(200, || moved("d")), ["- -"]);
}

#[test]
fn the_path_of_the_disk_has_one_length_wherever_it_is() {
    simulate([0], async || assert_eq!(disk_path().as_os_str().len(), 200));
}

#[test]
fn listing_a_directory_below_the_first_can_fail() {
    let counts = outcomes(0..50, async || {
        std::fs::create_dir(at("d")).and_then(|()| std::fs::write(at("d/f"), "")).unwrap();
        fail_disk(0.2);
        let p = Pipeline::new();
        let paths = p.read_dir(Directory::new(disk_path()).recursive());
        let count = paths.on_error(OnError::Skip).count();
        p.run().await.ok().map(|_| count.get().unwrap())
    });
    assert_eq!(counts, BTreeSet::from([None, Some(0), Some(1)]));
}

#[test]
fn a_rename_can_outlive_the_bytes_that_were_not_synced() {
    let careless = || fs::write(at("b"), "new").and_then(|()| fs::rename(at("b"), at("a")));
    assert!(after_a_crash(200, careless).contains(&" -".into()));
}

#[test]
fn a_synced_file_is_lost_with_a_directory_that_was_not() {
    let all = outcomes(0..50, async || {
        fs::create_dir_all(at("d/e")).unwrap();
        fs::write(at("d/e/f"), "new").unwrap();
        ["d/e/f", "d/e", "d"].into_iter().try_for_each(sync).unwrap();
        cut_power();
        text(at("d/e/f"))
    });
    assert_eq!(all, BTreeSet::from([None, Some("new".into())]));
}

#[test]
fn a_removed_directory_can_come_back() {
    let all = outcomes(0..50, async || {
        std::fs::create_dir(at("d")).and_then(|()| std::fs::write(at("d/f"), "old")).unwrap();
        fs::remove_dir_all(at("d")).unwrap();
        cut_power();
        (at("d").exists(), text(at("d/f")))
    });
    assert_eq!(all, BTreeSet::from([(false, None), (true, None), (true, Some("old".into()))]));
}

#[test]
fn a_crashed_process_changes_nothing_more_and_holds_no_lock() {
    struct Tidy;
    impl Drop for Tidy {
        fn drop(&mut self) {
            assert!(fs::remove_file(at("a")).is_err() && fs::write(at("a"), "late").is_err());
        }
    }
    let was_locked = outcomes(0..50, async || {
        fs::write(at("a"), "the test's own").unwrap();
        let (other, held) = (File::open(at("a")).unwrap(), Mutex::new(None));
        crash_after(|| {
            let file = File::open(at("a"))?;
            // This fails if the crash has come already.
            file.sync_all()?;
            file.try_lock()?;
            assert!(other.try_lock().is_err());
            *held.lock().unwrap() = Some(file);
            Ok(())
        })
        .await;
        other.try_lock().unwrap();
        crash_during(async {
            let _tidy = Tidy;
            while fs::write(at("b"), "busy").is_ok() {}
            pending::<()>().await
        })
        .await;
        assert_eq!(text(at("a")).unwrap(), "the test's own");
        held.into_inner().unwrap().is_some()
    });
    assert!(was_locked.contains(&true));
}

#[test]
fn a_full_disk_takes_what_fits_until_room_is_made() {
    simulate([0], async || {
        limit_disk(5);
        fs::write(at("a"), "123").unwrap();
        assert_eq!(fs::write(at("b"), "456").unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(text(at("b")).unwrap(), "45");
        fs::remove_file(at("a")).unwrap();
        fs::write(at("b"), "45678").unwrap();
    });
}

#[test]
fn any_operation_can_fail_but_only_on_the_disk_and_when_asked() {
    let elsewhere = tempfile::tempdir().unwrap();
    let first_failure = |folder: &std::path::Path| {
        let (a, b) = (folder.join("a"), folder.join("b"));
        let mut file = File::create(&a).map_err(|_| "create")?;
        file.write_all(b"12").map_err(|_| "write")?;
        file.sync_all().map_err(|_| "sync")?;
        fs::rename(a, &b).map_err(|_| "rename")?;
        assert_eq!(fs::read_dir(folder).map_err(|_| "list")?.count(), 1);
        assert_eq!(fs::read(&b).map_err(|_| "read")?, b"12");
        fs::remove_file(b).map_err(|_| "remove")
    };
    let all = outcomes(0..300, async || {
        first_failure(&disk_path()).unwrap();
        fail_disk(0.15);
        first_failure(elsewhere.path()).unwrap();
        first_failure(&disk_path()).err()
    });
    let failed = Vec::from_iter(all.into_iter().flatten());
    assert_eq!(failed, ["create", "list", "read", "remove", "rename", "sync", "write"]);
}

#[test]
fn a_power_cut_spares_what_is_elsewhere_and_the_folder_goes_afterwards() {
    let elsewhere = tempfile::tempdir().unwrap();
    let file = elsewhere.path().join("f");
    let folders = outcomes(0..20, async || {
        std::os::unix::fs::symlink(elsewhere.path(), at("link")).unwrap();
        fs::write(at("link/f"), "kept").unwrap();
        assert_eq!(fs::rename(&file, at("f")).unwrap_err().kind(), ErrorKind::CrossesDevices);
        cut_power();
        disk_path()
    });
    assert_eq!(text(file).unwrap(), "kept");
    assert!(folders.iter().all(|folder| !folder.exists()));
}

#[test]
fn one_seed_gives_one_run() {
    let story = async || {
        let mut story = String::new();
        fail_disk(0.01);
        for round in 0..5 {
            let p = Pipeline::new();
            for name in [format!("{round}"), "each".into()] {
                p.iter(0..random(1..30)).write_lines(at(&name));
            }
            story += &format!("{:?}", crash_during(p.run()).await.map(|ended| ended.is_ok()));
        }
        fail_disk(0.0);
        for entry in fs::read_dir(disk_path()).unwrap().map(Result::unwrap) {
            let it = fs::metadata(entry.path()).unwrap();
            let stamps = it.is_file().then(|| (it.ino(), it.created().ok(), it.modified().ok()));
            story += &format!("{:?} {stamps:?} {:?}", entry.file_name(), text(entry.path()));
        }
        for order in [FileOrder::Unsorted, FileOrder::Modified] {
            let p = Pipeline::new();
            let paths = p.read_dir(Directory::new(disk_path()).order(order));
            let names = paths.map(|path| path.file_name().unwrap().to_owned()).collect::<Vec<_>>();
            p.run().await.unwrap();
            story += &format!("{:?}", names.get().unwrap());
        }
        story
    };
    let first = outcomes(0..40, story);
    assert!(first.len() > 35, "only runs that crash at once are alike");
    assert_eq!(outcomes(0..40, story), first);
}

#[test]
fn standard_input_is_refused() {
    simulate([0], async || {
        let p = Pipeline::new();
        p.stdin_lines().for_each(drop);
        let error = p.run().await.unwrap_err().to_string();
        assert!(error.contains("cannot read standard input"), "{error}");
    });
}
