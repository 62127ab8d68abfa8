//! Small previews of images and arrays. They are made in the producer's task, so they are cheap.

use teejoin::media::Image;

const LONGEST_SIDE: usize = 160;
/// Along each side of a thumbnail's pixel. With one, thin lines would break up.
const MOST_SAMPLES: usize = 3;

/// A PNG file. Its cost does not grow with the image.
pub(crate) fn thumbnail(image: &Image) -> Option<Vec<u8>> {
    let (width, height) = (image.width() as usize, image.height() as usize);
    let (channels, step) =
        (usize::from(image.channels()), width.max(height).div_ceil(LONGEST_SIDE));
    let samples = step.min(MOST_SAMPLES);
    let places = |side: usize| -> Vec<usize> {
        let count = side.div_ceil(step) * samples;
        (0..count).map(|sample| (sample * step / samples).min(side - 1)).collect()
    };
    let (xs, ys, bytes) = (places(width), places(height), image.bytes());
    let mut pixels = Vec::new();
    for ys in ys.chunks(samples) {
        for xs in xs.chunks(samples) {
            pixels.extend((0..channels).map(|channel| {
                let at =
                    |x: usize, y: usize| usize::from(bytes[(y * width + x) * channels + channel]);
                let row = |&y: &usize| xs.iter().map(|&x| at(x, y)).sum::<usize>();
                (ys.iter().map(row).sum::<usize>() / (samples * samples)) as u8
            }));
        }
    }
    let mut file = Vec::new();
    let mut encoder =
        png::Encoder::new(&mut file, (xs.len() / samples) as u32, (ys.len() / samples) as u32);
    encoder.set_compression(png::Compression::Fast);
    encoder.set_color(match channels {
        1 => png::ColorType::Grayscale,
        3 => png::ColorType::Rgb,
        _ => png::ColorType::Rgba,
    });
    let mut writer = encoder.write_header().ok()?;
    writer.write_image_data(&pixels).ok()?;
    writer.finish().ok()?;
    Some(file)
}

/// At most `most` values: the lowest and the highest of each stretch, in their order, so that a plot
/// of them has every peak.
pub(crate) fn outline(values: &[f32], most: usize) -> Vec<f32> {
    if values.len() <= most {
        return values.to_vec();
    }
    let stretches = most / 2;
    let start = |stretch: usize| stretch * values.len() / stretches;
    let extremes = |stretch: usize| {
        let stretch = &values[start(stretch)..start(stretch + 1)];
        let finite = || stretch.iter().enumerate().filter(|(_, value)| value.is_finite());
        let low = finite().min_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(at, _)| at);
        let high = finite().max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(at, _)| at);
        [stretch[low.min(high)], stretch[low.max(high)]]
    };
    (0..stretches).flat_map(extremes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_spans_the_whole_array_and_keeps_a_lone_peak() {
        let mut values: Vec<f32> = (0..10_001).map(|n| n as f32).collect();
        (values[5_000], values[5_001]) = (-7.0, f32::NAN);
        let kept = outline(&values, 256);
        assert_eq!((kept.len(), kept[0], kept[255]), (256, 0.0, 10_000.0));
        assert!(kept.contains(&-7.0));
        assert!(outline(&values, 1).is_empty());
    }

    #[test]
    fn a_thumbnail_is_small_and_keeps_the_proportions() {
        for (size, small) in [((1, 1), (1, 1)), ((1600, 801), (160, 81)), ((2, 999), (1, 143))] {
            let image = Image::new(size.0, size.1, 3, vec![9; (size.0 * size.1 * 3) as usize]);
            let file = std::io::Cursor::new(thumbnail(&image.unwrap()).unwrap());
            assert_eq!(png::Decoder::new(file).read_info().unwrap().info().size(), small);
        }
    }
}
