//! Choosing a device by timing it.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use frit_base::{Result, checksum, files};
use frit_ir::{Backend, Executor, Function, Op, Tensor, Weight, Weights, text};

use super::distance::stray_output;
use super::sample::{Sample, run};
use crate::bench::timed;

/// How many times faster than the CPU a rival must be.
const MARGIN: f64 = 1.5;
/// A rival that takes this many times the CPU's time for the first run is spared the others.
const HOPELESS: u32 = 4;
/// The best of so many timings counts, or of as many as start within [`PATIENCE`].
const ROUNDS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(1);

/// A device that may take the CPU's place.
pub struct Rival<'a> {
    /// What it is called. A rival of another name is measured anew.
    pub name: String,
    /// Opens it, which is done only if need be.
    pub open: Box<dyn Fn() -> Result<Arc<dyn Backend>> + 'a>,
}

/// Where a function runs best.
pub struct Choice {
    /// The place of the rival that won, and the function compiled for it, with no state.
    pub winner: Option<(usize, Box<dyn Executor>)>,
    /// Why.
    pub reason: String,
}

/// Times `sample` on the CPU and on each rival, unless the folder `memory` has the result for this graph, these
/// devices and this version. `setup` describes the CPU.
pub fn choose_device(
    function: &Function,
    sample: &Sample,
    (cpu, setup): (&dyn Backend, &str),
    rivals: &[Rival<'_>],
    memory: Option<&Path>,
) -> Choice {
    let key = key(function, sample, setup, rivals);
    let file = memory.map(|folder| folder.join(format!("{key:016x}")));
    // The sum makes a damaged note match no outcome.
    let note = |winner: Option<usize>| {
        let name = winner.map_or("cpu", |index| &rivals[index].name);
        format!("{name} {:016x}\n", checksum::sum(format!("{key} {name}").as_bytes()))
    };
    let noted = file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
    let mut outcomes = (0..rivals.len()).map(Some).chain([None]);
    let compile = |index: usize| Ok((index, (rivals[index].open)()?.compile(function)?));
    let remembered = outcomes.find(|&winner| Some(note(winner)) == noted);
    if let Some(Result::<_>::Ok(winner)) = remembered.map(|winner| winner.map(compile).transpose()) {
        return Choice { winner, reason: "as measured before".into() };
    }

    let (choice, is_settled) = race(function, sample, cpu, rivals).unwrap_or_else(|cause| {
        (Choice { winner: None, reason: format!("the model could not be timed: {cause}") }, false)
    });
    if let Some(file) = file.filter(|_| is_settled) {
        let note = note(choice.winner.as_ref().map(|winner| winner.0));
        let folder = std::fs::create_dir_all(files::folder_of(&file)).map_err(Into::into);
        if let Err(cause) = folder.and_then(|()| files::replace(&file, |out| Ok(out.write_all(note.as_bytes())?))) {
            tracing::warn!("the choice of a device is not remembered: {cause}");
        }
    }
    choice
}

/// A sum of all that the outcome depends on. The values of the weights are no part of it, so none is read.
fn key(function: &Function, sample: &Sample, setup: &str, rivals: &[Rival<'_>]) -> u64 {
    let size = sample.size().checked_ilog2();
    let mut parts =
        vec![text::print(function, &mut Weights::new()), format!("{} {setup} {size:?}", env!("CARGO_PKG_VERSION"))];
    parts.extend(rivals.iter().map(|rival| rival.name.clone()));
    parts.extend(function.nodes().iter().filter_map(|node| match &node.op {
        Op::Constant { value: Weight::Packed(packed) } => Some(format!("{:?}", packed.format())),
        _ => None,
    }));
    checksum::sum(parts.join("\n").as_bytes())
}

/// Also says whether the outcome will hold another day, which a failure, such as a lack of memory, may not.
fn race(function: &Function, sample: &Sample, cpu: &dyn Backend, rivals: &[Rival<'_>]) -> Result<(Choice, bool)> {
    let mut executor = cpu.compile(function)?;
    let wanted = sample.outputs(&mut *executor, function)?;
    let first = best_time(&mut *executor, &sample.0[..1])?;
    let whole = if sample.0.len() > 1 { best_time(&mut *executor, &sample.0)? } else { first };
    drop(executor);

    let enter = |rival: &Rival<'_>| {
        let backend = (rival.open)()?;
        let mut executor = backend.compile(function)?;
        run(&mut *executor, &sample.0[0])?;
        let time = best_time(&mut *executor, &sample.0[..1])?;
        if time > first * HOPELESS {
            return Ok(Outcome::Speed(first.div_duration_f64(time), executor));
        }
        if let Some((name, distance)) = stray_output(function, &sample.outputs(&mut *executor, function)?, &wanted) {
            return Ok(Outcome::Wrong(format!("its '{name}' is {:.1}% off the CPU's", 100.0 * distance)));
        }
        best_time(&mut *executor, &sample.0).map(|time| Outcome::Speed(whole.div_duration_f64(time), executor))
    };
    let (mut winner, mut bar, mut reasons, mut is_settled) = (None, MARGIN, Vec::new(), true);
    for (index, rival) in rivals.iter().enumerate() {
        let name = &rival.name;
        reasons.push(match enter(rival) {
            Ok(Outcome::Speed(speed, executor)) => {
                if speed >= bar {
                    (winner, bar) = (Some((index, executor)), speed);
                }
                format!("{name} has {speed:.2} times the CPU's speed")
            }
            Ok(Outcome::Wrong(how)) => format!("{name} is wrong: {how}"),
            Result::<_>::Err(cause) => {
                is_settled = false;
                format!("{name} fails: {cause}")
            }
        });
    }
    match &mut winner {
        Some((_, executor)) => slots(function, sample).for_each(|slot| _ = executor.truncate(slot, 0)),
        None => reasons.push(format!("a GPU must be right and {MARGIN} times as fast")),
    }
    Ok((Choice { winner, reason: reasons.join("; ") }, is_settled))
}

enum Outcome {
    /// As a multiple of the CPU's.
    Speed(f64, Box<dyn Executor>),
    Wrong(String),
}

fn best_time(executor: &mut dyn Executor, runs: &[Vec<Tensor>]) -> Result<Duration> {
    let mut times = Vec::new();
    while times.len() < ROUNDS && times.iter().sum::<Duration>() < PATIENCE {
        times.push(timed(|| runs.iter().try_for_each(|inputs| run(executor, inputs)))?);
    }
    Ok(times.into_iter().min().unwrap_or_default())
}

/// The slots that a decoder's sample fills. Any other graph's sample is its first run, which fills them again.
fn slots(function: &Function, sample: &Sample) -> std::ops::Range<usize> {
    0..if Sample::takes_steps(function) { sample.0[0][0].shape().iter().product() } else { 0 }
}
