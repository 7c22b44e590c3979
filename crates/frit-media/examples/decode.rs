//! Shows what a model is given, for `oracles/test_media.py` to compare with other decoders.
//!
//! `decode sound FILE|- RATE` writes f32 samples to standard output. `decode image FILE [WIDTH HEIGHT FILTER]` writes a
//! PPM file there.

use std::error::Error;
use std::io::{Write, stdin, stdout};

use frit_media::{Audio, Filter, Image};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let image = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["sound", "-", rate] => return play(Audio::from_reader(stdin())?, rate.parse()?),
        ["sound", file, rate] => return play(Audio::open(file)?, rate.parse()?),
        ["image", file] => Image::open(file)?,
        ["image", file, width, height, filter] => {
            let filters = [Filter::Nearest, Filter::Bilinear, Filter::Bicubic, Filter::Lanczos];
            let filter = filters.into_iter().find(|it| format!("{it:?}") == filter).ok_or("no such filter")?;
            Image::open(file)?.resized(width.parse()?, height.parse()?, filter)?
        }
        _ => return Err("usage: decode sound FILE|- RATE, or decode image FILE [WIDTH HEIGHT FILTER]".into()),
    };
    println!("P6 {} {} 255", image.width(), image.height());
    Ok(stdout().write_all(image.rgb())?)
}

fn play(audio: Audio, rate: u32) -> Result<(), Box<dyn Error>> {
    let (mut samples, mut piece) = (audio.mono(rate)?, Vec::new());
    while samples.read(&mut piece, 65_536)? > 0 {
        stdout().write_all(&Vec::from_iter(piece.drain(..).flat_map(f32::to_le_bytes)))?;
    }
    Ok(())
}
