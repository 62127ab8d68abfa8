//! Words, SHA-256, and what gzip and encryption have in common.

mod cipher;
mod gzip;

use std::time::UNIX_EPOCH;

use fastrand::Rng;
use sha2::{Digest, Sha256};
use teejoin::testing::{Feeder, Probe, TestRun, drive_flow, same_under_all_settings};
use teejoin::{Error, Watermark};

use crate::support::*;

const KEY: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";
const CHUNK: usize = 64 * 1024;

type Recode = fn(Flow<Vec<u8>>) -> Flow<Vec<u8>>;

const ENCRYPT: Recode = |flow| flow.encrypt(KEY);
const DECRYPT: Recode = |flow| flow.decrypt(KEY);
const PAIRS: [(Recode, Recode); 2] = [(Flow::gzip, Flow::gunzip), (ENCRYPT, DECRYPT)];

fn unhex(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

/// Noise and long runs, so that some of it compresses and some does not.
fn data(rng: &mut Rng, size: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < size {
        if rng.bool() {
            bytes.extend((0..rng.usize(..3_000)).map(|_| rng.u8(..)));
        } else {
            bytes.extend(vec![rng.u8(..); rng.usize(..=size / 2)]);
        }
    }
    bytes.truncate(size);
    bytes
}

/// Chunks of any size, empty ones too.
fn cut(rng: &mut Rng, mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    while !bytes.is_empty() {
        let most = rng.choice([1, 30, 5_000, usize::MAX]).unwrap().min(bytes.len());
        chunks.push(bytes.split_off(..rng.usize(..=most)).unwrap().to_vec());
    }
    chunks
}

fn bytewise(bytes: &[u8]) -> Vec<Vec<u8>> {
    bytes.iter().map(|&byte| vec![byte]).collect()
}

/// Under `Skip`, which must not hide a damaged stream.
async fn recode(
    chunks: impl Into<Vec<Vec<u8>>>,
    stage: impl FnOnce(Flow<Vec<u8>>) -> Flow<Vec<u8>>,
) -> Result<Vec<u8>, Error> {
    let p = Pipeline::new();
    let made = stage(p.iter(chunks.into())).on_error(OnError::Skip).collect::<Vec<_>>();
    p.run().await?;
    Ok(made.get()?.concat())
}

async fn read_bytes(output: &mut Probe<Vec<u8>>, count: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < count {
        bytes.extend(output.expect_item().await);
    }
    bytes
}

on_a_paused_clock! {
    async fn words_match_a_plain_split() {
        let alphabet: Vec<_> = "aZ7é語🙂 \t,'-".chars().collect();
        for seed in 0..20 {
            let rng = &mut Rng::with_seed(seed);
            let text = |_| (0..rng.usize(..30)).map(|_| *rng.choice(&alphabet).unwrap()).collect();
            let texts: Vec<String> = (0..10).map(text).collect();
            let words =
                same_under_all_settings(|p| p.iter(texts.clone()).words().collect::<Vec<_>>());
            let model = texts.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
            let model: Vec<_> = model.filter(|word| !word.is_empty()).collect();
            assert_eq!(words.await, model, "seed {seed}");

            let words = same_under_all_settings(|p| {
                p.iter(texts.clone()).words_with(|c| !c.is_whitespace()).collect::<Vec<_>>()
            });
            let model: Vec<_> = texts.iter().flat_map(|text| text.split_whitespace()).collect();
            assert_eq!(words.await, model, "seed {seed}");
        }
    }

    async fn sha256_displays_the_known_digests() {
        let digest = async |items: &'static [&str]| {
            same_under_all_settings(|p| p.iter(items).sha256()).await.to_string()
        };
        let of_nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        let of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(digest(&[]).await, of_nothing);
        assert_eq!(digest(&["a", "", "bc"]).await, of_abc);
    }

    async fn sha256_does_not_depend_on_the_chunks() {
        for seed in 0..10 {
            let rng = &mut Rng::with_seed(seed);
            let bytes = data(rng, 1_000 * seed as usize);
            let digest = same_under_all_settings(|p| p.iter(cut(rng, &bytes)).sha256()).await;
            assert_eq!(digest.as_bytes()[..], Sha256::digest(&bytes)[..], "seed {seed}");
        }
    }

    async fn encrypt_compress_decompress_decrypt_gives_the_same_bytes_under_every_setting() {
        let rng = &mut Rng::with_seed(1);
        let bytes = data(rng, CHUNK + 100);
        let back = same_under_all_settings(|p| {
            let chunks = p.iter(cut(rng, &bytes)).encrypt(KEY).gzip().capacity(1);
            chunks.gunzip().decrypt(KEY).fold(Vec::new(), |all, chunk| [all, chunk].concat())
        });
        assert!(back.await == bytes);
    }

    async fn a_signal_keeps_its_place_among_the_bytes() {
        for (seed, (encode, decode)) in (0..8).zip(PAIRS.into_iter().cycle()) {
            let rng = &mut Rng::with_seed(seed);
            let (input, mut output, run) = drive_flow(|flow| decode(encode(flow))).await;
            for size in [0, 1, 0, CHUNK, rng.usize(..3 * CHUNK), rng.usize(..500)] {
                let bytes = data(rng, size);
                input.send_all(cut(rng, &bytes));
                input.raise(Mark);
                assert!(read_bytes(&mut output, size).await == bytes, "seed {seed}");
                output.expect_signal::<Mark>().await;
            }
            input.close();
            output.expect_end().await;
            run.expect_success().await;
        }
    }

    async fn a_watermark_follows_the_bytes_before_it_while_the_stream_goes_on() {
        for (encode, decode) in PAIRS {
            let p = Pipeline::new();
            let (input, flow) = Feeder::new(&p);
            let seen = Log::default();
            let note = NoteWatermark { seen: seen.clone(), ..Default::default() };
            decode(encode(flow)).to(p.add("note", note).input);
            let run = TestRun::start(p).await;
            input.send(b"tee".to_vec());
            input.raise(Watermark::new(UNIX_EPOCH));
            input.send_all(vec![vec![0; 100_001]; 12]);
            tokio::time::sleep(SECOND).await;
            assert_eq!(seen.entries(), ["behind the bytes"]);
            input.close();
            run.expect_success().await;
        }
    }

    async fn a_reader_that_leaves_early_is_no_truncation() {
        for (encode, decode) in PAIRS {
            let p = Pipeline::new();
            let endless = p.iter(std::iter::repeat(vec![7; CHUNK]));
            let chunks = decode(encode(endless)).take(2).count();
            p.run().await.unwrap();
            assert_eq!(chunks.get().unwrap(), 2);
        }
    }

    async fn a_shutdown_completes_the_encoded_stream() {
        for (encode, decode) in PAIRS {
            let p = Pipeline::new();
            let (sender, flow) = p.sender();
            let encoded = encode(flow).collect::<Vec<_>>();
            let running = p.start().await.unwrap();
            sender.send(b"tee".to_vec()).await.unwrap();
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(recode(encoded.get().unwrap(), decode).await.unwrap(), b"tee");
        }
    }

    async fn one_huge_chunk_is_decoded_no_faster_than_it_is_read() {
        for (encode, decode) in PAIRS {
            let encoded = recode([vec![0; 20 * CHUNK]], encode).await.unwrap();
            let (input, mut output, run) = drive_flow(|flow| decode(flow).named("decode")).await;
            input.send(encoded);
            input.close();
            tokio::time::sleep(SECOND).await;
            assert_eq!(counts(&run.summary(), "decode"), (1, 8));
            let chunks = output.read_to_end().await;
            assert!(chunks.iter().all(|chunk| chunk.len() <= CHUNK));
            assert_eq!(chunks.concat().len(), 20 * CHUNK);
            run.expect_success().await;
        }
    }
}

#[derive(Stage, Default)]
#[signal(Watermark, on_watermark)]
struct NoteWatermark {
    #[input(on_chunk)]
    input: Input<Vec<u8>>,
    read: usize,
    seen: Log,
}

impl NoteWatermark {
    fn on_chunk(&mut self, chunk: Vec<u8>) -> StageResult {
        self.read += chunk.len();
        Ok(())
    }

    fn on_watermark(&mut self, _: &Watermark) -> StageResult {
        self.seen.note(if self.read >= 3 { "behind the bytes" } else { "ahead of the bytes" })
    }
}
