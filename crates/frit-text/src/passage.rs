//! What an encoder reads: a text or a pair of texts, between control tokens and cut to fit.

use frit_base::{Result, ensure};

use crate::Tokenizer;
use crate::tokenizer::TEXTS;

/// The tokens of a text or a pair.
#[derive(Clone, Debug, Default)]
pub struct Passage {
    /// Each token's id.
    pub ids: Vec<u32>,
    /// Each token's type, which tells the texts of a pair apart.
    pub types: Vec<u32>,
    /// How many tokens were cut off.
    pub lost: usize,
}

/// Makes passages of `N` texts, where `N` is 1 or 2.
pub struct Framer<'a, const N: usize> {
    tokenizer: &'a Tokenizer,
    /// Ids and types, with one of [`TEXTS`] in the place of each text.
    frame: Vec<(u32, u32)>,
    /// The tokens that the frame leaves for the texts.
    room: usize,
    lowercase: bool,
}

impl<'a, const N: usize> Framer<'a, N> {
    /// For passages of at most `max_length` tokens.
    pub fn new(tokenizer: &'a Tokenizer, max_length: usize, lowercase: bool) -> Result<Self> {
        let frame = tokenizer.frame(N == 2)?;
        let controls = frame.iter().filter(|(id, _)| !TEXTS.contains(id)).count();
        ensure!(
            max_length > controls,
            Input,
            "a length of {max_length} tokens leaves no room for text beside {controls} control tokens"
        );
        Ok(Self { tokenizer, frame, room: max_length - controls, lowercase })
    }

    /// The ids of one text alone, in which control tokens count.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode_bare(text, self.lowercase)
    }

    /// How many control tokens come before the first text.
    pub fn opening(&self) -> usize {
        self.frame.iter().take_while(|(id, _)| !TEXTS.contains(id)).count()
    }

    /// Frames the [`ids`](Self::ids) of some texts. Those that do not fit lose their ends, the longer one first.
    pub fn frame(&self, texts: [&[u32]; N]) -> Passage {
        let texts = [0, 1].map(|index| texts.get(index).copied().unwrap_or_default());
        let (lengths, mut passage) = (texts.map(<[u32]>::len), Passage::default());
        let kept = share(self.room, lengths);
        for &(id, kind) in &self.frame {
            match TEXTS.iter().position(|&text| text == id) {
                Some(text) => passage.ids.extend(&texts[text][..kept[text]]),
                None => passage.ids.push(id),
            }
            passage.types.resize(passage.ids.len(), kind);
        }
        Passage { lost: lengths[0] - kept[0] + lengths[1] - kept[1], ..passage }
    }
}

/// How much of `room` each of two texts gets. The shorter has a right to half, and on a tie that is the first.
fn share(room: usize, [first, second]: [usize; 2]) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first <= second { [shorter, longer] } else { [longer, shorter] }
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn the_longer_text_is_cut_first() {
        let cases = [([2, 4], [2, 4]), ([9, 0], [7, 0]), ([2, 9], [2, 5]), ([9, 4], [4, 3]), ([9, 9], [3, 4])];
        for (lengths, kept) in cases {
            assert_eq!(share(7, lengths), kept);
        }
    }
}
