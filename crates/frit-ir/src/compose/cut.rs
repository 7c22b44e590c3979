//! Taking some of a function's nodes as a function of their own.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use frit_base::{Result, bail, ensure, unknown};

use super::{Names, sources};
use crate::{Function, Id, Name, Node, Op};

/// What it takes to compute the values called `outputs` from those called `inputs`.
pub(crate) fn extract(whole: &Function, inputs: &[&str], outputs: &[&str]) -> Result<Function> {
    let find = |names: &[&str]| -> Result<Vec<(Name, Id)>> {
        names.iter().map(|&name| Ok((name.into(), find(whole, name)?))).collect()
    };
    let (inputs, outputs, mut cutter) = (find(inputs)?, find(outputs)?, Cutter::new(whole));
    for (name, id) in &inputs {
        ensure!(cutter.names.insert(*id, name.clone()).is_none(), Graph, "the value '{name}' is given twice");
        cutter.taken.reserve(name);
        cutter.sources.extend(whole.ty(*id).symbols().map(|symbol| (symbol.clone(), *id)));
    }
    let given: Vec<Id> = inputs.iter().map(|&(_, id)| id).collect();
    let wanted: Vec<Id> = outputs.iter().map(|&(_, id)| id).collect();
    let members = cutter.reach(wanted.clone(), &given.iter().copied().collect());
    let mut piece = cutter.cut(&members, given, &wanted)?;
    outputs.into_iter().for_each(|(name, id)| piece.output(name, id));
    Ok(piece.function)
}

/// The value with this name, before which its scope and a `/` may stand.
fn find(function: &Function, name: &str) -> Result<Id> {
    let mut named: Vec<(String, Id)> = function.outputs.iter().map(|(name, id)| (name.to_string(), *id)).collect();
    for (index, node) in function.nodes().iter().enumerate().filter(|(_, node)| node.types.len() == 1) {
        let Some(title) = node.title() else { continue };
        let scoped = node.scope.as_ref().map(|scope| format!("{scope}/{title}"));
        named.extend(scoped.into_iter().chain([title.to_string()]).map(|name| (name, Id::of(index))));
    }
    let found: BTreeSet<Id> = named.iter().filter(|(other, _)| other == name).map(|&(_, id)| id).collect();
    ensure!(found.len() < 2, Graph, "{} values are called '{name}'; put the scope and a '/' before it", found.len());
    let Some(&id) = found.first() else {
        bail!(Graph, "{}", unknown("value", name, named.iter().map(|(name, _)| name)))
    };
    Ok(id)
}

/// The nodes of each key, as functions that can run in order. A key has several if its nodes wait for a later one's.
/// `key` is given each node with its index. The parts hand values on by name.
pub fn partition<K: Clone + Eq + Hash>(
    whole: &Function,
    mut key: impl FnMut(usize, &Node) -> K,
) -> Result<Vec<(K, Function)>> {
    let mut cutter = Cutter::new(whole);
    let results: HashSet<usize> = whole.outputs.iter().map(|(_, id)| id.node).collect();
    let roots =
        whole.nodes().iter().enumerate().filter(|(index, node)| node.op.writes_state() || results.contains(index));
    let live = cutter.reach(roots.map(|(index, _)| Id::of(index)).collect(), &HashSet::new());

    let mut groups: Vec<(K, BTreeSet<usize>)> = Vec::new();
    let (mut latest, mut owners) = (HashMap::<K, usize>::new(), HashMap::new());
    let mut homes = vec![0; whole.nodes().len()];
    for index in live.into_iter().filter(|&index| !whole.nodes()[index].op.is_leaf()) {
        let node = &whole.nodes()[index];
        let (key, needs) = (key(index, node), cutter.needs(node));
        let earliest = needs.iter().map(|id| homes[id.node]).max().unwrap_or(0);
        let home = latest.get(&key).copied().filter(|&home| home >= earliest).unwrap_or(groups.len());
        if home == groups.len() {
            latest.insert(key.clone(), home);
            groups.push((key, BTreeSet::new()));
        }
        for &state in node.op.states() {
            let name = &whole.states[state].name;
            ensure!(*owners.entry(state).or_insert(home) == home, Graph, "two parts would share the state '{name}'");
        }
        homes[index] = home;
        groups[home].1.extend(needs.iter().filter(|&&id| is_stored(whole.node(id))).map(|id| id.node).chain([index]));
    }
    if groups.is_empty() {
        groups.extend(whole.outputs.first().map(|&(_, id)| (key(id.node, whole.node(id)), BTreeSet::new())));
    }
    // The first part has the inputs of the whole, so that merging restores their order.
    let mut given: Vec<Id> = (0..homes.len()).map(Id::of).filter(|&id| is_input(whole.node(id))).collect();
    groups[0].1.extend(results.into_iter().filter(|&index| is_stored(&whole.nodes()[index])));

    let mut pieces: Vec<Piece> = Vec::new();
    for (_, members) in &groups {
        pieces.push(cutter.cut(members, std::mem::take(&mut given), &[])?);
    }
    whole.outputs.iter().for_each(|(name, id)| pieces[homes[id.node]].output(name.clone(), *id));
    let crossing: BTreeSet<Id> = cutter.names.keys().copied().filter(|&id| !is_input(whole.node(id))).collect();
    crossing.into_iter().for_each(|id| pieces[homes[id.node]].output(cutter.name(id), id));
    for (piece, (_, members)) in pieces.iter_mut().zip(&groups).filter(|(piece, _)| piece.function.outputs.is_empty()) {
        // It only writes state, but a function must give something.
        members.last().map(|&index| Id::of(index)).into_iter().for_each(|id| piece.output(cutter.name(id), id));
    }
    Ok(groups.into_iter().zip(pieces).map(|((key, _), piece)| (key, piece.function)).collect())
}

fn is_input(node: &Node) -> bool {
    matches!(node.op, Op::Input { .. })
}

/// Params and constants are copied to every part that reads them.
fn is_stored(node: &Node) -> bool {
    node.op.is_leaf() && !is_input(node)
}

struct Piece {
    function: Function,
    /// Where each value of the whole is in the piece.
    copies: HashMap<Id, Id>,
}

impl Piece {
    fn output(&mut self, name: Name, id: Id) {
        self.function.outputs.push((name, self.copies[&id]));
    }
}

struct Cutter<'f> {
    whole: &'f Function,
    sources: HashMap<Name, Id>,
    /// The name of each value that is an input of a piece.
    names: HashMap<Id, Name>,
    taken: Names,
}

impl<'f> Cutter<'f> {
    fn new(whole: &'f Function) -> Self {
        let declared = whole.inputs().into_iter().chain(whole.params()).map(|(name, _)| name);
        let taken = Names::new(declared.chain(whole.outputs.iter().map(|(name, _)| name.clone())));
        Self { whole, sources: sources(whole), names: HashMap::new(), taken }
    }

    fn name(&mut self, id: Id) -> Name {
        let node = self.whole.node(id);
        let new = || match node.title() {
            Some(name) if is_input(node) => name.clone(),
            title => self.taken.fresh(title.map_or(node.op.label(), |name| name)),
        };
        self.names.entry(id).or_insert_with(new).clone()
    }

    /// A node's inputs, and the values that its symbols are measured on.
    fn needs(&self, node: &Node) -> Vec<Id> {
        let mut needs = node.inputs.clone();
        node.op.for_each_symbol(&mut |symbol| needs.extend(self.sources.get(symbol)));
        needs
    }

    /// The nodes, other than inputs, that `wanted` depends on if the `given` values are known.
    /// Whatever uses a state depends on all that write it, if only in the next run.
    fn reach(&self, mut wanted: Vec<Id>, given: &HashSet<Id>) -> BTreeSet<usize> {
        let mut writers = vec![Vec::new(); self.whole.states.len()];
        for (index, node) in self.whole.nodes().iter().enumerate().filter(|(_, node)| node.op.writes_state()) {
            node.op.states().into_iter().for_each(|&state| writers[state].push(index));
        }
        let (mut members, mut pending) = (BTreeSet::new(), Vec::new());
        loop {
            pending.extend(wanted.drain(..).filter(|id| !given.contains(id)).map(|id| id.node));
            let Some(index) = pending.pop() else { return members };
            let node = &self.whole.nodes()[index];
            if !is_input(node) && members.insert(index) {
                wanted = self.needs(node);
                node.op.states().into_iter().for_each(|&state| pending.append(&mut writers[state]));
            }
        }
    }

    /// `given`, and then each other value that the `members` or the `wanted` values need from outside.
    fn boundary(&self, members: &BTreeSet<usize>, mut given: Vec<Id>, wanted: &[Id]) -> Vec<Id> {
        let nodes = || members.iter().map(|&index| &self.whole.nodes()[index]);
        let mut outside: BTreeSet<Id> = nodes().flat_map(|node| &node.inputs).chain(wanted).copied().collect();
        given.iter().for_each(|id| _ = outside.remove(id));
        given.extend(outside.into_iter().filter(|id| !members.contains(&id.node)));

        // A symbol that is no axis of an input brings in the value that it is measured on.
        let mut measured: HashSet<&Name> = given.iter().flat_map(|&id| self.whole.ty(id).symbols()).collect();
        let mut used = Vec::new();
        nodes().for_each(|node| node.op.for_each_symbol(&mut |symbol| used.push(symbol.clone())));
        let note = |id: Id, used: &mut Vec<Name>| {
            self.whole.ty(id).shape.iter().for_each(|dim| dim.for_each_symbol(&mut |symbol| used.push(symbol.clone())));
        };
        given.iter().for_each(|&id| note(id, &mut used));
        while let Some(symbol) = used.pop() {
            let source = self.sources.get(&symbol).filter(|&&id| self.whole.has(id) && !members.contains(&id.node));
            if let Some(&id) = source.filter(|_| !measured.contains(&symbol)) {
                measured.extend(self.whole.ty(id).symbols());
                note(id, &mut used);
                if !given.contains(&id) {
                    given.push(id);
                }
            }
        }
        given
    }

    fn cut(&mut self, members: &BTreeSet<usize>, given: Vec<Id>, wanted: &[Id]) -> Result<Piece> {
        let (whole, mut function) = (self.whole, Function::default());
        let (mut copies, mut states) = (HashMap::new(), HashMap::new());
        let boundary = self.boundary(members, given, wanted);
        for &id in &boundary {
            let input = Op::Input { name: self.name(id), ty: whole.ty(id).clone() };
            copies.insert(id, function.push(Node::new(input, Vec::new()))?);
        }
        // A size that comes in as a number is measured again, unless an axis has it.
        let axes: HashSet<&Name> = boundary.iter().flat_map(|&id| whole.ty(id).symbols()).collect();
        for &id in &boundary {
            if matches!(&whole.node(id).op, Op::Measure { size } if !axes.contains(size)) {
                function.push(Node::new(whole.node(id).op.clone(), vec![copies[&id]]))?;
            }
        }
        for &index in members {
            let node = &whole.nodes()[index];
            let mut op = node.op.clone();
            for state in op.states_mut() {
                *state = *states.entry(*state).or_insert_with(|| {
                    function.states.push(whole.states[*state].clone());
                    function.states.len() - 1
                });
            }
            let copy = function.push(node.like(op, node.inputs.iter().map(|id| copies[id]).collect()))?;
            whole
                .results(index)
                .into_iter()
                .for_each(|id| _ = copies.entry(id).or_insert(Id { node: copy.node, ..id }));
        }
        Ok(Piece { function, copies })
    }
}
