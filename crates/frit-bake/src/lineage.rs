//! Noting what each pass does to the source's weights, so that training can refuse those that are no longer they.

use std::collections::{BTreeMap, HashMap};

use frit_base::Result;
use frit_ir::{Function, Id, Weight};
use frit_opt::weights::Equals;
use frit_package::{Alteration, Change, Lineage, named_floats};

use crate::Pass;

/// Adds to `lineage` what `pass` did in making `new` of `old`.
pub(crate) fn note(lineage: &mut Lineage, pass: Pass, old: &Function, new: &Function) -> Result<()> {
    let (before, after) = (named_floats(old), named_floats(new));
    let shared = if pass == Pass::Share { shared(old)? } else { Vec::new() };
    let (old_uses, new_uses) = (uses(old), uses(new));
    for (&name, places) in &before {
        let is_scalar = old.ty(Id::of(places[0])).rank() == 0;
        if !after.contains_key(name) && (lineage.tables.remove(name) || is_scalar) {
            continue;
        }
        let count = |uses: &[usize], places: &[usize]| places.iter().map(|&place| uses[place]).sum::<usize>();
        let is_kept =
            |&now: &usize| places.iter().any(|&then| same(old.constant(Id::of(then)), new.constant(Id::of(now))));
        let how = match (pass, after.get(name)) {
            (Pass::Share, _) if places.iter().any(|&place| shared[place]) => Change::Shared,
            (_, None) => Change::Folded,
            (Pass::Affine | Pass::Scales, Some(now)) if !now.iter().all(is_kept) => Change::Folded,
            (Pass::DeadUnits, Some(now)) if !now.iter().all(is_kept) => Change::Narrowed,
            (_, Some(now)) if now.len() > places.len() => Change::Copied,
            // It is still there for some readers, while others have a result that was computed from it.
            (Pass::Fold | Pass::Affine | Pass::Scales, Some(now))
                if count(&new_uses, now) < count(&old_uses, places) =>
            {
                Change::Folded
            }
            _ => continue,
        };
        lineage.altered.entry(name.into()).or_insert(Alteration { pass: pass.to_string(), how });
    }
    // A computed constant has the name of the op that gave it.
    lineage.tables.extend(after.into_keys().filter(|name| !before.contains_key(name)).map(String::from));
    Ok(())
}

/// For each node, how often its results are read.
fn uses(function: &Function) -> Vec<usize> {
    let mut counts = vec![0; function.nodes().len()];
    let outputs = function.outputs.iter().map(|(_, id)| id);
    function.nodes().iter().flat_map(|node| &node.inputs).chain(outputs).for_each(|id| counts[id.node] += 1);
    counts
}

/// Whether two constants are clones, which takes no reading to tell.
fn same(a: Option<&Weight>, b: Option<&Weight>) -> bool {
    match (a, b) {
        (Some(Weight::Dense(a)), Some(Weight::Dense(b))) => std::ptr::eq(a.bytes(), b.bytes()),
        _ => a == b,
    }
}

/// For each node, whether it is a constant that is equal to one of another name.
fn shared(function: &Function) -> Result<Vec<bool>> {
    let mut alike = HashMap::<_, Vec<usize>>::new();
    for (index, node) in
        function.nodes().iter().enumerate().filter(|&(index, _)| function.constant(Id::of(index)).is_some())
    {
        alike.entry(&node.types[0]).or_default().push(index);
    }
    let (suspects, mut constants) =
        (Vec::from_iter(alike.into_values().filter(|it| it.len() > 1).flatten()), Function::default());
    for &index in &suspects {
        let id = constants.push(function.nodes()[index].clone())?;
        constants.outputs.push((index.to_string().into(), id));
    }
    let mut groups = BTreeMap::<Id, Vec<usize>>::new();
    for (&index, (_, id)) in suspects.iter().zip(Equals::default().share(&constants)?.outputs) {
        groups.entry(id).or_default().push(index);
    }
    let (name, mut shared) = (|index: usize| &function.nodes()[index].name, vec![false; function.nodes().len()]);
    let mixed = groups.into_values().filter(|group| group.iter().any(|&index| name(index) != name(group[0])));
    mixed.flatten().for_each(|index| shared[index] = true);
    Ok(shared)
}
