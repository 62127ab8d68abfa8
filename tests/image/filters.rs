use teejoin::media::Image;

use crate::kit::assert_mentions;
use crate::{grey, pattern};

#[test]
fn grey_weighs_the_colours_as_the_eye_does() {
    let colours = Image::new(4, 1, 3, vec![0, 0, 255, 255, 0, 0, 0, 255, 0, 255, 255, 255]);
    let levels = colours.unwrap().grey().unwrap().into_bytes();
    assert!(levels.is_sorted() && levels.len() == 4 && levels[3] == 255, "{levels:?}");
}

#[test]
fn crop_cuts_the_rectangle_and_refuses_one_that_sticks_out() {
    let image = grey(3, &[1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(image.crop(1, 1, 2, 2), Ok(grey(2, &[5, 6, 8, 9])));
    assert_mentions(image.crop(2, 0, 2, 1).unwrap_err(), &["2×1 at (2, 0)", "3×3"]);
    assert!(image.crop(0, u32::MAX, 1, 1).is_err() && image.crop(0, 0, 0, 1).is_err());
}

#[test]
fn resize_and_blur_keep_a_flat_image_as_bright() {
    let flat = grey(6, &[255; 36]);
    assert_eq!(flat.resize(4, 2), Ok(grey(4, &[255; 8])));
    for sigma in (2..200).map(|n| n as f32 / 20.0).chain([0.24, 30.0, 100.0]) {
        assert_eq!(flat.blur(sigma).unwrap().bytes(), flat.bytes(), "{sigma}");
    }
}

#[test]
fn blur_spreads_a_point_evenly() {
    let line = grey(9, &[0, 0, 0, 0, 255, 0, 0, 0, 0]).blur(1.0).unwrap().into_bytes();
    assert!(line[3] == line[5] && line[3] > 0 && line[3] < line[4], "{line:?}");
}

#[test]
fn threshold_equalize_and_blend_give_the_known_levels() {
    let image = grey(4, &[100, 101, 102, 103]);
    assert_eq!(image.threshold(101), Ok(grey(4, &[0, 0, 255, 255])));
    assert_eq!(image.equalize(), Ok(grey(4, &[63, 127, 191, 255])));
    let red = Image::new(1, 1, 3, vec![200, 0, 0]).unwrap();
    assert_eq!(grey(1, &[100]).blend(&red, 0.25).unwrap().bytes(), [125, 75, 75]);
}

#[test]
fn edges_are_found_at_a_step_and_nowhere_else() {
    let step: Vec<_> = (0..400).map(|n| if n % 20 < 10 { 0 } else { 255 }).collect();
    for low in [0.0, 50.0] {
        let edges = grey(20, &step).edges(low, 100.0).unwrap().into_bytes();
        let columns: Vec<_> = (0..400).filter(|&n| edges[n] == 255).map(|n| n % 20).collect();
        assert!(columns.len() >= 18 && columns.iter().all(|x| [9, 10].contains(x)), "{columns:?}");
    }
}

#[test]
fn tiny_images_pass_every_filter() {
    for (width, height) in (1..=4).flat_map(|width| [1, 2, 3, 40].map(|height| (width, height))) {
        for image in [1, 3, 4].map(|channels| pattern(width, height, channels)) {
            let turned = image.resize(height, width).unwrap();
            for it in [image, turned] {
                let results = [it.blur(0.3), it.blur(2.0), it.blur(30.0), it.edges(0.0, 0.0)];
                for result in results.into_iter().chain([it.equalize(), it.blend(&it, 1.0)]) {
                    let result = result.unwrap();
                    assert_eq!((result.width(), result.height()), (it.width(), it.height()));
                }
            }
        }
    }
}

#[test]
fn bad_arguments_are_errors() {
    let image = pattern(4, 4, 3);
    for bad in [-1.0, f32::NAN, f32::INFINITY] {
        assert!(image.blur(bad).is_err() && image.blend(&image, bad).is_err());
        assert!(image.edges(bad, 100.0).is_err());
    }
    assert!(image.blur(0.0).is_err() && image.edges(1.0, f32::NAN).is_err());
    assert_mentions(image.blend(&pattern(4, 5, 3), 0.5).unwrap_err(), &["4×4 and 4×5"]);
    assert_mentions(image.resize(0, 4).unwrap_err(), &["no pixels"]);
    assert_mentions(image.resize(u32::MAX, u32::MAX).unwrap_err(), &["the limit"]);
    assert_mentions(pattern(60_000, 1, 1).resize(1, 60_000).unwrap_err(), &["on the way"]);
}
