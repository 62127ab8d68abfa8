//! gzip against flate2's whole-buffer coders, and each way in which a stream can be wrong.

use std::io::Read;
use std::task::Poll;

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};

use super::*;

const TEXT: &[u8] = b"tee and join\n";
/// The header of [`sample`], with a file name.
const HEADER: usize = 16;

/// [`TEXT`] as the `gzip` program wrote it.
fn sample() -> Vec<u8> {
    unhex("1f8b080840272e6b0003612e747874002b494d5548cc4b51c8cacfcce30200adef50b10d000000")
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

async fn refusal(packed: &[u8]) -> Error {
    let error = recode([packed.to_vec()], Flow::gunzip).await.unwrap_err();
    assert_eq!((error.kind(), error.stage()), (ErrorKind::Stage, Some("gunzip#1")));
    error
}

on_a_paused_clock! {
    async fn a_file_from_the_gzip_program_opens_a_byte_at_a_time() {
        assert_eq!(recode(bytewise(&sample()), Flow::gunzip).await.unwrap(), TEXT);
    }

    async fn every_level_writes_one_member_that_a_plain_decoder_reads() {
        let sizes = [0, 17 * CHUNK, 1, 999, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 20_000];
        for (level, size) in (1..=9).zip(sizes) {
            let rng = &mut Rng::with_seed(level.into());
            let plain = data(rng, size);
            let packed = recode(cut(rng, &plain), |flow| flow.gzip_with(level)).await.unwrap();
            assert!(read_all(GzDecoder::new(&packed[..])) == plain, "level {level}");
        }
    }

    async fn members_from_a_plain_encoder_are_joined_however_they_are_cut() {
        for seed in 0..20 {
            let rng = &mut Rng::with_seed(seed);
            let (mut plain, mut packed) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(1..4) {
                let size = rng.choice([0, 10, 5_000, CHUNK, 150_000]).unwrap();
                let member = data(rng, size);
                let level = Compression::new(rng.u32(..7));
                packed.extend(read_all(GzEncoder::new(&member[..], level)));
                plain.extend(member);
            }
            assert!(recode(cut(rng, &packed), Flow::gunzip).await.unwrap() == plain, "seed {seed}");
        }
    }

    async fn a_large_chunk_that_decodes_to_nothing_lets_other_tasks_run() {
        let empty = read_all(GzEncoder::new(&[][..], Compression::fast()));
        let (input, mut output, run) = drive_flow(Flow::gunzip).await;
        input.send([empty.repeat(10_000), sample()].concat());
        input.close();
        // Unlike `yield_now`, this looks again after every poll of the stage.
        let handle = teejoin::RunHandle::clone(&run);
        let first_seen = tokio::spawn(std::future::poll_fn(move |cx| {
            cx.waker().wake_by_ref();
            match counts(&handle.summary(), "gunzip#1") {
                (0, _) => Poll::Pending,
                counts => Poll::Ready(counts),
            }
        }));
        assert_eq!(first_seen.await.unwrap(), (1, 0));
        assert_eq!(output.read_to_end().await.concat(), TEXT);
        run.expect_success().await;
    }

    async fn a_stream_cut_off_anywhere_is_an_error() {
        let two = sample().repeat(2);
        for size in (0..two.len()).filter(|&size| size != sample().len()) {
            let error = refusal(&two[..size]).await;
            assert_mentions(error, &["truncated", &format!("after {size} bytes")]);
        }
    }

    async fn any_damaged_byte_after_the_header_is_an_error() {
        for at in HEADER..sample().len() {
            let mut packed = sample();
            packed[at] ^= 1;
            assert_mentions(refusal(&packed).await, &["the gzip stream is", "byte"]);
        }
    }

    async fn other_input_before_or_after_a_member_is_an_error() {
        assert_mentions(refusal(TEXT).await, &["before byte 10", "invalid gzip header"]);
        let extended = [&sample(), TEXT].concat();
        assert_mentions(refusal(&extended).await, &["before byte 49", "invalid gzip header"]);
    }

    async fn a_level_out_of_range_fails_validation() {
        for level in [0, 10, u32::MAX] {
            let error = recode([], |flow| flow.gzip_with(level)).await.unwrap_err();
            assert_eq!(error.faults()[0].stage(), Some("gzip#1"));
            assert_mentions(error, &["`level` must be from 1 to 9"]);
        }
    }
}
