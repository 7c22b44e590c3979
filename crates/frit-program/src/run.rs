//! One request to a program.

use std::sync::Arc;

use frit_base::{Context, Result, error};
use frit_engine::{Cancel, Finish, Picker};
use frit_media::Samples;
use serde_json::{Map, Value};

use crate::calls::{HEARD_AT_ONCE, Host};
use crate::sandbox::{Sandbox, Stop};
use crate::{Meter, Output, Program, Request};

/// The other entries of a program's package.
pub trait Neighbours: Send {
    /// Puts a request to the entry for its task. A program there draws on the same `meter`.
    fn ask(&mut self, request: Request, meter: &Meter, cancel: &Cancel) -> Result<Box<dyn Answer>>;
}

/// An answer, as it comes.
pub trait Answer: Send {
    /// Works until there is another part, or none.
    fn next(&mut self, cancel: &Cancel) -> Result<Option<Output>>;

    /// Whether all its work is done already.
    fn is_whole(&self) -> bool {
        false
    }

    /// Why it has ended, if it is text.
    fn finish(&self) -> Option<Finish> {
        None
    }
}

/// A request, and all that goes with it.
pub struct Job {
    /// What is asked.
    pub request: Request,
    /// The options that the program [heeds](Program::heed).
    pub options: Map<String, Value>,
    /// The tokens of the prompt, or why there are none.
    pub prompt: Result<Vec<u32>>,
    /// What samples.
    pub picker: Picker,
    /// What is to be transcribed, at the entry's rate.
    pub recording: Option<Samples>,
    /// What it may ask in turn.
    pub neighbours: Box<dyn Neighbours>,
    /// The memory of the program that asks, if one does.
    pub meter: Option<Meter>,
}

/// A program at work. Dropping it ends it, and frees all that it holds.
pub struct Run {
    /// Made at its first use, so that a request takes no memory while it waits.
    sandbox: Option<Sandbox>,
    pub(crate) host: Host,
}

/// What a short stretch of a [`Run`] has brought.
pub(crate) enum News {
    Nothing,
    Output(Output),
    End,
}

impl Run {
    /// A fresh instance of `program`, which has not run yet.
    pub fn new(program: &Arc<Program>, job: Job) -> Result<Self> {
        let meter = job.meter.clone().unwrap_or_else(|| Meter::new(program.limits.memory));
        Ok(Self { sandbox: None, host: Host::new(program.clone(), job, meter)? })
    }

    /// The seconds of the recording that it has heard.
    pub fn heard(&self) -> f64 {
        self.host.heard()
    }

    /// Reads the recording to its end, and gives its seconds.
    pub fn hear_out(mut self) -> Result<f64> {
        while !self.host.listen(HEARD_AT_ONCE)?.is_empty() {}
        Ok(self.heard())
    }

    /// Runs up to its next call and serves that, or runs for a slice of fuel.
    pub(crate) fn advance(&mut self, cancel: &Cancel) -> Result<News> {
        let Self { sandbox, host } = self;
        let advance = || {
            let sandbox = match sandbox {
                Some(sandbox) => sandbox,
                none => none.insert(Sandbox::new(&host.program.module, host.meter.charge(0)?)?),
            };
            match sandbox.run(&mut host.fuel)? {
                Stop::Pause => Ok(News::Nothing),
                Stop::End => host.expected.finish().map(|()| News::End),
                Stop::Call(json, data) => {
                    let (reply, output) = host.serve(json, data, cancel)?;
                    sandbox.reply(reply).map(|()| output.map_or(News::Nothing, News::Output))
                }
            }
        };
        advance().at(|| &self.host.program)
    }
}

impl Answer for Run {
    fn next(&mut self, cancel: &Cancel) -> Result<Option<Output>> {
        loop {
            cancel.check()?;
            match self.advance(cancel)? {
                News::Nothing => {}
                News::Output(output) => return Ok(Some(output)),
                News::End => return Ok(None),
            }
        }
    }
}

impl Job {
    /// A request with no options, prompt or recording, whose sampling is greedy.
    pub fn new(request: Request, neighbours: Box<dyn Neighbours>, meter: Option<Meter>) -> Result<Self> {
        let prompt = Err(error!(Program, "only a request to generate or to chat has a prompt"));
        let picker = Picker::new(frit_engine::Request::default(), &[])?;
        Ok(Self { request, options: Map::new(), prompt, picker, recording: None, neighbours, meter })
    }
}
