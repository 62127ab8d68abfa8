//! Depth and colour profiles.

use std::hash::{BuildHasher, RandomState};
use std::io::Cursor;

use image::{ColorType, ImageDecoder, ImageReader};
use teejoin::kernel::{Device, Kernel};
use teejoin::media::Image;

use crate::kit::{Record, Value, assert_mentions};
use crate::{grey, pattern};

const SRGB: [[f64; 3]; 3] =
    [[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]];
const DISPLAY_P3: [[f64; 3]; 3] =
    [[0.5151, 0.2412, -0.0011], [0.2920, 0.6922, 0.0419], [0.1571, 0.0666, 0.7841]];

fn fixed_points(start: &[u8], values: &[f64]) -> Vec<u8> {
    let values = values.iter().flat_map(|it| ((it * 65536.0).round() as i32).to_be_bytes());
    start.iter().copied().chain(values).collect()
}

fn srgb_curve() -> Vec<u8> {
    fixed_points(
        b"para\0\0\0\0\0\x03\0\0",
        &[2.4, 1.0 / 1.055, 0.055 / 1.055, 1.0 / 12.92, 0.04045],
    )
}

fn linear_curve() -> Vec<u8> {
    b"curv\0\0\0\0\0\0\0\x02\0\0\xff\xff".to_vec()
}

fn profile(space: &[u8; 4], tags: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut profile = [&[0; 16][..], space, b"XYZ ", &[0; 107], &[tags.len() as u8]].concat();
    let mut start = 132 + 12 * tags.len();
    for (name, tag) in tags {
        profile.extend(name.bytes());
        profile.extend([start, tag.len()].iter().flat_map(|&it| (it as u32).to_be_bytes()));
        start += tag.len();
    }
    profile.extend(tags.iter().flat_map(|(_, tag)| tag));
    profile
}

fn color_profile(primaries: [[f64; 3]; 3], curve: Vec<u8>) -> Vec<u8> {
    let tags = "rgb".chars().zip(primaries).flat_map(|(name, primary)| {
        let primary = fixed_points(b"XYZ \0\0\0\0", &primary);
        [(format!("{name}XYZ"), primary), (format!("{name}TRC"), curve.clone())]
    });
    profile(b"RGB ", &tags.collect::<Vec<_>>())
}

fn display_p3() -> Vec<u8> {
    color_profile(DISPLAY_P3, srgb_curve())
}

fn linear_grey() -> Vec<u8> {
    profile(b"GRAY", &[("kTRC".into(), linear_curve())])
}

fn deep(channels: u8, samples: &[u16]) -> Image {
    let width = samples.len() as u32 / u32::from(channels);
    Image::from_samples(width, 1, channels, samples.into()).unwrap()
}

fn pixel(color: [u8; 3]) -> Image {
    Image::new(1, 1, 3, color.into()).unwrap()
}

fn through_file(image: &Image, format: &str) -> Image {
    Image::decode(&image.encode(format).unwrap(), Image::MAX_BYTES).unwrap()
}

fn through_store(image: &Image) -> Image {
    let mut bytes = Vec::new();
    ciborium::into_writer(&Value::from(image.clone()), &mut bytes).unwrap();
    let Value::Image(back) = ciborium::from_reader(&bytes[..]).unwrap() else { panic!("no image") };
    back
}

fn on_pixels(script: &str, image: &Image) -> Image {
    Kernel::new(script).unwrap().run(image, &Device::cpu())
}

#[test]
fn depth_and_profile_pass_every_step_that_need_not_change_them() {
    for (channels, profile) in [(1, linear_grey()), (3, display_p3()), (4, display_p3())] {
        let flat = |side: u32| {
            let samples =
                [65_534, 1, 30_001, 777][..channels as usize].repeat((side * side) as usize);
            Image::from_samples(side, side, channels, samples)
                .unwrap()
                .with_profile(&profile)
                .unwrap()
        };
        let image = through_store(&through_file(&flat(8), "png"));
        let small = image.crop(1, 2, 6, 6).unwrap().resize(4, 4).unwrap();
        for sigma in [0.3, 2.0, 100.0] {
            assert_eq!(small.blur(sigma).unwrap(), flat(4), "{sigma}");
        }
        assert_eq!(small.blend(&flat(4), 0.3).unwrap(), flat(4));
        assert_eq!(on_pixels("let unused = r.x;", &small), flat(4));
    }
}

#[test]
fn each_step_works_on_all_sixteen_bits() {
    let dim = deep(1, &[100, 101, 102, 103]);
    assert_eq!(dim.crop(1, 0, 2, 1).unwrap(), deep(1, &[101, 102]));
    assert_eq!(dim.equalize().unwrap(), deep(1, &[16_383, 32_767, 49_151, 65_535]));
    assert_eq!(dim.blend(&grey(4, &[2; 4]), 0.5).unwrap(), deep(1, &[307, 308, 308, 309]));
    assert_eq!(deep(3, &[1001; 3]).grey().unwrap(), deep(1, &[1001]));
    assert_eq!(on_pixels("r.grey *= 3;", &dim), deep(1, &[300, 303, 306, 309]));
    let ramp = on_pixels("r.alpha = r.x / 65535;", &deep(1, &[9; 300]));
    assert_eq!(ramp, deep(4, &(0..300).flat_map(|x| [9, 9, 9, x]).collect::<Vec<_>>()));
}

#[test]
fn sixteen_bits_are_rounded_where_only_eight_fit() {
    let image = deep(3, &[128, 129, 65_535]);
    assert_eq!(image.bytes(), [0, 1, 255]);
    assert_eq!(["webp", "bmp"].map(|it| through_file(&image, it)), [[0, 1, 255]; 2].map(pixel));
    assert_eq!(through_file(&image, "jpg").samples(), None);
}

#[test]
fn grey_with_alpha_is_written_as_it_was_read() {
    let levels: Vec<u16> = (0..=u16::MAX).flat_map(|level| [level, !level]).collect();
    let original = image::ImageBuffer::from_raw(256, 256, levels).unwrap();
    let original = image::DynamicImage::ImageLumaA16(original);
    for original in [original.to_luma_alpha8().into(), original] {
        let mut file = Cursor::new(Vec::new());
        original.write_to(&mut file, image::ImageFormat::Png).unwrap();
        let image = Image::decode(file.get_ref(), Image::MAX_BYTES).unwrap();
        assert_eq!(image.channels(), 4);
        let image = image.with_profile(&linear_grey()).unwrap().crop(0, 0, 256, 256).unwrap();
        let file = through_store(&image).encode("png").unwrap();
        assert!(image::load_from_memory(&file).unwrap() == original);
        let jpeg = Cursor::new(image.encode("jpg").unwrap());
        let mut jpeg =
            ImageReader::with_format(jpeg, image::ImageFormat::Jpeg).into_decoder().unwrap();
        assert_eq!(jpeg.color_type(), ColorType::L8);
        assert_eq!(jpeg.icc_profile().unwrap(), Some(linear_grey()));
    }
}

#[test]
fn a_format_holds_the_profile_or_gets_the_same_colours_in_srgb() {
    let orange = pixel([200, 100, 50]).with_profile(&display_p3()).unwrap();
    for format in ["png", "jpg", "webp"] {
        assert_eq!(through_file(&orange, format).profile(), orange.profile(), "{format}");
    }
    assert_eq!(through_file(&orange, "bmp"), pixel([215, 93, 31]));
    let half = grey(1, &[128]).with_profile(&linear_grey()).unwrap();
    assert_eq!(through_file(&half, "webp"), pixel([188; 3]));
    assert_eq!(through_file(&on_pixels("r.red = 1;", &half), "png"), pixel([255, 188, 188]));
}

#[test]
fn the_profile_of_a_bmp_file_is_read() {
    let (plain, profile) = (pixel([1, 2, 3]).encode("bmp").unwrap(), display_p3());
    let mut file = [&plain[..54], &[0; 84], &plain[54..], &profile].concat();
    for (at, number) in [(10, 138), (14, 124), (70, 0x4d42_4544), (126, 128), (130, profile.len())]
    {
        file[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes());
    }
    assert_eq!(Image::decode(&file, 1000), pixel([1, 2, 3]).with_profile(&profile));
}

#[test]
fn a_grey_image_never_has_a_colour_profile_and_is_as_bright_as_its_source() {
    let linear = pixel([128; 3]).with_profile(&color_profile(SRGB, linear_curve())).unwrap();
    assert_eq!(linear.grey(), Ok(grey(1, &[188])));
    let photo = pattern(9, 9, 3).with_profile(&display_p3()).unwrap();
    assert_eq!(photo.grey(), pattern(9, 9, 3).grey());
    for made in [photo.threshold(99), photo.equalize(), photo.edges(50.0, 100.0)] {
        assert_eq!(made.unwrap().profile(), None);
    }
    assert_mentions(grey(1, &[0]).with_profile(&display_p3()).unwrap_err(), &["for RGB"]);
    assert_mentions(photo.with_profile(&profile(b"CMYK", &[])).unwrap_err(), &["for CMYK"]);
}

#[test]
fn a_blend_converts_the_other_image_to_its_profile() {
    let (p3, red) = (pixel([0; 3]).with_profile(&display_p3()).unwrap(), pixel([255, 0, 0]));
    let red_in_p3 = pixel([234, 51, 35]).with_profile(&display_p3());
    assert_eq!([p3.blend(&red, 1.0), red.blend(&p3, 0.0)], [red_in_p3.clone(), red_in_p3]);
    let srgb =
        deep(3, &[9, 40_000, 65_535]).with_profile(&color_profile(SRGB, srgb_curve())).unwrap();
    assert_eq!(srgb.blend(&deep(3, srgb.samples().unwrap()), 0.5), Ok(srgb));
}

#[test]
fn a_profile_that_cannot_be_converted_is_carried_or_is_an_error() {
    let scan = pattern(2, 2, 3).with_profile(&profile(b"RGB ", &[])).unwrap();
    assert_eq!(through_file(&scan, "png"), scan);
    assert_eq!(scan.blend(&scan.grey().unwrap(), 0.0), Ok(scan.clone()));
    assert_mentions(scan.encode("bmp").unwrap_err(), &["colour profile", "another format"]);
    assert_mentions(scan.blend(&pattern(2, 2, 3), 0.5).unwrap_err(), &["colour profiles"]);
}

#[test]
fn a_damaged_profile_never_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let curve = if rng.bool() { srgb_curve() } else { linear_curve() };
        let mut profile = color_profile(DISPLAY_P3, curve);
        let at = rng.usize(128..profile.len());
        profile[at] = rng.u8(..);
        let image = pattern(3, 3, 3).with_profile(&profile).unwrap();
        drop((image.encode("bmp"), image.grey(), image.blend(&pattern(3, 3, 3), 0.5)));
    }
}

#[test]
fn a_plain_image_is_stored_and_hashed_as_in_the_first_release() {
    let parts = Record::from_iter([
        ("width", Value::Int(1)),
        ("height", Value::Int(1)),
        ("channels", Value::Int(3)),
        ("bytes", Value::Bytes([1, 2, 3].into())),
    ]);
    let (image, mut old, mut new) = (pixel([1, 2, 3]), Vec::new(), Vec::new());
    ciborium::into_writer(&std::collections::BTreeMap::from([("\0image", parts)]), &mut old)
        .unwrap();
    ciborium::into_writer(&Value::from(image.clone()), &mut new).unwrap();
    assert_eq!(old, new);
    assert_eq!(through_store(&image), image);
    let hasher = RandomState::new();
    assert_eq!(hasher.hash_one(image), hasher.hash_one((1_u32, 1_u32, 3_u8, vec![1_u8, 2, 3])));
}
