//! Images: their methods, and their stage types.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod codec;
mod color;
mod filters;
#[path = "../config/kit.rs"]
mod kit;
mod stages;

use teejoin::media::Image;

/// No two neighbours are alike.
fn pattern(width: u32, height: u32, channels: u8) -> Image {
    let count = (width * height) as usize * usize::from(channels);
    Image::new(width, height, channels, (0..count).map(|n| (n * 37 % 251) as u8).collect()).unwrap()
}

fn grey(width: u32, levels: &[u8]) -> Image {
    Image::new(width, levels.len() as u32 / width, 1, levels.to_vec()).unwrap()
}
