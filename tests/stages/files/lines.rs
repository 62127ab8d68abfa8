//! The line reader and the byte reader.

use super::*;

/// The numbered lines of `content`, and how many errors were skipped.
async fn read_skipping(content: &[u8], options: LineOptions) -> (Vec<String>, u64) {
    let (dir, p) = (Scratch::new(), Pipeline::new());
    let lines = p.read_lines_with(dir.file("in", content), options).on_error(OnError::Skip);
    let lines = lines.map(numbered).collect::<Vec<_>>();
    let summary = p.run().await.unwrap();
    (lines.get().unwrap(), summary.stage("read_lines#1").unwrap().errors())
}

async fn first_error(content: &[u8], options: LineOptions) -> Option<String> {
    let (dir, p) = (Scratch::new(), Pipeline::new());
    p.read_lines_with(dir.file("notes.txt", content), options).for_each(drop);
    p.run().await.err().map(|error| error.to_string())
}

/// Each line's text, or what its error says.
fn model(content: &[u8], limit: usize) -> Vec<Result<&str, &str>> {
    let content = content.strip_prefix(BOM).unwrap_or(content);
    let lines = content.split_inclusive(|byte| *byte == b'\n').map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        match line {
            _ if line.len() > limit => Err("longer"),
            _ if line.contains(&b'\r') && !content.contains(&b'\n') => Err("CR alone"),
            _ => str::from_utf8(line).or(Err("UTF-8")),
        }
    });
    lines.collect()
}

fn random_text(rng: &mut fastrand::Rng) -> Vec<u8> {
    let pieces: [&[u8]; 10] =
        [b"\n", b"\n", b"\r\n", b"\r", b"a", b"bcd", "é".as_bytes(), BOM, b"\xC3", b"\xFF"];
    let tail = Vec::from_iter((0..rng.usize(..40)).map(|_| rng.choice(pieces).unwrap())).concat();
    // The padding puts the end of the first read somewhere in the tail.
    let padding = if rng.bool() { BLOCK - rng.usize(..=tail.len()) } else { 0 };
    let mut text = if rng.bool() { BOM.to_vec() } else { Vec::new() };
    text.resize(padding.max(text.len()), b'x');
    [text, tail].concat()
}

on_two_workers! {
    async fn random_files_are_read_as_a_plain_model_reads_them() {
        for seed in 0..400 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let content = random_text(&mut rng);
            let limit = rng.choice([1, 3, 4, 8, BLOCK - 10, usize::MAX]).unwrap();
            let model = || (1..).zip(model(&content, limit));
            let good = model().filter_map(|(n, line)| Some(format!("{n} {}", line.ok()?)));
            let bad = Vec::from_iter(model().filter_map(|(n, line)| Some((n, line.err()?))));

            let read = read_skipping(&content, at_most(limit)).await;
            assert_eq!(read, (good.collect(), bad.len() as u64), "seed {seed}");
            let error = first_error(&content, at_most(limit)).await;
            assert_eq!(error.is_some(), !bad.is_empty(), "seed {seed}");
            if let (Some(error), Some((number, why))) = (error, bad.first()) {
                assert_mentions(error, &[&format!("notes.txt, line {number}:"), why]);
            }
        }
    }

    async fn a_bom_crlf_and_a_missing_last_newline_change_no_line() {
        for text in ["é\n\nb\n", "é\n\nb", "é\r\n\r\nb\r\n", "é\r\n\nb", "\u{FEFF}é\r\n\r\nb"] {
            let (lines, errors) = read_skipping(text.as_bytes(), at_most(2)).await;
            assert_eq!((lines.join("|").as_str(), errors), ("1 é|2 |3 b", 0), "{text:?}");
        }
        for empty in [b"", BOM] {
            assert_eq!(read_skipping(empty, at_most(2)).await, (vec![], 0));
        }
    }

    async fn a_line_over_the_default_limit_is_one_error_and_reading_goes_on() {
        let [longest, too_long] = [1 << 20, 3 << 20].map(|length| "x".repeat(length));
        let content = format!("{longest}\r\n{too_long}\nlast");
        let error = first_error(content.as_bytes(), LineOptions::new()).await.unwrap();
        assert_mentions(error, &["read_lines#1", "notes.txt, line 2:", "`max_bytes`", "1048576"]);
        let read = read_skipping(content.as_bytes(), LineOptions::new()).await;
        assert!(read == (vec![format!("1 {longest}"), "3 last".into()], 1));
    }

    async fn a_line_that_is_not_utf8_is_named_with_its_first_bad_byte() {
        let error = first_error(b"tea\ncaf\xE9\n", LineOptions::new()).await.unwrap();
        assert_mentions(error, &["notes.txt, line 2:", "byte 4", "UTF-8"]);
    }

    async fn a_lone_cr_is_text_unless_the_file_has_no_other_ending() {
        let (lines, errors) = read_skipping(b"1%\r99%\na\rb", LineOptions::new()).await;
        assert_eq!((lines.join("|").as_str(), errors), ("1 1%\r99%|2 a\rb", 0));
        let error = first_error(b"a\rb\r", LineOptions::new()).await.unwrap();
        assert_mentions(error, &["notes.txt, line 1:", "CR alone", "Convert"]);
    }

    async fn a_file_in_utf16_or_utf32_is_one_error_and_gives_no_lines() {
        let text = "\u{FEFF}a\r\nb\r\nc";
        let encodings: [Vec<u8>; 4] = [
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(),
            text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect(),
        ];
        for content in encodings {
            assert_eq!(read_skipping(&content, LineOptions::new()).await, (vec![], 1));
            let error = first_error(&content, at_most(1)).await.unwrap();
            assert_mentions(error, &["notes.txt, line 1:", "UTF-16", "Convert"]);
        }
    }

    async fn each_path_gives_its_own_lines_and_a_missing_one_can_be_skipped() {
        let dir = Scratch::new();
        let (a, b) = (dir.file("a", "one\ntwo"), dir.file("b", b"\xEF\xBB\xBFthree\n\xFF\nfour"));
        let paths = [a.clone(), dir.path("missing"), dir.file("empty", ""), b.clone()];
        for p in pipelines() {
            let lines = p.iter(paths.clone()).read_lines().on_error(OnError::Skip);
            let lines = lines.map(|line| (line.file().unwrap().to_owned(), numbered(line)));
            let lines = lines.collect::<Vec<_>>();
            let summary = p.run().await.unwrap();
            let expected = [(&a, "1 one"), (&a, "2 two"), (&b, "1 three"), (&b, "3 four")];
            assert_eq!(lines.get().unwrap(), expected.map(|(f, line)| (f.clone(), line.into())));
            assert_eq!(summary.stage("read_lines#1").unwrap().errors(), 2);
        }
        let p = Pipeline::new();
        p.iter(paths).read_bytes().for_each(drop);
        assert_mentions(p.run().await.unwrap_err(), &["read_bytes#1", "cannot read", "missing"]);
    }

    async fn a_signal_stays_between_two_files_and_a_shutdown_reads_both() {
        let dir = Scratch::new();
        for p in pipelines() {
            let (sender, paths) = p.sender::<PathBuf>();
            let log = watch(paths.read_lines().map(|line| line.parse().unwrap()), "spy");
            let running = p.start().await.unwrap();
            sender.send(dir.file("a", "1\n2")).await.unwrap();
            running.inject(Mark).await.unwrap();
            sender.send(dir.file("b", "3\n4")).await.unwrap();
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(log.entries(), ["1", "2", "mark", "3", "4"]);
        }
    }

    async fn a_reader_stops_when_its_output_closes() {
        let dir = Scratch::new();
        let path = dir.file("in", "line\n".repeat(100_000));
        let p = Pipeline::new().capacity(4);
        let taken = [p.read_lines(&path), p.iter([path]).read_lines()].map(|f| f.take(2).count());
        let summary = p.run().await.unwrap();
        assert_eq!(taken.map(|count| count.get().unwrap()), [2, 2]);
        for stage in ["read_lines#1", "read_lines#2"] {
            assert!(counts(&summary, stage).1 < 20, "{summary:?}");
        }
    }

    async fn chunks_are_bounded_never_empty_and_never_span_files() {
        let dir = Scratch::new();
        let paths = [0, 1, BLOCK, BLOCK + 1].map(|size| dir.file(&size.to_string(), vec![7; size]));
        let p = Pipeline::new();
        let sizes = p.iter(paths).read_bytes().map(|chunk| chunk.len()).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(sizes.get().unwrap(), [1, BLOCK, BLOCK, 1]);
    }
}

on_a_paused_clock! {
    async fn a_byte_reader_waits_once_sixteen_chunks_are_unread() {
        let (dir, p) = (Scratch::new(), Pipeline::new());
        let chunks = p.read_bytes(dir.file("in", vec![0; 40 * BLOCK])).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(HOUR).await;
        assert_eq!(counts(&running.summary(), "read_bytes#1").1, 16);
        assert_eq!(chunks.count().await, 40);
    }
}
