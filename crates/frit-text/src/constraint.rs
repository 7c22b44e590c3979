//! Keeps a reply within a grammar.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use frit_base::{Error, ErrorKind, Result, ensure, error};
use llguidance::api::{GrammarWithLexer, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use crate::grammar::Grammar;
use crate::number::{Number, is_numeric};
use crate::{Spellings, Tokenizer};

/// llguidance follows a chain of rules or references by recursion. Pages that it does not touch cost nothing.
const COMPILER_STACK: usize = 256 << 20;
/// The depth that llguidance's trie can hold.
const MAX_TOKEN_BYTES: usize = 1024;
/// None of these can follow a digit of a JSON number, and one can in most strings and in all free text.
const TEXT_SIGNS: &[u8] = b"\"aA";

/// A model's tokens as a trie, which all its constraints share.
pub(crate) struct Vocabulary {
    factory: ParserFactory,
    spellings: Arc<Spellings>,
    end_tokens: Vec<u32>,
    /// The tokens that could go on with a number.
    numeric: Vec<u32>,
}

impl Vocabulary {
    pub fn new(tokenizer: &Tokenizer, end_tokens: Vec<u32>) -> Result<Self> {
        const CONTROL: u8 = TokTrie::SPECIAL_TOKEN_MARKER;
        let spellings = tokenizer.spellings()?;
        // A token with no bytes is never allowed. The byte that marks a control token is in no UTF-8.
        let word = |id| match spellings.get(id) {
            _ if end_tokens.contains(&id) => Vec::new(),
            [] => tokenizer.name(id).map_or(Vec::new(), |name| [&[CONTROL], name.as_bytes()].concat()),
            bytes if bytes.contains(&CONTROL) => Vec::new(),
            bytes => bytes.to_vec(),
        };
        let words = (0..spellings.count()).map(word);
        let mut words: Vec<_> =
            words.map(|word| if word.len() > MAX_TOKEN_BYTES { Vec::new() } else { word }).collect();
        // llguidance gets an end token that no model has. The real ones are allowed wherever the grammar may end.
        words.push(vec![CONTROL, b'$']);
        let build = || {
            let trie = TokTrie::from(&TokRxInfo::new(spellings.count() + 1, spellings.count()), &words);
            ParserFactory::new_simple(&(Arc::new(ApproximateTokEnv::new(trie)) as TokEnv)).ok()
        };
        let factory = catch_unwind(AssertUnwindSafe(build)).ok().flatten();
        let mut factory = factory.ok_or_else(|| error!(Unsupported, "the tokenizer is too large for a grammar"))?;
        factory.quiet().limits_mut().verbose_errors = false;
        let numeric = (0..spellings.count()).filter(|&id| spellings.get(id).first().is_some_and(is_numeric)).collect();
        Ok(Self { factory, spellings, end_tokens, numeric })
    }

    /// The token of one space, if the tokenizer has one.
    pub fn space(&self) -> Option<u32> {
        self.token(b' ')
    }

    fn token(&self, byte: u8) -> Option<u32> {
        self.factory.tok_env().tok_trie().token_id(&[byte])
    }

    fn compile(&self, grammar: &Grammar) -> Result<Matcher> {
        let compile = || {
            let mut top = TopLevelGrammar::from_lark(grammar.lark.clone());
            let named = |lark| GrammarWithLexer { name: Some("format".into()), ..GrammarWithLexer::from_lark(lark) };
            top.grammars.extend(grammar.format.clone().map(named));
            Ok(Matcher::new(Ok(self.factory.create_parser(top).map_err(|cause| refusal(format!("{cause:#}")))?)))
        };
        std::thread::scope(|scope| {
            match std::thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, compile) {
                Ok(thread) => thread.join().unwrap_or_else(|_| Err(refusal("it does not compile"))),
                // WebAssembly has no threads.
                Err(_) => compile(),
            }
        })
    }
}

/// Says at each step which tokens may come next.
pub struct Constraint {
    vocabulary: Arc<Vocabulary>,
    matcher: Matcher,
    allowed: SimpleVob,
    may_end: bool,
    /// Before the first token: the space that the grammar starts with, and that the reader drops if it comes.
    opening_space: Option<u32>,
    /// None if numbers have no bound.
    number: Option<Number>,
}

impl Constraint {
    pub(crate) fn new(vocabulary: Arc<Vocabulary>, grammar: &Grammar, opening_space: Option<u32>) -> Result<Self> {
        let matcher = vocabulary.compile(grammar)?;
        let number = grammar.bounds_numbers.then(Number::default);
        let mut constraint =
            Self { vocabulary, matcher, allowed: SimpleVob::new(), may_end: false, opening_space: None, number };
        constraint.look_ahead()?;
        if let Some(space) = opening_space {
            // A first token with no space of its own follows the grammar's.
            let (start, spaced) = (constraint.matcher.deep_clone(), constraint.allowed.clone());
            constraint.accept(space)?;
            let spellings = &constraint.vocabulary.spellings;
            for id in (0..spellings.count()).filter(|&id| spellings.get(id).starts_with(b" ")) {
                constraint.allowed.set(id as usize, spaced.is_allowed(id));
            }
            (constraint.matcher, constraint.opening_space) = (start, opening_space);
        }
        Ok(constraint)
    }

    /// Puts minus infinity on the tokens that may not come next. `logits` need not be as many as the tokenizer's ids.
    pub fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let Vocabulary { spellings, end_tokens, .. } = &*self.vocabulary;
        let (count, mut is_open) = (spellings.count(), false);
        for (logit, id) in logits.iter_mut().zip(0..) {
            if id < count && self.allowed.is_allowed(id) || self.may_end && end_tokens.contains(&id) {
                is_open = true;
            } else {
                *logit = f32::NEG_INFINITY;
            }
        }
        ensure!(is_open, Input, "the model has no token that fits the format here");
        Ok(())
    }

    /// Moves past a token that the mask allowed, and that is no end token.
    pub fn accept(&mut self, id: u32) -> Result<()> {
        let space = self.opening_space.take().filter(|_| !self.vocabulary.spellings.get(id).starts_with(b" "));
        space.into_iter().chain([id]).try_for_each(|id| self.matcher.consume_token(id)).map_err(refusal)?;
        if let Some(number) = &mut self.number {
            number.push(self.vocabulary.spellings.get(id));
        }
        self.look_ahead()?;
        self.bound_number();
        Ok(())
    }

    /// Whether nothing but an end could follow.
    pub fn is_complete(&self) -> bool {
        self.may_end && self.allowed.is_zero()
    }

    fn look_ahead(&mut self) -> Result<()> {
        self.allowed = self.matcher.compute_mask_or_eos().map_err(refusal)?;
        self.allowed.disallow_token(self.vocabulary.spellings.count());
        self.may_end = self.matcher.is_stopped() || self.matcher.is_accepting().map_err(refusal)?;
        Ok(())
    }

    /// Rules out what would make a number too long, unless the grammar leaves nothing else.
    fn bound_number(&mut self) {
        let Self { vocabulary, allowed, .. } = self;
        let Some(number) = self.number.as_ref().filter(|number| number.is_open()) else { return };
        let allows = |byte| vocabulary.token(byte).is_some_and(|id| allowed.is_allowed(id));
        if TEXT_SIGNS.iter().copied().any(allows) {
            return;
        }
        let (may_scale, spellings) = (allows(b'e'), &vocabulary.spellings);
        let is_excess = |&id: &u32| allowed.is_allowed(id) && !number.has_room_for(spellings.get(id), may_scale);
        let mut excess: Vec<_> = vocabulary.numeric.iter().copied().filter(is_excess).collect();
        let is_all = |ids: &[u32]| !self.may_end && ids.len() == allowed.num_set();
        if is_all(&excess) {
            excess.retain(|&id| number.is_padded_by(spellings.get(id)));
        }
        if !is_all(&excess) {
            excess.into_iter().for_each(|id| allowed.disallow_token(id));
        }
    }
}

/// llguidance's complaint, without the lines of grammar that it quotes.
fn refusal(cause: impl Display) -> Error {
    let cause = cause.to_string();
    let is_quote = |line: &str| {
        line.trim_start().trim_start_matches(|c: char| c.is_ascii_digit()).trim_start().starts_with(['|', '^'])
    };
    let lines: Vec<_> = cause.lines().filter(|line| !is_quote(line)).map(str::trim).collect();
    let cause: String = lines.join(" ").trim().chars().take(500).collect();
    let is_limit =
        ["too big", "too large", "too many", "too deep", "fuel"].iter().any(|sign| cause.to_lowercase().contains(sign));
    Error::new(
        if is_limit { ErrorKind::Limit } else { ErrorKind::Input },
        format!("the reply's format cannot be enforced: {cause}"),
    )
}
