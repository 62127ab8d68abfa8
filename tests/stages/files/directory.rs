//! The directory reader.

use std::time::UNIX_EPOCH;

use teejoin::stages::FileOrder;

use super::*;

/// The paths below the root, and how many errors were skipped.
async fn list(dir: &Scratch, set: impl FnOnce(Directory) -> Directory) -> (Vec<String>, u64) {
    let (p, root) = (Pipeline::new(), dir.root().to_owned());
    let paths = p.read_dir(set(Directory::new(&root))).on_error(OnError::Skip);
    let names = paths.map(move |path| path.strip_prefix(&root).unwrap().display().to_string());
    let names = names.map(|name| name.replace('\\', "/")).collect::<Vec<_>>();
    let summary = p.run().await.unwrap();
    (names.get().unwrap(), summary.stage("read_dir#1").unwrap().errors())
}

fn tree() -> Scratch {
    let dir = Scratch::new();
    for name in ["c.txt", "b/d/deep.log", "b/inner.txt", "a.log", ".hidden"] {
        dir.file(name, "");
    }
    dir
}

on_two_workers! {
    async fn files_come_by_name_down_to_the_depth_asked_for() {
        let dir = tree();
        assert_eq!(list(&dir, |d| d).await.0, [".hidden", "a.log", "c.txt"]);
        let two_deep = [".hidden", "a.log", "b/inner.txt", "c.txt"];
        assert_eq!(list(&dir, |d| d.max_depth(2)).await.0, two_deep);
        let all = [".hidden", "a.log", "b/d/deep.log", "b/inner.txt", "c.txt"];
        assert_eq!(list(&dir, Directory::recursive).await.0, all);
        assert_eq!(list(&Scratch::new(), |d| d).await, (vec![], 0));
    }

    async fn a_file_must_pass_every_filter_and_its_directories_need_not() {
        let dir = tree();
        let is_log = |path: &Path| path.extension().is_some_and(|e| e == "log");
        let logs = |d: Directory| d.recursive().filter(is_log);
        assert_eq!(list(&dir, logs).await.0, ["a.log", "b/d/deep.log"]);
        let listed = list(&dir, |d| logs(d).filter(|path| !path.ends_with("a.log"))).await;
        assert_eq!(listed.0, ["b/d/deep.log"]);
    }

    async fn many_files_come_in_each_order_with_ties_by_name() {
        let (dir, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(1));
        let files = (0..600).map(|n| (n.to_string(), rng.u64(..9), rng.u64(..9)));
        let mut files = Vec::from_iter(files);
        for (name, size, second) in &files {
            let file = fs::File::create(dir.path(name)).unwrap();
            file.set_len(*size).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(*second)).unwrap();
        }
        for order in [FileOrder::Name, FileOrder::Size, FileOrder::Modified] {
            files.sort_by_key(|(name, size, second)| match order {
                FileOrder::Size => (*size, name.clone()),
                FileOrder::Modified => (*second, name.clone()),
                _ => (0, name.clone()),
            });
            let expected = Vec::from_iter(files.iter().map(|file| file.0.clone()));
            assert_eq!(list(&dir, |d| d.order(order)).await, (expected, 0), "{order:?}");
        }
        let (mut unsorted, _) = list(&dir, |d| d.order(FileOrder::Unsorted)).await;
        unsorted.sort();
        assert_eq!(unsorted, dir.names());
    }

    async fn a_file_that_a_writer_has_not_finished_is_left_out() {
        let (dir, p) = (Scratch::new(), Pipeline::new());
        let (_sender, items) = p.sender::<u8>();
        items.write_lines(dir.path("out"));
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        assert_eq!((dir.names().len(), list(&dir, |d| d).await), (1, (vec![], 0)));
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(list(&dir, |d| d).await.0, ["out"]);
    }
}

#[cfg(unix)]
on_two_workers! {
    async fn of_the_links_only_those_to_files_are_listed_and_a_broken_one_is_an_error() {
        let dir = Scratch::new();
        dir.file("file", "");
        dir.named_pipe("pipe");
        dir.link("broken", "nowhere");
        dir.link("cycle", ".");
        dir.link("link", "file");
        let (names, errors) = list(&dir, Directory::recursive).await;
        assert_eq!((names.join(" ").as_str(), errors), ("file link", 1));

        let p = Pipeline::new();
        p.read_dir(dir.path("cycle")).for_each(drop);
        assert_mentions(p.run().await.unwrap_err(), &["read_dir#1", "cycle/broken"]);
    }
}
