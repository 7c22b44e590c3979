//! Phonemes from `espeak-ng`, which runs as a program of its own.

use std::io::{ErrorKind, Write};
use std::process::{Command, Stdio};

use frit_base::{Context, Result, bail, ensure};

use super::script::{Part, is_mark, plain};

const PROGRAM: &str = "espeak-ng";
const STRESS: char = 'ˈ';

/// The phonemes of a sentence, by a `voice` whose name has been checked.
pub fn phonemes(voice: &str, parts: &[Part<'_>]) -> Result<String> {
    let words = |part: &Part<'_>| if let Part::Clause(words, _) = part { Some(plain(words)) } else { None };
    let clauses = Vec::from_iter(parts.iter().filter_map(words));
    // It prints a line for each clause, so one run does for all unless it sees other clauses than these.
    let mut lines = if clauses.is_empty() { Vec::new() } else { run(voice, &[], &clauses.join("\n\n"))? };
    if lines.len() != clauses.len() {
        lines = clauses.iter().map(|clause| Ok(run(voice, &[], clause)?.join(" "))).collect::<Result<_>>()?;
    }
    for (clause, line) in clauses.iter().zip(&mut lines).filter(|(_, line)| line.matches(STRESS).count() == 1) {
        if let Some(unstressed) = unstressed(voice, clause)? {
            *line = unstressed;
        }
    }
    let mut lines = lines.into_iter();
    let spelled = parts.iter().map(|part| match *part {
        Part::Clause(_, closing) => lines.next().unwrap_or_default() + closing,
        Part::Phonemes(phonemes) => phonemes.into(),
    });
    Ok(spelled.collect())
}

/// The phonemes of a clause in which no word is stressed, such as `And,`.
///
/// The program's intonation stresses one, where Piper's library call does not. It spares a clause that a pause cuts off.
fn unstressed(voice: &str, clause: &str) -> Result<Option<String>> {
    let words = clause.trim_end_matches(|c: char| c == ' ' || is_mark(c));
    if words.is_empty() || clause.contains(['<', '&']) {
        return Ok(None);
    }
    let line = run(voice, &["-m"], &format!("{words}<break strength=\"strong\"/>"))?.concat();
    Ok(Some(line).filter(|line| !line.is_empty() && !line.contains(STRESS)))
}

/// The lines that it prints for `text`.
fn run(voice: &str, flags: &[&str], text: &str) -> Result<Vec<String>> {
    let mut command = Command::new(PROGRAM);
    command.args(["-q", "--ipa", "-b", "1", "--stdin", "-v", voice]).args(flags);
    let mut child = match command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => bail!(
            NotFound,
            "reading text aloud needs the program {PROGRAM}, which is not on the PATH; install it with \
             `apt install {PROGRAM}`, `brew install {PROGRAM}` or `winget install eSpeak-NG.eSpeak-NG`"
        ),
        child => child.at(|| PROGRAM)?,
    };
    // It reads everything before it prints, and drops the last byte. If it has quit, its own message says more.
    let written = child.stdin.take().map_or(Ok(()), |mut input| writeln!(input, "{text}"));
    let output = child.wait_with_output().at(|| PROGRAM)?;
    let (status, complaint) = (output.status, String::from_utf8_lossy(&output.stderr));
    ensure!(
        status.success(),
        Unsupported,
        "{PROGRAM} failed with the voice '{voice}' ({status}): {}",
        complaint.trim()
    );
    written.at(|| PROGRAM)?;
    Ok(String::from_utf8_lossy(&output.stdout).lines().map(without_languages).collect())
}

/// Foreign words come between the names of languages, as in `(en)wˈɜːd(fr)`.
fn without_languages(line: &str) -> String {
    line.trim().split(['(', ')']).step_by(2).collect()
}
