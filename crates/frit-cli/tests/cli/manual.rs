//! The manual quotes messages that exist, and its links lead somewhere.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The Rust below `path`, with each string literal on one line. Tests are left out, since they quote messages too.
fn source(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).iter().map(|entry| source(entry)).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") || path.ends_with("tests.rs") {
        return String::new();
    }
    let (text, mut joined, mut continues) = (fs::read_to_string(path).unwrap(), String::new(), false);
    for line in text.lines().take_while(|&line| line != "mod tests {") {
        let line = if continues { line.trim_start() } else { line };
        continues = line.ends_with('\\');
        joined.extend(line.strip_suffix('\\').map_or([line, "\n"], |start| [start, ""]));
    }
    joined.replace("\\\"", "\"")
}

/// Whether `line` has the fixed parts of `message`, in their order.
fn spells(line: &str, message: &str) -> bool {
    message.split('…').try_fold(line, |rest, part| rest.find(part).map(|at| &rest[at + part.len()..])).is_some()
}

/// A page's lines, less its blocks of code.
fn prose(page: &Path) -> Vec<String> {
    let (text, mut is_code) = (fs::read_to_string(page).unwrap(), false);
    let is_prose = |line: &&str| {
        is_code ^= line.trim_start().starts_with("```");
        !is_code
    };
    text.lines().filter(is_prose).map(Into::into).collect()
}

/// The names that GitHub gives to a page's headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for line in prose(page).iter().filter(|line| line.starts_with('#')) {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        let name = title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        let mut names = std::iter::once(name.clone()).chain((1..=anchors.len()).map(|n| format!("{name}-{n}")));
        anchors.insert(names.find(|name| !anchors.contains(name)).unwrap());
    }
    anchors
}

#[test]
fn quoted_messages_are_in_the_source() {
    let packages = ["crates", "bindings"].iter().flat_map(|folder| entries(&root().join(folder)));
    let source: String = packages.map(|package| source(&package.join("src"))).collect();
    let literals = Vec::from_iter(source.lines().filter(|line| line.contains('"') && !line.trim().starts_with("//")));

    let page = prose(&root().join("docs/troubleshooting.md"));
    let tables = page.split(String::is_empty).filter(|it| it.first().is_some_and(|it| it.starts_with("| Message |")));
    let cells = tables.flatten().map(|row| row.split('|').nth(1).unwrap());
    let mut messages = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(messages.len() > 60, "only {} messages were found on the page", messages.len());

    messages.retain(|message| !literals.iter().any(|line| spells(line, message)));
    assert!(messages.is_empty(), "docs/troubleshooting.md quotes what frit does not say: {messages:#?}");
}

#[test]
fn links_resolve() {
    let mut pages = entries(&root().join("docs"));
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.push(root().join("README.md"));

    let mut broken = Vec::new();
    for page in pages {
        let text = prose(&page).join("\n");
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).contains(anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
}
