//! One request, as the scheduler holds it.

use std::collections::BTreeSet;
use std::sync::Arc;

use frit_base::{Result, error};

use super::{Activity, Decoders};
use crate::Finish;
use crate::beams::Search;
use crate::decoder::{Decoder, Segment, common_prefix};
use crate::mailbox::Mailbox;
use crate::speculate::{Drafting, Lookup, MAX_GUESSES, Price};
use crate::splice::Run;
use crate::writer::Writer;

/// How far before its end a recurrent model keeps a copy of a prompt's state. Prompts tend to differ late.
const COPIES_BEFORE_END: [usize; 4] = [1, 16, 64, 256];
/// It also keeps one after every so many tokens.
const COPIES_APART: usize = 2048;

pub(crate) enum Chooser {
    Writer(Box<Writer>),
    Search(Box<Search>),
}

/// A sequence. A job has one, or one for each beam.
#[derive(Clone, Default)]
struct Lane {
    /// The prompt, what was generated, and during a step the guesses.
    tokens: Vec<u32>,
    slot: Option<usize>,
    held: usize,
    /// The tokens that go into the coming step, and how many of those need logits.
    fed: usize,
    wanted: usize,
    guesses: usize,
}

pub(crate) struct Job {
    lanes: Vec<Lane>,
    prompt_len: usize,
    runs: Vec<Run>,
    chooser: Chooser,
    mailbox: Arc<Mailbox>,
    lookup: Option<Lookup>,
    drafting: Option<Drafting>,
    /// How many guesses the draft has made for the coming step.
    drafted: usize,
    /// The lengths at which a recurrent state is copied into the cache.
    copies: BTreeSet<usize>,
    has_started: bool,
    /// Whether it has had a seat since it last gave up its state.
    is_under_way: bool,
    pub is_seated: bool,
    /// The number of the step that it is in, until that is finished.
    pub step: Option<u64>,
    /// Whether it was in a step that failed, and has yet to show that it was not the cause.
    pub is_suspect: bool,
    pub end: Option<Result<Finish>>,
}

impl Job {
    pub fn new(
        mut prompt: Vec<u32>,
        runs: Vec<Run>,
        chooser: Chooser,
        speculates: bool,
        mailbox: Arc<Mailbox>,
    ) -> Self {
        runs.iter().for_each(|run| prompt[run.place.clone()].fill(run.content.id));
        Self {
            prompt_len: prompt.len(),
            lookup: speculates.then(|| Lookup::new(&prompt)),
            // The rows are made for the main model, and mean nothing to a draft.
            drafting: (speculates && runs.is_empty()).then(Drafting::default),
            runs,
            lanes: vec![Lane { tokens: prompt, ..Lane::default() }],
            chooser,
            mailbox,
            drafted: 0,
            copies: BTreeSet::new(),
            has_started: false,
            is_under_way: false,
            is_seated: false,
            step: None,
            is_suspect: false,
            end: None,
        }
    }

    pub fn width(&self) -> usize {
        self.lanes.len()
    }

    pub fn is_paused(&self) -> bool {
        self.mailbox.is_full()
    }

    pub fn holds_state(&self) -> bool {
        self.lanes[0].slot.is_some()
    }

    fn is_replying(&self) -> bool {
        self.lanes[0].tokens.len() > self.prompt_len
    }

    /// Whether its reader expects a token from this step. After a wrong guess, a recurrent state is a few behind.
    pub fn is_streaming(&self) -> bool {
        self.unread().is_none_or(|unread| self.is_replying() && unread <= MAX_GUESSES + 1)
    }

    /// All tokens but the last, whose logits no cache has.
    pub fn prefix(&self) -> &[u32] {
        &self.lanes[0].tokens[..self.lanes[0].tokens.len() - 1]
    }

    pub fn held(&self) -> usize {
        self.lanes[0].held
    }

    pub fn copy_state_at(&mut self, len: usize) {
        self.copies.insert(len);
    }

    /// Gives the lanes their slots. Beams come back one at a time, so that each can build on those before.
    pub fn take_slots(&mut self, decoder: &mut Decoder) -> Result<()> {
        if !self.has_started && decoder.is_recurrent {
            let late = COPIES_BEFORE_END.map(|distance| self.prompt_len.saturating_sub(distance));
            self.copies.insert(decoder.parting(self.prefix()));
            self.copies.extend((0..self.prompt_len).step_by(COPIES_APART).chain(late));
        }
        for lane in &mut self.lanes {
            let slot = lane.slot.map_or_else(|| decoder.acquire(&lane.tokens[..lane.tokens.len() - 1]), Ok)?;
            (lane.slot, lane.held) = (Some(slot), decoder.held(slot));
            if lane.held + 1 < lane.tokens.len() {
                break;
            }
        }
        Ok(())
    }

    /// The most bytes of state that it adds before it has chosen a token.
    pub fn growth(&self, decoders: &Decoders) -> usize {
        let (len, lanes) = (self.lanes[0].tokens.len(), self.lanes.iter().filter(|lane| lane.slot.is_some()));
        let len = if self.lookup.is_some() { len + MAX_GUESSES } else { len };
        let draft = decoders.draft.iter().zip(&self.drafting).map(|(draft, own)| draft.growth(own, len));
        lanes.map(|lane| decoders.main.growth(lane.held, len)).chain(draft).sum()
    }

    pub fn is_cancelled(&self) -> bool {
        self.mailbox.cancel.is_cancelled()
    }

    pub fn seat(&mut self, step: u64, activity: &mut Activity) {
        (self.is_seated, self.is_under_way, self.step) = (true, true, Some(step));
        if !std::mem::replace(&mut self.has_started, true) {
            tracing::debug!(tokens = self.prompt_len, cached = self.held(), "prompt");
            self.mailbox.open().cached = self.held();
            activity.prompt_tokens += self.prompt_len as u64;
            activity.cached_tokens += self.held() as u64;
        }
    }

    /// The first lane that lacks more than its last token.
    fn behind(&self) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.held + 1 < lane.tokens.len())
    }

    /// How many tokens it has to read before it can choose one, unless that is only the last.
    pub fn unread(&self) -> Option<usize> {
        self.behind().map(|index| self.lanes[index].tokens.len() - self.lanes[index].held)
    }

    /// Puts up to `budget` more of the unread tokens into the coming step, and returns how many.
    pub fn read(&mut self, budget: usize) -> usize {
        let (Some(index), is_alone) = (self.behind(), self.lanes.len() == 1) else { return 0 };
        let Lane { tokens, held, fed, wanted, .. } = &mut self.lanes[index];
        // Beams choose together, in a step of their own.
        let end = tokens.len() - usize::from(!is_alone);
        let more = budget.min(self.copies.range(*held + 1..).next().map_or(end, |&copy| copy.min(end)) - *held - *fed);
        *fed += more;
        *wanted = usize::from(*held + *fed == tokens.len());
        more
    }

    /// Puts each lane's last token into the coming step, with any guesses at what follows it.
    pub fn propose(&mut self, decoders: &mut Decoders, price: Price, chunk: usize) -> Result<()> {
        let Lane { tokens, slot, held, guesses, .. } = &mut self.lanes[0];
        if let (Chooser::Writer(writer), Some(lookup), Some(slot)) = (&self.chooser, &mut self.lookup, *slot) {
            let (len, most) = (*held + 1, writer.room() - 1);
            lookup.guess(tokens, most, price);
            if let Some((draft, own)) =
                decoders.draft.as_mut().zip(self.drafting.as_mut()).filter(|_| tokens.len() == len)
            {
                let outcome = draft.guess(own, tokens, most, price, chunk);
                self.drafted = tokens.len() - len;
                // It may have a shorter context or fewer tokens, and is only ever a help.
                if let Err(cause) = outcome {
                    tracing::warn!("going on without the draft model: {cause}");
                    self.drafting
                        .take()
                        .and_then(|own| own.slot)
                        .into_iter()
                        .for_each(|slot| draft.decoder.close(slot));
                }
            }
            *guesses = tokens.len() - len;
            if *guesses > 0 {
                decoders.main.bookmark(slot)?;
            }
        }
        for lane in &mut self.lanes {
            lane.fed = lane.tokens.len() - lane.held;
            lane.wanted = lane.fed;
        }
        Ok(())
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> + Clone {
        self.lanes.iter().filter(|lane| lane.fed > 0).filter_map(
            |&Lane { ref tokens, slot, held, fed, wanted, .. }| {
                Some(Segment { slot: slot?, tokens: &tokens[held..][..fed], wanted, runs: &self.runs })
            },
        )
    }

    pub fn rows(&self) -> usize {
        self.lanes.iter().map(|lane| lane.wanted).sum()
    }

    /// How many of the largest logits in a row it needs, unless that is all.
    pub fn logits_needed(&self) -> Option<usize> {
        if let Chooser::Writer(writer) = &self.chooser { writer.logits_needed() } else { None }
    }

    /// Chooses from its [`rows`](Self::rows) of logits, of which only the `kept` largest may be there.
    pub fn choose(&mut self, logits: &[f32], kept: Option<usize>, activity: &mut Activity) -> Result<()> {
        self.is_suspect = false;
        let writer = match &mut self.chooser {
            Chooser::Writer(writer) => writer,
            Chooser::Search(search) => {
                if search.advance(logits)? {
                    self.conclude(None, activity);
                }
                return Ok(());
            }
        };
        let lane = &mut self.lanes[0];
        let (guesses, mut hits) = (std::mem::take(&mut lane.guesses), 0);
        let start = lane.tokens.len() - guesses;
        for logits in logits.chunks(logits.len() / lane.wanted) {
            if kept.is_some_and(|kept| !writer.makes_do(logits, kept)) {
                // The last token is fed again, and gives a whole row.
                lane.tokens.truncate(start + hits);
                break;
            }
            let (token, finish) = writer.write(logits)?;
            activity.generated_tokens += 1;
            let id = token.id;
            self.mailbox.open().tokens.push_back(token);
            if finish.is_some() || lane.tokens.get(start + hits) != Some(&id) {
                lane.tokens.truncate(start + hits);
                lane.tokens.push(id);
                self.end = finish.map(Ok);
                break;
            }
            hits += 1;
        }
        self.drafting.iter_mut().for_each(|own| own.record(std::mem::take(&mut self.drafted), hits));
        activity.drafted_tokens += guesses as u64;
        activity.accepted_tokens += hits as u64;
        Ok(())
    }

    /// Brings the slots in line with what was chosen.
    pub fn settle(&mut self, decoders: &mut Decoders) -> Result<()> {
        let (decoder, has_chosen) = (&mut decoders.main, self.rows() > 0);
        for lane in &mut self.lanes {
            let Some(slot) = lane.slot.filter(|_| lane.fed > 0) else { continue };
            decoder.truncate(slot, lane.tokens.len() - usize::from(matches!(self.chooser, Chooser::Writer(_))));
            (lane.held, lane.fed, lane.wanted) = (decoder.held(slot), 0, 0);
            if self.copies.remove(&lane.held) {
                decoder.fork(slot).map(|copy| decoder.keep(copy))?;
            }
        }
        if let Some((draft, slot)) = decoders.draft.as_mut().zip(self.drafting.as_ref().and_then(|own| own.slot)) {
            draft.decoder.truncate(slot, self.prefix().len());
        }
        if let (Chooser::Search(search), true, None) = (&self.chooser, has_chosen, &self.end) {
            let parents = self.lanes.len();
            for &(parent, id) in &search.branches {
                let Lane { ref tokens, slot, held, .. } = self.lanes[parent];
                let (tokens, slot) = ([tokens, &[id][..]].concat(), slot.map(|slot| decoder.fork(slot)).transpose()?);
                self.lanes.push(Lane { tokens, slot, held, ..Lane::default() });
            }
            self.lanes.drain(..parents).filter_map(|lane| lane.slot).for_each(|slot| decoder.close(slot));
        }
        Ok(())
    }

    /// Ends it, with the best beam if it is a search.
    fn conclude(&mut self, cut: Option<Finish>, activity: &mut Activity) {
        self.end = cut.map(Ok);
        if let Chooser::Search(search) = &self.chooser {
            let (tokens, finish) = search.winner(cut);
            activity.generated_tokens += tokens.len() as u64;
            self.mailbox.open().tokens.extend(tokens);
            self.end = Some(Ok(finish));
        }
    }

    /// Ends it because the cache has no room for it even alone.
    pub fn starve(&mut self, limit: usize, activity: &mut Activity) {
        if self.is_replying() {
            return self.conclude(Some(Finish::ContextFull), activity);
        }
        let len = self.prompt_len;
        self.end = Some(Err(error!(
            Limit,
            "the prompt's {len} tokens do not fit beside the saved prompts in the cache's {limit} bytes"
        )));
    }

    /// Gives up its state, which it computes again when its turn comes. Returns whether that undid any work.
    pub fn vacate(&mut self, decoders: &mut Decoders) -> bool {
        if let ([first, others @ ..], true) = (&self.lanes[..], decoders.main.is_recurrent) {
            // Beams can share again only what is copied before they part.
            self.copies.extend(others.iter().map(|other| common_prefix(&first.tokens, &other.tokens)).min());
        }
        self.give_back(decoders, Decoder::close);
        std::mem::take(&mut self.is_under_way)
    }

    /// If it is over, leaves its state to the cache, and says so.
    pub fn retire(&mut self, decoders: &mut Decoders) -> bool {
        let cancelled = self.is_cancelled().then_some(Ok(Finish::Cancelled));
        let Some(end) = self.end.take().or(cancelled) else { return false };
        self.give_back(decoders, if end.is_ok() { Decoder::keep } else { Decoder::close });
        self.mailbox.open().end = Some(end);
        true
    }

    /// Hands the slots of its first lane to `give`, and closes the others.
    fn give_back(&mut self, decoders: &mut Decoders, give: fn(&mut Decoder, usize)) {
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let (give, mut tokens) = (if index == 0 { give } else { Decoder::close }, std::mem::take(&mut lane.tokens));
            tokens.truncate(tokens.len() - lane.guesses);
            std::mem::replace(lane, Lane { tokens, ..Lane::default() })
                .slot
                .into_iter()
                .for_each(|slot| give(&mut decoders.main, slot));
        }
        if let Some((draft, slot)) = decoders.draft.as_mut().zip(self.drafting.as_mut().and_then(|own| own.slot.take()))
        {
            give(&mut draft.decoder, slot);
        }
        self.drafted = 0;
    }
}
