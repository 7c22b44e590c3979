use std::f64::consts::TAU;
use std::io::{Cursor, Read};

use frit_base::{ErrorKind, Result};
use frit_media::{Audio, WavWriter, pcm, wav};

use crate::refused;

const INTEGERS: u16 = 1;
const FLOATS: u16 = 3;

fn tone(hertz: f64, rate: u32, count: usize) -> Vec<f32> {
    (0..count).map(|at| (0.5 * (TAU * hertz * at as f64 / f64::from(rate)).sin()) as f32).collect()
}

fn all(audio: Result<Audio>, rate: u32) -> Result<Vec<f32>> {
    let (mut samples, mut out) = (audio?.mono(rate)?, Vec::new());
    while samples.read(&mut out, 777)? > 0 {}
    Ok(out)
}

#[track_caller]
fn assert_close(found: &[f32], wanted: &[f32], tolerance: f32) {
    assert_eq!(found.len(), wanted.len());
    let worst = found.iter().zip(wanted).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(worst <= tolerance, "off by {worst}");
}

/// A WAV file. An extensible one has its encoding at the start of a GUID.
fn wave(encoding: u16, bits: u16, channels: u16, rate: u32, extensible: bool, data: &[u8]) -> Vec<u8> {
    let chunk = |name: &[u8], contents: &[u8]| [name, &(contents.len() as u32).to_le_bytes(), contents].concat();
    let frame = channels * bits / 8;
    let mut format = [if extensible { 0xFFFE } else { encoding }, channels].map(u16::to_le_bytes).concat();
    format.extend([rate, rate.wrapping_mul(frame.into())].map(u32::to_le_bytes).concat());
    format.extend([frame, bits].map(u16::to_le_bytes).concat());
    if extensible {
        format.extend([22, bits, 0, 0, encoding].map(u16::to_le_bytes).concat());
        format.extend(b"\0\0\0\0\x10\0\x80\0\0\xAA\0\x38\x9B\x71");
    }
    chunk(b"RIFF", &[&b"WAVE"[..], &chunk(b"fmt ", &format), &chunk(b"data", data)].concat())
}

#[test]
fn every_kind_of_wav_gives_the_mean_of_its_channels() {
    let sound = tone(440.0, 16000, 3000);
    for (encoding, bits) in [(INTEGERS, 8), (INTEGERS, 16), (INTEGERS, 24), (INTEGERS, 32), (FLOATS, 32), (FLOATS, 64)]
    {
        let encode = |sample: f32| match (encoding, bits) {
            (FLOATS, 32) => sample.to_le_bytes().to_vec(),
            (FLOATS, _) => f64::from(sample).to_le_bytes().to_vec(),
            (_, 8) => vec![(sample * 128.0 + 128.0) as u8],
            _ => ((sample * 2f32.powi(31)) as i32).to_le_bytes()[4 - usize::from(bits / 8)..].to_vec(),
        };
        for (channels, extensible) in [(1, false), (2, false), (2, true), (6, true), (41, true)] {
            // Only the last channel has the tone.
            let frame = |&sample| (1..=channels).flat_map(move |at| encode(if at == channels { sample } else { 0.0 }));
            let file = wave(encoding, bits, channels, 16000, extensible, &Vec::from_iter(sound.iter().flat_map(frame)));
            let mean = Vec::from_iter(sound.iter().map(|sample| sample / f32::from(channels)));
            assert_close(
                &all(Audio::from_bytes(file), 16000).unwrap(),
                &mean,
                0.5f32.powi(i32::from(bits.min(24)) - 1),
            );
        }
    }
}

#[test]
fn a_wav_from_a_pipe_is_read_to_its_end() {
    let sound = tone(440.0, 16000, 5001);
    for (whole, data) in [(u32::MAX, u32::MAX), (0x7FFF_F024, 0x7FFF_F000), (0x8000_0024, 0x8000_0000), (36, 0), (0, 0)]
    {
        let mut file = wav(&sound, 16000).unwrap();
        file[4..8].copy_from_slice(&whole.to_le_bytes());
        file[40..44].copy_from_slice(&data.to_le_bytes());
        assert_eq!(Audio::from_bytes(file.clone()).unwrap().mono(16000).unwrap().seconds(), None);
        assert_close(&all(Audio::from_bytes(file.clone()), 16000).unwrap(), &sound, 2e-5);
        assert_close(&all(Audio::from_reader(Cursor::new(file)), 16000).unwrap(), &sound, 2e-5);
    }
}

#[test]
fn a_pipe_may_give_a_few_bytes_at_a_time() {
    struct Trickle(Cursor<Vec<u8>>);
    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.by_ref().take(7).read(buffer)
        }
    }
    let sound = tone(440.0, 16000, 50_000);
    let pipe = Trickle(Cursor::new(wav(&sound, 16000).unwrap()));
    assert_close(&all(Audio::from_reader(pipe), 16000).unwrap(), &sound, 2e-5);
}

#[test]
fn an_endless_pipe_is_read_only_as_far_as_is_asked() {
    let mut header = Vec::new();
    WavWriter::new(&mut header, 44100).unwrap();
    let audio = Audio::from_reader(Cursor::new(header).chain(std::io::repeat(0))).unwrap();
    assert_eq!(audio.mono(16000).unwrap().read(&mut Vec::new(), 5000).unwrap(), 5000);
}

#[test]
fn resampling_keeps_the_time_and_the_length() {
    for (from, to) in [(44100, 16000), (48000, 16000), (8000, 16000), (22050, 24000), (11127, 16000)] {
        for count in [0, 1, 100, from as usize / 2] {
            let found = all(Audio::from_samples(tone(1000.0, from, count), from), to).unwrap();
            assert_eq!(found.len(), (count * to as usize).div_ceil(from as usize));
            // The tone's sudden ends ring.
            if let Some(middle) = found.get(1000..found.len().saturating_sub(1000)) {
                assert_close(middle, &tone(1000.0, to, found.len())[1000..][..middle.len()], 1e-4);
                assert_close(&found, &tone(1000.0, to, found.len()), 0.15);
            }
        }
    }
}

#[test]
fn what_is_too_high_for_the_new_rate_is_removed() {
    let found = all(Audio::from_samples(tone(8200.0, 44100, 22050), 44100), 16000).unwrap();
    assert_close(&found[1000..7000], &[0.0; 6000], 1e-4);
}

#[test]
fn a_written_wav_states_its_length_and_clips() {
    let file = wav(&[0.0, 0.5, -1.0, 2.0], 8000).unwrap();
    assert_eq!(
        file,
        wave(INTEGERS, 16, 1, 8000, false, &[0, 16384, i16::MIN, i16::MAX].map(i16::to_le_bytes).concat())
    );
    assert_eq!(Audio::from_bytes(file).unwrap().mono(16000).unwrap().seconds(), Some(0.0005));
    assert_eq!(all(Audio::from_bytes(wav(&[], 8000).unwrap()), 16000).unwrap(), []);
    refused(pcm(&[f32::NAN]), ErrorKind::Numeric, "not a finite number");
}

#[test]
fn bad_sound_is_refused() {
    let read = |file: &[u8]| all(Audio::from_bytes(file.into()), 16000);
    let file = wav(&tone(440.0, 16000, 16000), 16000).unwrap();
    refused(read(&file[..16044]), ErrorKind::Format, "it has 0.50 of its 1.00 seconds");
    refused(read(&file[..44]), ErrorKind::Format, "cut short");
    refused(read(&file[..30]), ErrorKind::Format, "cut short");
    refused(read(b""), ErrorKind::Format, "empty");
    refused(read(b"these are only some words, and no sound"), ErrorKind::Format, "not audio");
    refused(read(&wave(FLOATS, 32, 1, 16000, false, &f32::NAN.to_le_bytes())), ErrorKind::Format, "not a finite");
    refused(Audio::from_samples(vec![0.0, f32::INFINITY], 16000), ErrorKind::Input, "sample 1");
    for rate in [1, 999, 768_001, u32::MAX] {
        refused(read(&wave(INTEGERS, 16, 1, rate, false, &[0; 8])), ErrorKind::Input, &format!("{rate} Hz"));
    }
    refused(Audio::open("no such.wav"), ErrorKind::NotFound, "no such.wav");
}

#[test]
fn a_changed_header_is_refused_or_gives_finite_samples() {
    for extensible in [false, true] {
        let file = wave(INTEGERS, 16, 2, 8000, extensible, &[7; 64]);
        for (at, bytes) in (0..file.len() - 64).flat_map(|at| [[0, 0], [1, 0], [0xFF, 0xFF]].map(|bytes| (at, bytes))) {
            let mut changed = file.clone();
            changed[at..][..2].copy_from_slice(&bytes);
            let samples = all(Audio::from_bytes(changed), 8000).unwrap_or_default();
            assert!(samples.iter().all(|sample| sample.is_finite()));
        }
    }
}
