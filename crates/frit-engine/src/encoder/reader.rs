//! From text to the inputs of an encoder.

use frit_base::{Result, bail, ensure, error, unknown};
use frit_ir::Tensor;
use frit_package::encoder::{Reading, SEQUENCE_INPUTS, TOKEN_INPUTS};
use frit_text::{Framer, Passage, Tokenizer};

use crate::Tensors;

/// What a caller may change of the way in which a model reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides<'a> {
    /// What goes in front of each text.
    pub prompt: Option<&'a str>,
    /// Which of the model's prompts does.
    pub prompt_name: Option<&'a str>,
    /// The most tokens in a sequence.
    pub max_length: Option<usize>,
}

/// One sequence of a batch.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// What the caller knows it by, such as its line.
    pub number: usize,
    /// Its tokens.
    pub passage: Passage,
    /// How many of the first of them pooling leaves out.
    pub skipped: usize,
}

/// Makes sequences of `N` texts: one to embed, or a query and a text to rerank.
pub struct Reader<'a, const N: usize> {
    framer: Framer<'a, N>,
    prompt: &'a str,
    skipped: usize,
    token_types: bool,
    /// The id that fills a sequence up, and to what length.
    padding: Option<(u32, usize)>,
}

impl<'a, const N: usize> Reader<'a, N> {
    /// Reads as the model does, but for the `overrides`.
    pub fn new(tokenizer: &'a Tokenizer, reading: &'a Reading, overrides: Overrides<'a>) -> Result<Self> {
        let Overrides { prompt, prompt_name, max_length } = overrides;
        ensure!(prompt.is_none() || prompt_name.is_none(), Input, "give a prompt or the name of one, not both");
        let prompt = match (prompt, prompt_name.or(reading.default_prompt.as_deref())) {
            (None, Some(name)) => {
                let missing = || error!(Input, "{}", unknown("prompt", name, reading.prompts.keys()));
                reading.prompts.get(name).ok_or_else(missing)?
            }
            (prompt, _) => prompt.unwrap_or_default(),
        };
        let (length, context) = (max_length.unwrap_or(reading.max_length), reading.context);
        ensure!(length <= context, Limit, "a length of {length} tokens is past the model's {context} positions");
        let framer = Framer::new(tokenizer, length, reading.lowercase)?;
        let is_pooled = reading.pools_prompt || prompt.is_empty();
        let skipped = if is_pooled { 0 } else { framer.opening() + framer.ids(prompt)?.len() };
        let padding = reading.padding.as_deref().map(|token| {
            ensure!(
                length == context,
                Input,
                "the model was trained on texts padded to {context} tokens, not {length}"
            );
            let [id] = framer.ids(token)?[..] else { bail!(Format, "the padding '{token}' is not one token") };
            Ok((id, context))
        });
        Ok(Self { padding: padding.transpose()?, framer, prompt, skipped, token_types: reading.token_types })
    }

    /// The ids of the first text of a sequence, with the prompt in front.
    fn prompted(&self, text: &str) -> Result<Vec<u32>> {
        self.framer.ids(&[self.prompt, text].concat())
    }

    fn sequence(&self, number: usize, texts: [&[u32]; N]) -> Result<Sequence> {
        let mut passage = self.framer.frame(texts);
        if let Some((id, length)) = self.padding {
            passage.ids.resize(length, id);
            passage.types.resize(length, 0);
        }
        ensure!(!passage.ids.is_empty(), Input, "it has no tokens");
        if !self.token_types {
            passage.types.fill(0);
        }
        Ok(Sequence { number, skipped: self.skipped.min(passage.ids.len() - 1), passage })
    }
}

impl Reader<'_, 1> {
    /// The sequence of one text.
    pub fn read(&self, number: usize, text: &str) -> Result<Sequence> {
        self.sequence(number, [&self.prompted(text)?])
    }
}

impl Reader<'_, 2> {
    /// Reads a query once, and gives what makes a sequence of it and a text.
    pub fn asking(&self, query: &str) -> Result<impl Fn(usize, &str) -> Result<Sequence>> {
        let query = self.prompted(query)?;
        Ok(move |number, text: &str| self.sequence(number, [&query, &self.framer.ids(text)?]))
    }
}

/// The inputs that run some sequences together.
pub fn batch_inputs(batch: &[Sequence]) -> Tensors {
    let ([mut tokens, mut types, mut positions, mut owners], [mut lengths, mut skips]): ([Vec<_>; 4], [Vec<_>; 2]) =
        Default::default();
    for (owner, Sequence { passage, skipped, .. }) in (0..).zip(batch) {
        let len = passage.ids.len() as i64;
        tokens.extend(passage.ids.iter().copied().map(i64::from));
        types.extend(passage.types.iter().copied().map(i64::from));
        positions.extend(0..len);
        owners.resize(tokens.len(), owner);
        lengths.push(len);
        skips.push(*skipped as i64);
    }
    let names = TOKEN_INPUTS.into_iter().chain(SEQUENCE_INPUTS).map(String::from);
    names.zip([tokens, types, positions, owners, lengths, skips].map(Tensor::vector)).collect()
}
