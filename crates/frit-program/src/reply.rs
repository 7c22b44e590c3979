//! A program's text and tokens, as the pieces of a generation.

use std::collections::VecDeque;

use frit_base::{Context, Result, ensure};
use frit_engine::{Author, Cancel, Finish};
use frit_text::{Detokenizer, Piece, StopStrings};

use crate::calls::Host;
use crate::run::News;
use crate::{Output, Request, Run};

/// The answer to `generate` or `chat`. It ends the program at an end token, a stop string or a limit.
pub struct Reply {
    run: Run,
    stop: StopStrings,
    max_tokens: Option<usize>,
    written: usize,
    /// With the end tokens. Both are read at the first token, since a program that writes text needs no tokenizer.
    detokenizer: Option<(Detokenizer, Vec<u32>)>,
}

impl Reply {
    /// What `run` writes, up to a stop string.
    pub fn new(run: Run, stop: Vec<String>) -> Result<Self> {
        let max_tokens = match run.host.job.request {
            Request::Generate { max_tokens, .. } | Request::Chat { max_tokens, .. } => max_tokens,
            _ => None,
        };
        Ok(Self { run, stop: StopStrings::new(stop)?, max_tokens, written: 0, detokenizer: None })
    }

    /// Adds the text of a token, and says whether it is an end token.
    fn spell(&mut self, id: u32, text: &mut String) -> Result<bool> {
        let Host { program, job, widest, .. } = &self.run.host;
        let (own, spellings) = (program.text(), program.tokenizer().at(|| program)?.spellings()?);
        let count = (spellings.count() as usize).max(*widest);
        ensure!(
            (id as usize) < count,
            Program,
            "{program} gives the token id {id}, but the vocabulary has {count} tokens"
        );
        let (detokenizer, ends) = match &mut self.detokenizer {
            Some(both) => both,
            none => {
                let before = job.prompt.as_deref().ok().filter(|_| job.request.task() == "generate");
                none.insert((Detokenizer::new(spellings, before.unwrap_or(&[])), own.end_tokens()?))
            }
        };
        let is_end = ends.contains(&id);
        if !is_end {
            detokenizer.push(id, text);
        }
        Ok(is_end)
    }

    fn flush(&mut self, text: &mut String) {
        self.detokenizer.iter_mut().for_each(|(detokenizer, _)| detokenizer.finish(text));
    }

    fn limit(&self) -> Option<Finish> {
        let host = &self.run.host;
        if self.max_tokens.is_some_and(|most| self.written >= most) {
            return Some(Finish::MaxTokens);
        }
        (host.prompt_taken + self.written > host.program.entry.context).then_some(Finish::ContextFull)
    }
}

impl Author for Reply {
    fn advance(&mut self, ids: &mut Vec<u32>, pieces: &mut VecDeque<Piece>, cancel: &Cancel) -> Result<Option<Finish>> {
        let (mut text, mut finish) = (String::new(), self.limit());
        if finish.is_none() {
            match self.run.advance(cancel)? {
                News::Output(Output::Token(id)) => {
                    finish = self.spell(id, &mut text)?.then_some(Finish::End);
                    ids.push(id);
                }
                News::Output(Output::Text(more)) => {
                    self.flush(&mut text);
                    text += &more;
                }
                News::Output(Output::Thinking(thought)) => {
                    pieces.extend((!thought.is_empty()).then_some(Piece::Thinking(thought)));
                }
                News::End => finish = self.run.host.cut.or(Some(Finish::End)),
                _ => return Ok(None),
            }
            self.written += 1;
        }
        if finish.is_some() {
            self.flush(&mut text);
        }
        if self.stop.filter(&mut text) {
            finish = Some(Finish::Stop);
        } else if finish.is_some() {
            self.stop.finish(&mut text);
        }
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
        Ok(finish)
    }
}
