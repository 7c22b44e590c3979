//! What a message says, as the list of parts that OpenAI's API and chat templates have.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use frit_base::{Context, Result, bail, ensure, error};
use frit_media::Image;
use serde_json::{Value, json};

use crate::Message;

/// The most images in the JSON of one conversation, and the most pixels in them together.
const MAX_IMAGES: usize = 32;
const MAX_PIXELS: usize = Image::MAX_PIXELS;

/// Reads the parts of a conversation's messages. A few bytes can hold a huge image, so it counts what they decode to.
#[derive(Default)]
pub(crate) struct PartReader {
    images: usize,
    pixels: usize,
}

impl PartReader {
    /// Adds `parts` to `message`, with a line break between two texts.
    pub fn read(&mut self, parts: &[Value], mut message: Message) -> Result<Message> {
        let mut border = "";
        for part in parts {
            (message, border) = match part["type"].as_str() {
                Some("text") => {
                    let text = part["text"].as_str();
                    let text = text.ok_or_else(|| error!(Format, "a part of text has no string as its \"text\""))?;
                    (message.text(border).text(text), "\n")
                }
                Some("image_url") => (message.image(self.image(&part["image_url"])?), ""),
                _ => bail!(Unsupported, "a part has the type {}, but only text and image_url are read", part["type"]),
            };
        }
        Ok(message)
    }

    fn image(&mut self, link: &Value) -> Result<Image> {
        self.images += 1;
        ensure!(self.images <= MAX_IMAGES, Limit, "a conversation may have at most {MAX_IMAGES} images");
        let url = link.get("url").unwrap_or(link).as_str().ok_or_else(|| error!(Format, "it has no \"url\""));
        let image = url.and_then(inline_data).and_then(|data| Image::from_bytes(&data));
        let image = image.at(|| format!("image {}", self.images))?;
        self.pixels += image.width() * image.height();
        ensure!(self.pixels <= MAX_PIXELS, Limit, "a conversation's images may have {MAX_PIXELS} pixels together");
        Ok(image)
    }
}

/// The bytes in a `data:` URL. They tell their own format, so the media type plays no part.
fn inline_data(url: &str) -> Result<Vec<u8>> {
    let (head, data) = url.trim_start().split_once(',').unwrap_or_default();
    let head = head.to_ascii_lowercase();
    ensure!(
        head.starts_with("data:") && head.ends_with(";base64"),
        Unsupported,
        "its URL must hold the file, as data:image/png;base64,... does; nothing is fetched"
    );
    let digits = Vec::from_iter(data.bytes().filter(|&byte| !byte.is_ascii_whitespace() && byte != b'='));
    STANDARD_NO_PAD.decode(digits).map_err(|cause| error!(Format, "its data is not base64: {cause}"))
}

/// The texts and images of `message` in order, as a template reads them.
pub(crate) fn parts(message: &Message) -> Value {
    let (content, mut parts, mut done) = (&message.content, Vec::new(), 0);
    let text = |text: &str| json!({"type": "text", "text": text});
    for &(place, _) in &message.images {
        let place = content.floor_char_boundary(place).max(done);
        parts.extend((place > done).then(|| text(&content[done..place])));
        parts.push(json!({"type": "image"}));
        done = place;
    }
    parts.extend((done < content.len() || parts.is_empty()).then(|| text(&content[done..])));
    parts.into()
}
