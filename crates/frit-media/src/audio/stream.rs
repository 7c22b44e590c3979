//! A file's packets, decoded and mixed to one channel, without the encoder's padding and with nothing missing.

use std::io::ErrorKind::UnexpectedEof;

use frit_base::{Error, Result, bail, ensure, error};
use symphonia::core::codecs::audio::{AudioCodecId, AudioDecoder, AudioDecoderOptions, well_known as codecs};
use symphonia::core::errors::Error as Failure;
use symphonia::core::formats::well_known::{
    FORMAT_ID_FLAC, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_OGG, FORMAT_ID_WAVE,
};
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::io::MediaSourceStream;
use symphonia::core::packet::Packet;
use symphonia::core::units::TimeBase;

use super::check_rate;
use super::container::Container;
use super::mp4::Edit;

const FORMATS: &str = "frit reads WAV, FLAC, MP3, Ogg Vorbis and M4A";

pub(super) struct Stream {
    /// 0 until the first packet is decoded, since a container may misstate it.
    pub rate: u32,
    pub seconds: Option<f64>,
    reader: Box<dyn FormatReader>,
    track: Track,
    decoder: Box<dyn AudioDecoder>,
    /// The frames that the file says it has, where that is exact.
    stated: Option<u64>,
    /// The frames that are not the encoder's padding.
    heard: std::ops::Range<u64>,
    /// The frames of padding at the end, wherever that turns out to be.
    tail: usize,
    decoded: u64,
    given: u64,
    /// When the next packet should start.
    due: Option<i64>,
    flattened: usize,
    /// Samples that are not yet mixed, because their frame goes on in the next packet.
    interleaved: Vec<f32>,
    pending: Vec<f32>,
}

impl Stream {
    pub fn new(Container { bytes, edits, flattened }: Container) -> Result<Self> {
        let bytes = MediaSourceStream::new(bytes, Default::default());
        let reader =
            symphonia::default::get_probe().probe(&Default::default(), bytes, Default::default(), Default::default());
        let reader = reader.map_err(|cause| match cause {
            Failure::Unsupported(what) if what.contains("probe") => {
                error!(Format, "not audio in a known format; {FORMATS}")
            }
            cause => failure(cause),
        })?;
        let (track, decoder) = open_track(&*reader)?;
        let mut stream = Self {
            rate: 0,
            seconds: track.duration.and_then(|ticks| seconds(ticks.get() / flattened as u64, track.time_base)),
            reader,
            track,
            decoder,
            stated: None,
            heard: 0..u64::MAX,
            tail: 0,
            decoded: 0,
            given: 0,
            due: None,
            flattened,
            interleaved: Vec::new(),
            pending: Vec::new(),
        };
        if !stream.decode_packet()? {
            stream.rate = stream.decoder.codec_params().sample_rate.unwrap_or_default();
            check_rate(stream.rate)?;
        }
        stream.measure(edits.iter().find(|edit| edit.track == stream.track.id));
        Ok(stream)
    }

    /// Finds what the file says of its length and its padding.
    fn measure(&mut self, edit: Option<&Edit>) {
        match self.reader.format_info().format {
            FORMAT_ID_WAVE | FORMAT_ID_FLAC => self.stated = self.track.num_frames.map(|it| it / self.flattened as u64),
            // Without an encoder's header the length is a guess.
            FORMAT_ID_MP3 => {
                if let (Some(delay), Some(padding)) = (self.track.delay, self.track.padding) {
                    (self.heard.start, self.tail) = (delay.into(), padding as usize);
                    self.stated = self.track.num_frames.map(|frames| frames + u64::from(delay) + u64::from(padding));
                }
            }
            _ => {}
        }
        let Some(edit) = edit else { return };
        let start = seconds(edit.start, self.track.time_base).unwrap_or_default();
        self.heard.start = (start * f64::from(self.rate)).round() as u64;
        // An edit of no length belongs to a file in fragments, and lasts as long as they do.
        let length = seconds(edit.length, self.reader.media_info().time_base).filter(|&length| length > 0.0);
        if let Some(length) = length {
            let end = self.seconds.filter(|&all| all > start).map_or(start + length, |all| all.min(start + length));
            self.heard.end = (end * f64::from(self.rate)).round() as u64;
            self.seconds = Some(end - start);
        }
    }

    /// Appends a packet's samples, and says whether the sound goes on.
    pub fn decode(&mut self, out: &mut Vec<f32>) -> Result<bool> {
        let more = self.decode_packet()?;
        if let Some(stated) = self.stated.filter(|&stated| !more && self.decoded < stated) {
            let (found, stated) = (self.time(), stated as f64 / f64::from(self.rate));
            bail!(Format, "the audio is cut short or damaged: it has {found:.2} of its {stated:.2} seconds");
        }
        let count = self.pending.len().saturating_sub(self.tail);
        let numbered = self.pending.drain(..count).zip(self.given..);
        out.extend(numbered.filter_map(|(sample, frame)| self.heard.contains(&frame).then_some(sample)));
        self.given += count as u64;
        Ok(more)
    }

    /// Adds the next packet to the pending samples, if there is one.
    fn decode_packet(&mut self) -> Result<bool> {
        let Some(packet) = self.next_packet()? else { return Ok(false) };
        let time = self.time();
        // These demuxers pass over what fails its checksum.
        if matches!(self.reader.format_info().format, FORMAT_ID_FLAC | FORMAT_ID_OGG) {
            let start = packet.pts.get();
            ensure!(self.due.is_none_or(|due| start <= due), Format, "the audio is damaged at {time:.2} seconds");
            self.due = Some(start.saturating_add_unsigned(packet.block_dur().get()));
        }
        let sound = self.decoder.decode(&packet).map_err(|cause| match cause {
            Failure::Unsupported(_) => failure(cause),
            cause => error!(Format, "the audio is damaged at {time:.2} seconds: {cause}"),
        })?;
        let (rate, channels) = (sound.spec().rate(), sound.num_planes().max(1) * self.flattened);
        check_rate(rate)?;
        let same_rate = self.rate == 0 || self.rate == rate;
        ensure!(same_rate, Unsupported, "the rate changes from {} to {rate} Hz at {time:.2} seconds", self.rate);
        self.rate = rate;
        let (carried, old) = (self.interleaved.len(), self.pending.len());
        self.interleaved.resize(carried + sound.samples_interleaved(), 0.0);
        sound.copy_to_slice_interleaved(&mut self.interleaved[carried..]);
        let frames = self.interleaved.chunks_exact(channels);
        self.decoded += frames.len() as u64;
        self.pending.extend(frames.map(|frame| frame.iter().sum::<f32>() / channels as f32));
        self.interleaved.drain(..(self.pending.len() - old) * channels);
        let finite = self.pending[old..].iter().all(|sample| sample.is_finite());
        ensure!(finite, Format, "a sample near {time:.2} seconds is not a finite number");
        Ok(true)
    }

    fn next_packet(&mut self) -> Result<Option<Packet>> {
        // What was written to a pipe ends only with its bytes. A WAV that states a length is checked later.
        let may_just_end = match self.reader.format_info().format {
            FORMAT_ID_MKV => self.reader.media_info().duration.is_none(),
            format => format == FORMAT_ID_WAVE,
        };
        loop {
            match self.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track.id => {}
                Err(Failure::IoError(cause)) if may_just_end && cause.kind() == UnexpectedEof => return Ok(None),
                Ok(packet) => return Ok(packet),
                // Ogg files may be joined end to end.
                Err(Failure::ResetRequired) => {
                    (self.track, self.decoder) = open_track(&*self.reader)?;
                    self.due = None;
                }
                Err(cause) => return Err(failure(cause)),
            }
        }
    }

    fn time(&self) -> f64 {
        self.decoded as f64 / f64::from(self.rate.max(1))
    }
}

fn open_track(reader: &dyn FormatReader) -> Result<(Track, Box<dyn AudioDecoder>)> {
    let track = reader.default_track(TrackType::Audio).or_else(|| reader.first_track(TrackType::Audio));
    let track = track.and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)));
    let (track, parameters) =
        track.ok_or_else(|| error!(Format, "the file has no sound in a known format; {FORMATS}"))?;
    let registry = symphonia::default::get_codecs();
    ensure!(
        registry.get_audio_decoder(parameters.codec).is_some(),
        Unsupported,
        "the audio's codec is {}; {FORMATS}. Convert it with `ffmpeg -i FILE out.flac`",
        codec_name(parameters.codec)
    );
    // An MP3's decoder would cut it to its stated length, which is too short for joined files and may be a guess.
    let options = AudioDecoderOptions::default().gapless(reader.format_info().format != FORMAT_ID_MP3);
    Ok((track.clone(), registry.make_audio_decoder(parameters, &options).map_err(failure)?))
}

fn codec_name(codec: AudioCodecId) -> &'static str {
    match codec {
        codecs::CODEC_ID_OPUS => "Opus",
        codecs::CODEC_ID_SPEEX => "Speex",
        codecs::CODEC_ID_AC3 | codecs::CODEC_ID_EAC3 => "AC-3",
        codecs::CODEC_ID_DCA => "DTS",
        codecs::CODEC_ID_MP2 => "MP2",
        _ => "unknown",
    }
}

fn seconds(ticks: u64, tick: Option<TimeBase>) -> Option<f64> {
    tick.map(|tick| ticks as f64 * f64::from(tick.numer.get()) / f64::from(tick.denom.get()))
}

fn failure(cause: Failure) -> Error {
    match cause {
        Failure::IoError(cause) if cause.kind() == UnexpectedEof => error!(Format, "the audio is cut short"),
        Failure::IoError(cause) => cause.into(),
        Failure::Unsupported(what) => error!(Unsupported, "the audio cannot be decoded ({what}); {FORMATS}"),
        Failure::LimitError(what) => error!(Limit, "the audio is past a limit of its decoder ({what})"),
        cause => error!(Format, "the audio is damaged: {cause}"),
    }
}
