//! Between images and the bytes of their files.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use ::image::codecs::{bmp::BmpEncoder, jpeg::JpegEncoder, png::PngEncoder, webp::WebPEncoder};
use ::image::{
    DynamicImage, ImageDecoder, ImageEncoder, ImageError, ImageFormat, ImageReader, Limits,
    guess_format,
};

use super::color::ColorSpace;
use super::{BYTES_PER_PIXEL, check_memory, jpeg};
use crate::extend::fs::{self, File};
use crate::extend::random;
use crate::media::picture::color_space;
use crate::media::{Error, Image};
use crate::stages::files::place::sync_directory;

const JPEG_QUALITY: u8 = 90;
/// What a decoder may use beside the pixels, so that a low limit leaves room for its tables.
const DECODER_BYTES: u64 = 1 << 20;

impl Image {
    /// Decodes a PNG, JPEG, GIF, WebP or BMP file, and turns it upright if its EXIF data say how.
    /// Of an animation it gives the first frame. It keeps 16 bits, and a profile that suits the pixels.
    ///
    /// # Errors
    ///
    /// If the file is of another format, damaged or cut short. Also if the file or its pixels take
    /// more than `max_bytes` or [`MAX_BYTES`](Self::MAX_BYTES), which is found from the header.
    pub fn decode(file: &[u8], max_bytes: usize) -> Result<Self, Error> {
        let max_bytes = max_bytes.min(Self::MAX_BYTES);
        check_length(file.len() as u64, max_bytes)?;
        let format = guess_format(file).ok().filter(|&format| is_supported(format));
        let format =
            format.ok_or_else(|| Error::new("it is not a PNG, JPEG, GIF, WebP or BMP image"))?;
        if format == ImageFormat::Jpeg && !jpeg::is_whole(file) {
            return Err(Error::new("the image is damaged or cut short: its end is missing"));
        }
        // One file that trips a decoder must not end a run over thousands.
        std::panic::catch_unwind(|| decode_as(format, file, max_bytes))
            .unwrap_or_else(|_| Err(Error::new("the image is damaged: its decoder failed")))
    }

    /// Reads a file and [decodes](Self::decode) it. It blocks.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or decoded. The error names it.
    pub fn read(path: impl AsRef<Path>, max_bytes: usize) -> Result<Self, Error> {
        let path = path.as_ref();
        read_file(path, max_bytes.min(Self::MAX_BYTES))
            .and_then(|file| Self::decode(&file, max_bytes))
            .map_err(|why| Error::new(format_args!("cannot read {}: {why}", path.display())))
    }

    /// Gives the bytes of a file with this extension: `png`, `jpg`, `jpeg`, `webp` or `bmp`. JPEG
    /// has a quality of 90 and drops alpha. Only PNG holds 16 bits, and the others round them to 8.
    /// Where the format cannot hold the profile, the colours are converted to sRGB.
    ///
    /// # Errors
    ///
    /// For another extension, if the image is too large for the format, or if its profile can be
    /// neither held nor converted.
    pub fn encode(&self, extension: &str) -> Result<Vec<u8>, Error> {
        let format = ImageFormat::from_extension(extension)
            .filter(|&format| is_supported(format) && format != ImageFormat::Gif)
            .ok_or_else(|| {
                Error::new(format_args!("`{extension}` is not `png`, `jpg`, `webp` or `bmp`"))
            })?;
        // WebP and BMP store grey as colours, which a grey profile does not describe.
        let is_grey = self.is_grey() && matches!(format, ImageFormat::Png | ImageFormat::Jpeg);
        let is_held =
            |profile| format != ImageFormat::Bmp && (is_grey || color_space(profile) != b"GRAY");
        let profile = self.profile().filter(|&profile| is_held(profile));
        let image = if profile == self.profile() {
            self.to_dynamic()?
        } else {
            let space = ColorSpace::of(self.profile()).ok_or_else(|| {
                Error::new(format_args!(
                    "this `{extension}` file cannot hold the image's colour profile, which cannot be \
                     converted either; choose another format"
                ))
            })?;
            space.convert(self, &ColorSpace::srgb()).to_dynamic()?
        };
        let image = match image {
            DynamicImage::ImageRgba8(_) if is_grey => image.into_luma_alpha8().into(),
            DynamicImage::ImageRgba16(_) if is_grey => image.into_luma_alpha16().into(),
            other => other,
        };
        let mut file = Vec::new();
        match format {
            ImageFormat::Png => encode_with(PngEncoder::new(&mut file), &image, profile),
            ImageFormat::WebP => encode_with(WebPEncoder::new_lossless(&mut file), &image, profile),
            ImageFormat::Bmp => encode_with(BmpEncoder::new(&mut file), &image, profile),
            _ => {
                encode_with(JpegEncoder::new_with_quality(&mut file, JPEG_QUALITY), &image, profile)
            }
        }?;
        Ok(file)
    }

    /// Writes a file in the [format](Self::encode) of its extension, whole or not at all. It takes
    /// the place of any file or link of that name. It blocks.
    ///
    /// # Errors
    ///
    /// If the image cannot be encoded or written. The error names the file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        self.encode(&path.extension().unwrap_or_default().to_string_lossy())
            .and_then(|file| replace(path, &file).map_err(Error::new))
            .map_err(|why| Error::new(format_args!("cannot write {}: {why}", path.display())))
    }
}

/// The encoder drops the bits and the alpha that its format lacks.
fn encode_with(
    mut encoder: impl ImageEncoder,
    image: &DynamicImage,
    profile: Option<&[u8]>,
) -> Result<(), Error> {
    if let Some(profile) = profile {
        encoder.set_icc_profile(profile.to_vec()).map_err(Error::new)?;
    }
    image.write_with_encoder(encoder).map_err(Error::new)
}

/// Another crate may have turned more decoders on, whose use of memory is not known.
fn is_supported(format: ImageFormat) -> bool {
    use ImageFormat::{Bmp, Gif, Jpeg, Png, WebP};
    matches!(format, Png | Jpeg | Gif | WebP | Bmp)
}

fn check_length(bytes: u64, max_bytes: usize) -> Result<(), Error> {
    if bytes > max_bytes as u64 {
        return Err(Error::new(format_args!(
            "the file has {bytes} bytes, and the limit is {max_bytes}"
        )));
    }
    Ok(())
}

fn decode_as(format: ImageFormat, file: &[u8], max_bytes: usize) -> Result<Image, Error> {
    let explain = |error| match error {
        ImageError::Limits(_) => {
            Error::new(format_args!("the image needs more than the limit of {max_bytes} bytes"))
        }
        ImageError::Unsupported(why) => Error::new(why),
        other => Error::new(format_args!("the image is damaged or cut short: {other}")),
    };
    let mut limits = Limits::default();
    limits.max_alloc = Some(max_bytes as u64 + DECODER_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(explain)?;
    let (width, height) = decoder.dimensions();
    let color = decoder.color_type();
    check_memory(width, height, color.bytes_per_pixel().max(BYTES_PER_PIXEL), max_bytes)?;
    let orientation = decoder.orientation().map_err(explain)?;
    let profile = match format {
        ImageFormat::Bmp => bmp_profile(file).map(<[u8]>::to_vec),
        _ => decoder.icc_profile().map_err(explain)?,
    };
    let mut image = DynamicImage::from_decoder(decoder).map_err(explain)?;
    image.apply_orientation(orientation);
    let channels = if color.has_alpha() { 4 } else { color.channel_count() };
    let is_deep = color.bytes_per_pixel() > color.channel_count();
    let image = Image::from_dynamic(image, channels, is_deep)?.with_color(!color.has_color(), None);
    Ok(match profile.filter(|profile| !profile.is_empty()) {
        Some(profile) if color_space(&profile) == b"CMYK" => {
            tracing::warn!("a CMYK image is read without its profile, so its colours are rough");
            image
        }
        // Viewers too ignore a profile that is for other pixels.
        Some(profile) if image.suits(&profile) => {
            image.with_color(!color.has_color(), Some(&profile))
        }
        _ => image,
    })
}

/// The profile that a header of version 5 points to, which the decoder passes over.
fn bmp_profile(file: &[u8]) -> Option<&[u8]> {
    let header = file.get(14..)?;
    let number = |at: usize| Some(u32::from_le_bytes(*header.get(at..)?.first_chunk()?) as usize);
    let is_embedded = number(0)? >= 124 && header.get(56..60)? == b"DEBM";
    header.get(number(112)?..)?.get(..number(116)?).filter(|_| is_embedded)
}

fn read_file(path: &Path, max_bytes: usize) -> Result<Vec<u8>, Error> {
    let metadata = fs::metadata(path).map_err(Error::new)?;
    // Opening a named pipe could wait for ever.
    if !metadata.is_file() {
        return Err(Error::new("it is not a regular file"));
    }
    check_length(metadata.len(), max_bytes)?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    // It may have grown since.
    let file = File::open(path).map_err(Error::new)?;
    file.take(max_bytes as u64 + 1).read_to_end(&mut bytes).map_err(Error::new)?;
    Ok(bytes)
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().filter(|parent| *parent != Path::new(""));
    let directory = directory.unwrap_or(Path::new("."));
    let new = directory.join(format!(".tmp{:016x}", random()));
    let mut file = File::create_new(&new)?;
    let put_in_place = || {
        if let Some(old) = fs::symlink_metadata(path).ok().filter(|old| old.is_file()) {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(bytes).and_then(|()| file.sync_data())?;
        drop(file);
        fs::rename(&new, path)
    };
    put_in_place().inspect_err(|_| drop(fs::remove_file(&new)))?;
    sync_directory(directory)
}
