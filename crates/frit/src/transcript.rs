//! A transcript as subtitles.

use crate::Transcript;

/// Shows as nothing, and keeps what is on its two sides from being read as one piece of markup.
const JOINER: char = '\u{2060}';

impl Transcript {
    /// SubRip subtitles, with a cue for each segment that has text.
    ///
    /// The format has no escapes, so an invisible U+2060 is put into whatever a player would take for markup.
    pub fn to_srt(&self) -> String {
        let cues = self.cues(',').zip(1..);
        cues.map(|((times, text), number)| format!("{number}\n{times}\n{}\n\n", srt_text(&text))).collect()
    }

    /// WebVTT subtitles, with a cue for each segment that has text.
    pub fn to_vtt(&self) -> String {
        let cues = self.cues('.').map(|(times, text)| format!("{times}\n{}\n\n", vtt_text(&text)));
        std::iter::once("WEBVTT\n\n".into()).chain(cues).collect()
    }

    fn cues(&self, point: char) -> impl Iterator<Item = (String, String)> {
        let cues = self.segments.iter().map(move |it| (times(it.start, it.end, point), one_line(&it.text)));
        cues.filter(|(_, text)| !text.is_empty())
    }
}

/// A cue must end after it starts.
fn times(start: f64, end: f64, point: char) -> String {
    let [start, end] = [start, end].map(|seconds| (seconds * 1000.0).round() as u64);
    let clock =
        |ms: u64| format!("{:02}:{:02}:{:02}{point}{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000);
    format!("{} --> {}", clock(start), clock(end.max(start.saturating_add(1))))
}

/// A blank line would end the cue.
fn one_line(text: &str) -> String {
    Vec::from_iter(text.split(|it: char| it == ' ' || it.is_control()).filter(|word| !word.is_empty())).join(" ")
}

fn srt_text(text: &str) -> String {
    let text =
        ['<', '{', '\\'].into_iter().fold(text.to_owned(), |text, mark| text.replace(mark, &format!("{mark}{JOINER}")));
    text.replace("-->", &format!("--{JOINER}>"))
}

fn vtt_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[test]
fn times_are_rounded_before_they_are_split() {
    assert_eq!(times(59.9996, 3661.5, ','), "00:01:00,000 --> 01:01:01,500");
    assert_eq!(times(2.0, 2.0, '.'), "00:00:02.000 --> 00:00:02.001");
}

#[test]
fn text_stays_text() {
    let text = one_line(" <i>R&D</i>\r\n\r\n2\n1 --> {\\an8}\0");
    assert_eq!(vtt_text(&text), "&lt;i&gt;R&amp;D&lt;/i&gt; 2 1 --&gt; {\\an8}");
    assert_eq!(srt_text(&text).replace(JOINER, "|"), "<|i>R&D<|/i> 2 1 --|> {|\\|an8}");
}
