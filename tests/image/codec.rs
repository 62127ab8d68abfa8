use std::fs;

use teejoin::media::Image;

use crate::kit::assert_mentions;
use crate::pattern;

const MAX: usize = Image::MAX_BYTES;
const FORMATS: [&str; 4] = ["png", "jpg", "webp", "bmp"];

#[test]
fn lossless_formats_give_the_same_pixels_back() {
    for (format, channels) in [("png", 1), ("png", 3), ("png", 4), ("webp", 4), ("bmp", 3)] {
        let image = pattern(7, 5, channels);
        assert_eq!(Image::decode(&image.encode(format).unwrap(), MAX), Ok(image), "{format}");
    }
}

#[test]
fn every_format_takes_every_kind_of_image() {
    for (format, channels) in FORMATS.into_iter().flat_map(|it| [(it, 1), (it, 3), (it, 4)]) {
        let back = Image::decode(&pattern(7, 5, channels).encode(format).unwrap(), MAX).unwrap();
        assert_eq!((back.width(), back.height()), (7, 5));
    }
    assert_mentions(pattern(1, 1, 1).encode("tiff").unwrap_err(), &["`tiff` is not `png`"]);
}

#[test]
fn a_file_that_is_cut_short_never_gives_other_pixels() {
    for format in FORMATS {
        let file = pattern(17, 9, 3).encode(format).unwrap();
        let whole = Image::decode(&file, MAX).unwrap();
        for length in 0..file.len() {
            let decoded = Image::decode(&file[..length], MAX);
            assert!(decoded.is_err() || decoded.as_ref() == Ok(&whole), "{format} at {length}");
        }
    }
}

#[test]
fn damaged_files_do_not_panic_or_pass_the_limit() {
    let mut rng = fastrand::Rng::with_seed(1);
    for format in FORMATS {
        let file = pattern(17, 9, 3).encode(format).unwrap();
        for _ in 0..200 {
            let mut file = file.clone();
            let at = rng.usize(..file.len());
            file[at] = rng.u8(..);
            assert!(Image::decode(&file, 50_000).iter().all(|it| it.bytes().len() <= 50_000));
        }
    }
}

#[test]
fn an_image_that_is_too_large_is_refused_from_its_header() {
    let mut file = pattern(2, 2, 3).encode("bmp").unwrap();
    file[18..26].copy_from_slice(&[60_000_u32.to_le_bytes(); 2].concat());
    assert_mentions(Image::decode(&file, usize::MAX).unwrap_err(), &["60000×60000", "268435456"]);

    let flat = Image::new(100, 100, 1, vec![0; 10_000]).unwrap().encode("png").unwrap();
    assert!(Image::decode(&flat, 40_000).is_ok());
    assert_mentions(Image::decode(&flat, 39_999).unwrap_err(), &["needs 40000 bytes"]);
}

#[test]
fn a_photograph_is_turned_upright_and_its_thumbnail_does_not_pass_for_its_end() {
    let jpeg = pattern(16, 8, 3).encode("jpg").unwrap();
    let exif =
        b"Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0\xff\xd9";
    let header = [0xff, 0xe1, 0, exif.len() as u8 + 2];
    let file = [&jpeg[..2], &header, exif, &jpeg[2..]].concat();
    let upright = Image::decode(&[&file[..], b"a trailer"].concat(), MAX).unwrap();
    assert_eq!((upright.width(), upright.height()), (8, 16));
    assert_mentions(Image::decode(&file[..file.len() - 9], MAX).unwrap_err(), &["cut short"]);
}

#[test]
fn errors_of_reading_name_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.png");
    assert_mentions(Image::read(&path, MAX).unwrap_err(), &["a.png"]);
    fs::write(&path, "some text").unwrap();
    assert_mentions(Image::read(&path, MAX).unwrap_err(), &["a.png", "not a PNG"]);
    assert_mentions(Image::read(&path, 8).unwrap_err(), &["a.png", "has 9 bytes"]);
    assert_mentions(Image::read(dir.path(), MAX).unwrap_err(), &["not a regular file"]);
}

#[test]
fn a_write_that_fails_leaves_things_as_they_were() {
    let dir = tempfile::tempdir().unwrap();
    let (path, taken) = (dir.path().join("a.webp"), dir.path().join("b.png"));
    pattern(3, 3, 4).write(&path).unwrap();
    assert_mentions(pattern(20_000, 1, 4).write(&path).unwrap_err(), &["cannot write", "a.webp"]);
    assert_eq!(Image::read(&path, MAX), Ok(pattern(3, 3, 4)));
    fs::create_dir(&taken).unwrap();
    assert!(pattern(3, 3, 4).write(&taken).is_err());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}
