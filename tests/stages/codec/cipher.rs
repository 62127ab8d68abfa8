//! The encrypted format, and each way in which a stream can be wrong.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use super::*;

/// "tee and join" in format 1: the header and three segments. A separate implementation made it
/// from the manual's description. Users have stored such streams, so it must never change.
const VERSION_1: [&str; 4] = [
    "7465656a6f696e01a0a1a2a3a4a5a6a7a8a9aaabacadaeafb0b1b2",
    "000000047ad153bf2d7abef4817009f3049e042d02f16a46",
    "00000004704b56d34e98593b6aa6b8813f3c169bb089fc36",
    "800000044b60a32e3331d4224d6c6f6a04fa42dcf4deeed6",
];

fn sample() -> Vec<u8> {
    unhex(&VERSION_1.concat())
}

/// Reads a stream as the manual says, with the bare cipher.
fn open_as_documented(sealed: &[u8]) -> Vec<u8> {
    let (header, mut rest) = sealed.split_at(27);
    assert_eq!(&header[..8], b"teejoin\x01");
    let (cipher, mut plain) = (XChaCha20Poly1305::new(KEY.into()), Vec::new());
    for number in 0_u32.. {
        let prefix = u32::from_be_bytes(rest.split_off(..4).unwrap().try_into().unwrap());
        let (last, length) = ((prefix >> 31) as u8, (prefix & 0x7fff_ffff) as usize);
        assert!(length <= CHUNK);
        let nonce = [&header[8..], &number.to_be_bytes(), &[last]].concat();
        let segment = Payload { msg: rest.split_off(..length + 16).unwrap(), aad: header };
        plain.extend(cipher.decrypt(nonce[..].try_into().unwrap(), segment).unwrap());
        if last == 1 {
            break;
        }
    }
    assert!(rest.is_empty());
    plain
}

async fn refusal(sealed: &[u8]) -> Error {
    let error = recode([sealed.to_vec()], DECRYPT).await.unwrap_err();
    assert_eq!((error.kind(), error.stage()), (ErrorKind::Stage, Some("decrypt#1")));
    error
}

on_a_paused_clock! {
    async fn a_stored_stream_of_version_1_opens() {
        assert_eq!(recode([sample()], DECRYPT).await.unwrap(), b"tee and join");
        assert_eq!(recode(bytewise(&sample()), DECRYPT).await.unwrap(), b"tee and join");
    }

    async fn any_bytes_are_sealed_as_documented_and_open_however_they_are_cut() {
        let rng = &mut Rng::with_seed(2);
        for size in [0, 1, 999, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 150_000] {
            let plain = data(rng, size);
            let sealed = recode(cut(rng, &plain), ENCRYPT).await.unwrap();
            assert_eq!(sealed.len(), 27 + size + 20 * (size / CHUNK + 1));
            assert!(open_as_documented(&sealed) == plain, "{size} bytes");
            assert!(recode(cut(rng, &sealed), DECRYPT).await.unwrap() == plain, "{size} bytes");
        }
    }

    async fn each_stream_has_its_own_nonce() {
        let nonce = async || recode([], ENCRYPT).await.unwrap()[8..27].to_vec();
        assert_ne!(nonce().await, nonce().await);
    }

    async fn a_wrong_key_is_an_error_even_for_an_empty_stream() {
        for sealed in [sample(), recode([], ENCRYPT).await.unwrap()] {
            let error = recode([sealed], |flow| flow.decrypt(&[0; 32])).await.unwrap_err();
            assert_mentions(error, &["decrypt#1", "at byte 27", "the key is wrong"]);
        }
    }

    async fn any_flipped_bit_is_an_error_and_nothing_from_its_segment_on_is_emitted() {
        for bit in 0..8 * sample().len() {
            let mut sealed = sample();
            sealed[bit / 8] ^= 1 << (bit % 8);
            let p = Pipeline::new();
            let plain = p.iter([sealed]).decrypt(KEY).on_error(OnError::Skip).receiver();
            assert_eq!(p.run().await.unwrap_err().kind(), ErrorKind::Stage, "bit {bit}");
            let intact = &b"tee and join"[..(bit / 8).saturating_sub(27) / 24 * 4];
            assert_eq!(plain.concat().await, intact, "bit {bit}");
        }
    }

    async fn damage_is_reported_with_its_place() {
        let mut sealed = sample();
        sealed[60] ^= 1;
        let error = refusal(&sealed).await.to_string();
        assert_mentions(&error, &["segment at byte 51", "damaged"]);
        assert!(!error.contains("key"), "{error}");

        sealed[51] = 0x7f;
        assert_mentions(refusal(&sealed).await, &["damaged at byte 51", "no segment has"]);
    }

    async fn a_stream_cut_off_anywhere_is_an_error() {
        for size in 0..sample().len() {
            let error = refusal(&sample()[..size]).await;
            assert_mentions(error, &["truncated", &format!("after {size} bytes")]);
        }
    }

    async fn segments_cannot_be_dropped_repeated_or_swapped() {
        for order in [&[0, 1, 3][..], &[0, 3], &[0, 1, 1, 2, 3], &[0, 2, 1, 3]] {
            let sealed: Vec<_> = order.iter().flat_map(|&part| unhex(VERSION_1[part])).collect();
            assert_mentions(refusal(&sealed).await, &["out of order"]);
        }
    }

    async fn bytes_after_the_last_segment_are_an_error() {
        for chunks in [vec![sample(), vec![0]], vec![sample().repeat(2)]] {
            let error = recode(chunks, DECRYPT).await.unwrap_err();
            assert_mentions(error, &["ends at byte 99", "more follows"]);
        }
    }

    async fn other_input_and_other_versions_are_told_from_damage_however_short() {
        for size in [8, 26, 99] {
            assert_mentions(refusal(&vec![b'x'; size]).await, &["does not begin with the header"]);
            let mut sealed = sample();
            sealed[7] = 2;
            assert_mentions(refusal(&sealed[..size]).await, &["format version 2"]);
        }
    }
}
