use std::io::Cursor;

use frit_base::ErrorKind;
use frit_media::{Filter, Image};
use image::ImageFormat::{Bmp, Gif, Jpeg, Png, WebP};
use image::{DynamicImage, ImageBuffer, ImageFormat, Luma, LumaA, Rgb, RgbImage, Rgba};

use crate::refused;

fn encode(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// Red on the left, and blue on the right.
fn flag() -> RgbImage {
    RgbImage::from_fn(32, 16, |x, _| Rgb(if x < 16 { [255, 0, 0] } else { [0, 0, 255] }))
}

fn grey(width: usize, levels: &[u8]) -> Image {
    Image::from_rgb(width, levels.len() / width, levels.iter().flat_map(|&level| [level; 3]).collect()).unwrap()
}

#[test]
fn lossless_formats_give_their_pixels() {
    for format in [Png, WebP, Gif, Bmp] {
        assert_eq!(
            Image::from_bytes(&encode(flag(), format)).unwrap(),
            Image::from_rgb(32, 16, flag().into_raw()).unwrap()
        );
    }
}

#[test]
fn grey_deep_and_transparent_pixels_become_rgb() {
    let shown = |pixel: DynamicImage| Image::from_bytes(&encode(pixel, Png)).unwrap().rgb().to_vec();
    assert_eq!(shown(ImageBuffer::from_pixel(1, 1, Luma([9u8])).into()), [9; 3]);
    assert_eq!(shown(ImageBuffer::from_pixel(1, 1, Luma([0x8080u16])).into()), [128; 3]);
    assert_eq!(shown(ImageBuffer::from_pixel(1, 1, LumaA([0u8, 0])).into()), [255; 3]);
    assert_eq!(shown(ImageBuffer::from_pixel(1, 1, Rgba([255u8, 0, 55, 51])).into()), [255, 204, 215]);
}

#[test]
fn a_jpeg_is_turned_upright() {
    let exif = b"\xFF\xE1\0\x22Exif\0\0MM\0\x2A\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let file = encode(flag(), Jpeg);
    let image = Image::from_bytes(&[&file[..2], exif, &file[2..]].concat()).unwrap();
    assert_eq!((image.width(), image.height()), (16, 32));
    // Orientation 6 puts the left on top.
    let (first, last) = (image.rgb().first_chunk::<3>().unwrap(), image.rgb().last_chunk::<3>().unwrap());
    assert_eq!([first, last].map(|pixel| pixel.map(|level| level > 127)), [[true, false, false], [false, false, true]]);
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let mut file = encode(flag(), Bmp);
    file[18..26].copy_from_slice(&[8193u32, 8192].map(u32::to_le_bytes).concat());
    refused(Image::from_bytes(&file), ErrorKind::Limit, "8193 by 8192");
    refused(grey(1, &[0]).resized(usize::MAX, 2, Filter::Bicubic), ErrorKind::Limit, "limit");
}

#[test]
fn bad_images_are_refused() {
    for format in [Png, Jpeg, WebP, Gif, Bmp] {
        let file = encode(flag(), format);
        assert!(Image::from_bytes(&file[..file.len() - 20]).is_err(), "{format:?}");
    }
    refused(Image::from_bytes(b"II*\0 and so on"), ErrorKind::Unsupported, "TIFF");
    refused(Image::from_bytes(b""), ErrorKind::Format, "not an image");
    refused(Image::from_rgb(2, 2, vec![0; 11]), ErrorKind::Input, "12 bytes, not 11");
    refused(Image::from_rgb(0, 2, Vec::new()), ErrorKind::Input, "no pixels");
}

#[test]
fn a_crop_takes_its_part() {
    let image = grey(3, &[1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(image.cropped(1, 1, 2, 2).unwrap(), grey(2, &[5, 6, 8, 9]));
    refused(image.cropped(2, 0, 2, 1), ErrorKind::Input, "not within");
}

#[test]
fn resizing_gives_pillows_levels() {
    let image = grey(5, &[0, 255, 0, 90, 255, 255, 0, 30, 255, 0, 10, 200, 255, 0, 120]);
    let pillows = [
        (Filter::Nearest, [0, 255, 255, 0, 90, 90, 255, 10, 200, 200, 255, 0, 0, 120]),
        (Filter::Bilinear, [96, 132, 117, 11, 112, 155, 159, 102, 115, 138, 171, 117, 87, 75]),
        (Filter::Bicubic, [96, 142, 120, 1, 115, 170, 161, 105, 110, 137, 177, 119, 78, 66]),
        (Filter::Lanczos, [98, 151, 108, 0, 113, 184, 153, 115, 103, 134, 179, 131, 71, 59]),
    ];
    for (filter, wanted) in pillows {
        let found = image.resized(7, 2, filter).unwrap();
        let close = found.rgb().iter().step_by(3).zip(wanted).all(|(found, wanted)| found.abs_diff(wanted) <= 1);
        assert!(close, "{filter:?}: {:?}", found.rgb());
    }
}
