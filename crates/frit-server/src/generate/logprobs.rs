//! Logprobs in OpenAI's shapes.

use frit::{Logprobs, Result, Tokenizer};
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};
use serde_json::{Map, Value, json};

/// What OpenAI gives in place of minus infinity, which JSON lacks.
const IMPOSSIBLE: f32 = -9999.0;

/// A choice's logprobs. As values, a token's rivals take 20 KB, so they are named only as they are written.
pub struct Report {
    tokenizer: Tokenizer,
    is_chat: bool,
    places: Vec<Place>,
}

struct Place {
    token: Token,
    offset: usize,
    rivals: Vec<(u32, f32)>,
}

impl Report {
    /// Moves `offset` past the tokens' characters.
    pub fn new(tokenizer: &Tokenizer, is_chat: bool, logprobs: Vec<Logprobs>, offset: &mut usize) -> Result<Self> {
        let mut places = Vec::new();
        for Logprobs { id, logprob, top, .. } in logprobs {
            let token = Token::new(tokenizer, id, logprob)?;
            // A control token, such as the one that ends the text, is no part of it.
            if !token.bytes.is_empty() {
                let offset = std::mem::replace(offset, *offset + token.characters());
                places.push(Place { token, offset, rivals: top });
            }
        }
        Ok(Self { tokenizer: tokenizer.clone(), is_chat, places })
    }

    fn rivals(&self, place: &Place) -> Result<Vec<Token>> {
        place.rivals.iter().map(|&(id, logprob)| Token::new(&self.tokenizer, id, logprob)).collect()
    }

    fn entry(&self, place: &Place) -> Result<Value> {
        let mut entry = place.token.to_json();
        entry["top_logprobs"] = self.rivals(place)?.iter().map(Token::to_json).collect();
        Ok(entry)
    }

    fn top(&self, place: &Place) -> Result<Value> {
        let pair = |token: &Token| (token.name.clone(), token.logprob.into());
        Ok(Map::from_iter(self.rivals(place)?.iter().chain([&place.token]).map(pair)).into())
    }
}

/// A chat lists its tokens, and a completion has a list for each of their properties.
impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.is_chat {
            map.serialize_entry("content", &List(self, Self::entry))?;
            map.serialize_entry("refusal", &())?;
        } else {
            map.serialize_entry("tokens", &List(self, |_, place| Ok(json!(place.token.name))))?;
            map.serialize_entry("token_logprobs", &List(self, |_, place| Ok(json!(place.token.logprob))))?;
            map.serialize_entry("top_logprobs", &List(self, Self::top))?;
            map.serialize_entry("text_offset", &List(self, |_, place| Ok(json!(place.offset))))?;
        }
        map.end()
    }
}

/// A value for each place, made one at a time.
struct List<'a>(&'a Report, fn(&Report, &Place) -> Result<Value>);

impl Serialize for List<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(report, value), mut list) = (self, serializer.serialize_seq(None)?);
        for place in &report.places {
            list.serialize_element(&value(report, place).map_err(S::Error::custom)?)?;
        }
        list.end()
    }
}

struct Token {
    name: String,
    bytes: Vec<u8>,
    logprob: f32,
}

impl Token {
    fn new(tokenizer: &Tokenizer, id: u32, logprob: f32) -> Result<Self> {
        let bytes = tokenizer.token_bytes(id)?;
        let name = match std::str::from_utf8(&bytes) {
            Ok("") => format!("token_id:{id}"),
            Ok(text) => text.into(),
            Err(_) => bytes.iter().fold("bytes:".into(), |name, byte| format!("{name}\\x{byte:02x}")),
        };
        Ok(Self { name, bytes, logprob: logprob.max(IMPOSSIBLE) })
    }

    /// How many characters start in it.
    fn characters(&self) -> usize {
        self.bytes.iter().filter(|byte| !matches!(byte, 0x80..0xc0)).count()
    }

    fn to_json(&self) -> Value {
        json!({"token": self.name, "logprob": self.logprob, "bytes": (!self.bytes.is_empty()).then_some(&self.bytes)})
    }
}
