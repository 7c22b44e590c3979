//! Putting models for different tasks in one package.

use std::path::Path;

use frit_base::{Context, Result, bail, ensure};
use frit_import::onnx::Source;
use frit_package::{Entry, Package};

use crate::{BakeReport, Totals};

/// One package of the `models`, each with the source that it came from. The one with the main entry holds the others.
pub(crate) fn join(mut models: Vec<(&Path, Package)>) -> Result<Package> {
    if models.len() == 1 {
        return Ok(models.remove(0).1);
    }
    let (mut members, mut tasks) = (Vec::new(), Vec::<(&str, &Path)>::new());
    for (source, mut model) in models {
        let is_fixed = Source::carried_by(&model).is_none();
        ensure!(
            is_fixed,
            Unsupported,
            "{} has a graph that depends on its inputs' values, so it needs a file of its own",
            source.display()
        );
        let companions = std::mem::take(&mut model.companions);
        for member in [Ok(model)].into_iter().chain(companions.iter().map(|it| it.package().cloned())) {
            let member = member.at(|| source.display())?;
            let main = member.main_entry().at(|| source.display())?.task();
            for task in member.entries.values().map(Entry::task) {
                if let Some((_, first)) = tasks.iter().find(|(taken, _)| *taken == task) {
                    let (first, second) = (first.display(), source.display());
                    bail!(Input, "{first} and {second} both have an entry for '{task}', and a package has one a task");
                }
                tasks.push((task, source));
            }
            members.push((Entry::TASKS.iter().position(|&task| task == main), member));
        }
    }
    members.sort_by_key(|&(rank, _)| rank);
    let sources = members.iter().flat_map(|(_, member)| member.sources.clone()).collect();
    let mut members = members.into_iter().map(|(_, member)| member);
    let host = members.next().unwrap_or_default();
    Ok(Package { companions: members.map(Into::into).collect(), sources, ..host })
}

/// Adds the report of a companion, which was baked by the same recipe.
pub(crate) fn add(report: &mut BakeReport, other: BakeReport) {
    let add = |sum: &mut Totals, more: Totals| {
        (sum.nodes, sum.bytes) = (sum.nodes + more.nodes, sum.bytes + more.bytes);
        sum.multiply_adds = sum.multiply_adds.saturating_add(more.multiply_adds);
    };
    for (pass, more) in report.passes.iter_mut().zip(other.passes) {
        pass.changed |= more.changed;
        add(&mut pass.before, more.before);
        add(&mut pass.after, more.after);
    }
    add(&mut report.before, other.before);
    add(&mut report.after, other.after);
    report.growth.extend(other.growth);
}
