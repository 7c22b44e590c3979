//! From llama.cpp's GBNF to Lark.

use std::collections::HashMap;
use std::fmt::Write;

use frit_base::{Result, bail, ensure, error};

#[derive(PartialEq)]
enum Token<'a> {
    Name(&'a str),
    Defines,
    /// A literal, a class or punctuation, as Lark writes it.
    Lark(String),
}

/// Whether the first rule of `grammar` is defined with `::=`.
pub(super) fn is_gbnf(grammar: &str) -> bool {
    let rule = grammar.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    rule.is_some_and(|rule| rule.trim_start_matches(is_name).trim_start().starts_with("::="))
}

pub(super) fn to_lark(grammar: &str) -> Result<String> {
    let tokens = tokenize(grammar)?;
    let mut rules: Vec<(&str, Vec<&Token>)> = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        match (token, tokens.get(at + 1), rules.last_mut()) {
            (Token::Name(name), Some(Token::Defines), _) => rules.push((name, Vec::new())),
            (Token::Defines, _, Some((_, body))) if body.is_empty() => {}
            (Token::Defines, ..) | (.., None) => bail!(Input, "a GBNF rule has the form `name ::= ...`"),
            (_, _, Some((_, body))) => body.push(token),
        }
    }
    let mut numbers = HashMap::new();
    for (number, (name, _)) in rules.iter().enumerate() {
        ensure!(numbers.insert(*name, number).is_none(), Input, "the grammar defines {name:?} twice");
    }
    let number = |name| numbers.get(name).copied().ok_or_else(|| error!(Input, "the grammar has no rule {name:?}"));

    // A rule that never leads back to itself is a regular expression, which is far quicker to match.
    let (mut users, mut waits) = (vec![Vec::new(); rules.len()], vec![0; rules.len()]);
    for (user, (_, body)) in rules.iter().enumerate() {
        for token in body {
            if let Token::Name(name) = token {
                users[number(*name)?].push(user);
                waits[user] += 1;
            }
        }
    }
    let mut regular: Vec<_> = (0..rules.len()).filter(|&rule| waits[rule] == 0).collect();
    while let Some(rule) = regular.pop() {
        for &user in &users[rule] {
            waits[user] -= 1;
            regular.extend((waits[user] == 0).then_some(user));
        }
    }

    let name = |rule: usize| format!("{}{rule}", if waits[rule] == 0 { 'R' } else { 'r' });
    let mut lark = format!("start: {}\n", name(number("root")?));
    for (rule, (_, body)) in rules.iter().enumerate() {
        lark += &format!("{}: \"\"", name(rule));
        for token in body {
            match token {
                Token::Name(used) => lark += &format!(" {}", name(number(*used)?)),
                // GBNF lets an alternative be empty.
                Token::Lark(text) if text == "|" || text == "(" => lark += &format!(" {text} \"\""),
                Token::Lark(text) => lark += &format!(" {text}"),
                Token::Defines => {}
            }
        }
        lark.push('\n');
    }
    Ok(lark)
}

fn is_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_".contains(character)
}

fn tokenize(mut text: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let start = text;
        text = &text[first.len_utf8()..];
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            '#' => {
                text = text.trim_start_matches(|character| character != '\n');
                continue;
            }
            ':' if text.starts_with(":=") => {
                text = &text[2..];
                Token::Defines
            }
            '"' => Token::Lark(match characters(&mut text, '"')? {
                literal if literal.is_empty() => "\"\"".into(),
                literal => format!("/{literal}/"),
            }),
            '[' => Token::Lark(format!("/[{}]/", characters(&mut text, ']')?)),
            '.' => Token::Lark("/(?s:.)/".into()),
            '{' => {
                let (counts, rest) = text.split_once('}').ok_or_else(|| error!(Input, "the grammar lacks a `}}`"))?;
                text = rest;
                Token::Lark(format!("{{{}}}", counts.split_whitespace().collect::<String>()))
            }
            '(' | ')' | '|' | '*' | '+' | '?' => Token::Lark(first.into()),
            _ if is_name(first) => {
                text = text.trim_start_matches(is_name);
                Token::Name(&start[..start.len() - text.len()])
            }
            _ => bail!(Input, "the grammar has an unexpected {first:?}"),
        });
    }
    Ok(tokens)
}

/// Reads a literal or a class up to `close`, and writes it for a regular expression.
fn characters(text: &mut &str, close: char) -> Result<String> {
    let (mut rest, mut regex) = (text.chars(), String::new());
    let mut next = || rest.next().ok_or_else(|| error!(Input, "the grammar lacks a closing `{close}`"));
    loop {
        let code = match next()? {
            character if character == close => break,
            syntax @ ('^' | '-') if close == ']' && (syntax == '-' || regex.is_empty()) => {
                regex.push(syntax);
                continue;
            }
            '\\' => match next()? {
                'n' => 10,
                'r' => 13,
                't' => 9,
                kind @ ('x' | 'u' | 'U') => {
                    let length =
                        [('x', 2), ('u', 4)].into_iter().find(|(known, _)| *known == kind).map_or(8, |(_, n)| n);
                    let digits = (0..length).map(|_| next()).collect::<Result<String>>()?;
                    u32::from_str_radix(&digits, 16)
                        .map_err(|_| error!(Input, "the grammar has the escape \\{kind}{digits}"))?
                }
                other if other.is_ascii_punctuation() => other.into(),
                other => bail!(Input, "the grammar has the escape \\{other}"),
            },
            character => character.into(),
        };
        let _ = write!(regex, "\\x{{{code:x}}}");
    }
    *text = rest.as_str();
    Ok(regex)
}
