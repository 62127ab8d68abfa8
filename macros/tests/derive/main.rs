//! A mistake in a stage gives one compile error, on the user's own token, that names the fix.

#[test]
#[rustversion::attr(
    not(stable(1.95)),
    ignore = "the errors are recorded in the words of Rust 1.95"
)]
fn each_mistake_gives_its_recorded_error() {
    trybuild::TestCases::new().compile_fail("tests/derive/fail/*.rs");
}

#[test]
fn each_mistake_gives_exactly_one_error() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/derive/fail");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let recorded: Vec<_> = paths.filter(|path| path.extension().unwrap() == "stderr").collect();
    assert!(!recorded.is_empty());
    for path in recorded {
        let text = std::fs::read_to_string(&path).unwrap();
        assert_eq!(text.lines().filter(|line| line.starts_with("error")).count(), 1, "{path:?}");
    }
}
