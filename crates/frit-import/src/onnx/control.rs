//! `If`, `Loop` and `Scan`.
//!
//! Each becomes control flow in the graph. Where that cannot be, as with branches of different ranks or a loop that
//! grows a sequence, the graph is specialized for the condition, and the branch or the trips are written out.

use std::collections::BTreeMap;

use frit_base::{Result, bail, ensure, error};
use frit_ir::{DType, Dim, Id, Op, Tensor, Value};

use super::body::{Body, free_names};
use super::node::{Node, axis_of, move_axis, scalar};
use super::ops::Rule::{self, Items, Many};
use super::proto::GraphProto;
use super::scope::{Item, Scope};
use super::tensor;

/// The most trips of a loop that are written out.
const MAX_UNROLLED: i64 = 4096;

pub const OPS: &[(&str, Rule)] = &[("If", Items(branch)), ("Loop", Items(repeat)), ("Scan", Many(scan))];

fn tensors(items: &[Item]) -> Result<Vec<Id>> {
    items.iter().map(Item::tensor).collect()
}

fn branch(n: &Node<'_>) -> Result<Vec<Item>> {
    let (site, condition) = (n.scope.site, scalar(n.input(0)?));
    let graphs: [&GraphProto; 2] = [n.need("then_branch")?, n.need("else_branch")?];
    if n.known(condition).is_none()
        && let Ok((op, arguments, count)) = both_branches(n, graphs)
    {
        return site.items(n.graph.apply_many(op, &[vec![condition], arguments].concat(), count));
    }
    let taken = usize::from(n.int(condition)? == 0);
    Scope::within(n, site, taken).call(graphs[taken], Vec::new())
}

/// The op that chooses between two graphs, its arguments, and the number of its results.
fn both_branches<'g>(n: &'g Node<'g>, graphs: [&'g GraphProto; 2]) -> Result<(Op, Vec<Value<'g>>, usize)> {
    let names = &free_names(graphs[0]) | &free_names(graphs[1]);
    let translate = |graph| {
        let mut body = Body::new(n);
        body.capture(&names)?;
        let results = tensors(&body.site.translation.conditionally(|| body.scope().call(graph, Vec::new()))?)?;
        Result::<_>::Ok((body, results))
    };
    let ((then, mut firsts), (otherwise, mut seconds)) = (translate(graphs[0])?, translate(graphs[1])?);
    ensure!(firsts.len() == seconds.len(), Format, "its branches differ in their number of outputs");
    for (first, second) in firsts.iter_mut().zip(&mut seconds) {
        let (a, b) = (then.site.graph.value(*first), otherwise.site.graph.value(*second));
        ensure!((a.dtype(), a.ty().rank()) == (b.dtype(), b.ty().rank()), Graph, "its branches differ in type");
        // A size on which they differ becomes a symbol that both measure.
        let shape = Vec::from_iter(a.shape().into_iter().zip(b.shape()).map(|(own, other)| {
            if own == other {
                return own;
            }
            let name = then.site.symbols().fresh("branch");
            a.graph().size(own).measure(&name);
            b.graph().size(other).measure(&name)
        }));
        if shape != a.shape() {
            (*first, *second) = (then.site.id(a.conform(&shape))?, otherwise.site.id(b.conform(&shape))?);
        }
    }
    let ((then, arguments), (otherwise, _)) = (then.finish(&firsts)?, otherwise.finish(&seconds)?);
    Ok((Op::If { then, otherwise }, arguments, firsts.len()))
}

fn repeat(n: &Node<'_>) -> Result<Vec<Item>> {
    let (limit, condition) = (n.optional(0).map(scalar), n.optional(1).map(scalar));
    let carried = n.items.get(2..).unwrap_or_default().to_vec();
    Trips { n, graph: n.need("body")?, limit, condition, carried, scanned: Vec::new() }.run("trip")
}

fn scan<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    if n.opset >= 9 {
        return scan_one(n, n.all_inputs()?, "scan_input_directions", 0);
    }
    // In opset 8, everything has a batch axis in front.
    ensure!(n.optional(0).is_none(), Unsupported, "sequences of different lengths are not supported in opset 8");
    let inputs = (1..n.items.len()).map(|index| n.input(index)).collect::<Result<Vec<_>>>()?;
    let (batch, mut results) = (n.fixed(&n.input(1)?.dim(0))?, vec![Vec::new(); n.output_count()]);
    ensure!(batch as i64 <= MAX_UNROLLED, Limit, "a batch is larger than {MAX_UNROLLED}");
    for index in 0..batch {
        let rows = inputs.iter().map(|x| x.slice(0, index, 1).squeeze(0)).collect();
        results
            .iter_mut()
            .zip(scan_one(n, rows, "directions", index)?)
            .for_each(|(all, row)| all.push(row.unsqueeze(0)));
    }
    results.iter().map(|rows| n.concat(rows, 0)).collect()
}

fn scan_one<'g>(n: &Node<'g>, mut inputs: Vec<Value<'g>>, directions: &str, row: usize) -> Result<Vec<Value<'g>>> {
    let count: usize = n.need("num_scan_inputs")?;
    ensure!((1..=inputs.len()).contains(&count), Format, "it cannot scan {count} of {} inputs", inputs.len());
    let setting = |name: &str, index: usize| Result::<i64>::Ok(n.get(name, vec![0i64])?.get(index).map_or(0, |it| *it));
    let turned = |x: Value<'g>, direction: i64| match direction {
        0 => x,
        _ => x.gather(0, -n.graph.iota(x.dim(0)) + (x.dim(0) - 1)),
    };
    let mut scanned = inputs.split_off(inputs.len() - count);
    for (index, x) in scanned.iter_mut().enumerate() {
        let axis = axis_of(setting("scan_input_axes", index)?, x.ty().rank())?;
        *x = turned(move_axis(*x, axis, 0), setting(directions, index)?);
    }
    let len = scanned[0].dim(0);
    let scanned = scanned.into_iter().map(|x| n.conform_axis(x, 0, &len)).collect();
    let (limit, carried) = (Some(n.graph.size(len)), n.scope.site.items(inputs.clone())?);
    let results = Trips { n, graph: n.need("body")?, limit, condition: None, carried, scanned }.run(row)?;
    let mut results = Vec::from_iter(tensors(&results)?.into_iter().map(|id| n.graph.value(id)));
    for (index, x) in results.iter_mut().skip(inputs.len()).enumerate() {
        let axis = axis_of(setting("scan_output_axes", index)?, x.ty().rank())?;
        *x = move_axis(turned(*x, setting("scan_output_directions", index)?), 0, axis);
    }
    Ok(results)
}

/// A `Loop`, or if it has inputs to go through, a `Scan`.
struct Trips<'n, 'g> {
    n: &'n Node<'g>,
    graph: &'g GraphProto,
    limit: Option<Value<'g>>,
    condition: Option<Value<'g>>,
    carried: Vec<Item>,
    /// Each gives the body one entry of its first axis on each trip.
    scanned: Vec<Value<'g>>,
}

/// What one trip gives.
struct Trip<'a> {
    goes_on: Value<'a>,
    carried: Vec<Item>,
    collected: Vec<Id>,
}

impl Trips<'_, '_> {
    /// The carried values at the end, and then those that are collected from every trip.
    fn run(&self, label: impl std::fmt::Display) -> Result<Vec<Item>> {
        self.n.scope.site.translation.conditionally(|| self.rolled()).or_else(|_| self.unrolled(&label.to_string()))
    }

    fn trip<'a>(
        &'a self,
        scope: Scope<'a>,
        index: Value<'a>,
        carried: Vec<Item>,
        scanned: &[Value<'a>],
    ) -> Result<Trip<'a>> {
        let (site, is_loop) = (scope.site, scanned.is_empty());
        let always = site.graph.scalar(DType::Bool, 1.0);
        let arguments = if is_loop {
            // Some exporters declare these two as vectors of one element.
            let declared = self.graph.inputs.iter().map(|it| it.tensor()?.shape.as_ref().map(|shape| shape.axes.len()));
            let given = [index, always]
                .into_iter()
                .zip(declared)
                .map(|(x, rank)| if rank == Some(1) { x.unsqueeze(0) } else { x });
            [site.items(given.collect())?, carried].concat()
        } else {
            [carried, site.items(scanned.iter().map(|x| x.gather(0, index)).collect())?].concat()
        };
        let results = scope.call(self.graph, arguments)?;
        let needed = usize::from(is_loop) + self.carried.len();
        let (next, collected) =
            results.split_at_checked(needed).ok_or_else(|| error!(Format, "its body needs {needed} outputs"))?;
        let goes_on = if is_loop { scalar(site.graph.value(next[0].tensor()?)) } else { always };
        Ok(Trip { goes_on, carried: next[usize::from(is_loop)..].to_vec(), collected: tensors(collected)? })
    }

    fn rolled(&self) -> Result<Vec<Item>> {
        let (n, site, names) = (self.n, self.n.scope.site, free_names(self.graph));
        let initial = Vec::from_iter(tensors(&self.carried)?.into_iter().map(|id| n.graph.value(id)));
        let limit = self.limit.unwrap_or(n.graph.size(i64::MAX));
        // The axes of carried values that have been seen to change, each with a symbol for its size.
        let mut changing = BTreeMap::<(usize, usize), Dim>::new();
        loop {
            let mut body = Body::new(n);
            let (index, mut carried) = (body.argument(n.graph.size(0), &[])?, Vec::new());
            for (place, x) in initial.iter().enumerate() {
                let size = |(axis, dim): (usize, Dim)| changing.get(&(place, axis)).cloned().unwrap_or(dim);
                carried.push(body.argument(*x, &Vec::from_iter(x.shape().into_iter().enumerate().map(size)))?);
            }
            let fixed = [limit].iter().chain(&self.scanned).map(|&x| body.borrow(x)).collect::<Result<Vec<_>>>()?;
            body.capture(&names)?;

            let inner = &body.site.graph;
            let (index, fixed) = (inner.value(index), Vec::from_iter(fixed.into_iter().map(|id| inner.value(id))));
            let trip =
                self.trip(body.scope(), index, carried.iter().copied().map(Item::Tensor).collect(), &fixed[1..])?;
            let (next, seen) = (tensors(&trip.carried)?, changing.len());
            for (place, (&before, &after)) in carried.iter().zip(&next).enumerate() {
                let (before, after) = (inner.value(before).ty(), inner.value(after).ty());
                ensure!(
                    (before.dtype, before.rank()) == (after.dtype, after.rank()),
                    Graph,
                    "a value changes its type"
                );
                for axis in (0..before.rank()).filter(|&axis| before.shape[axis] != after.shape[axis]) {
                    changing.entry((place, axis)).or_insert_with(|| site.symbols().fresh("carried").into());
                }
            }
            if changing.len() > seen {
                continue;
            }

            let counted =
                body.site.always(trip.goes_on) && self.condition.is_none_or(|condition| site.always(condition));
            let head = [body.site.id((index + 1).less(fixed[0]) & trip.goes_on)?, body.site.id(index + 1)?];
            let (stacked, results) = (trip.collected.len(), [&head[..], &next, &trip.collected].concat());
            let (body, arguments) = body.finish(&results)?;
            let starts = self.condition.into_iter().fold(limit.greater(0), |a, b| a & b);
            let op = Op::While { body, trips: (stacked > 0).then(|| site.symbols().fresh("trips")), stacked };
            let mut results =
                n.graph.apply_many(op, &[vec![starts], arguments].concat(), results.len() - 1).split_off(1);
            if let Some(count) = self.limit.and_then(|limit| n.symbolic(limit)).filter(|_| counted) {
                let count = n.positive_part(&count);
                results.iter_mut().skip(next.len()).for_each(|x| *x = n.conform_axis(*x, 0, &count));
            }
            return site.items(results);
        }
    }

    fn unrolled(&self, label: &str) -> Result<Vec<Item>> {
        let (n, site) = (self.n, self.n.scope.site);
        let limit = self.limit.map_or(Ok(i64::MAX), |limit| n.int(limit))?;
        let declared = self.graph.outputs.iter().skip(usize::from(self.scanned.is_empty()) + self.carried.len());
        let mut stacks = Vec::from_iter(declared.map(|output| (output, Vec::new())));
        let (mut carried, mut goes_on) = (self.carried.clone(), site.items(self.condition.into_iter().collect())?);
        for index in 0..limit {
            if let [Item::Tensor(id)] = goes_on[..]
                && n.int(n.graph.value(id))? == 0
            {
                break;
            }
            if index == MAX_UNROLLED {
                bail!(Limit, "it has to be written out, and has more than {MAX_UNROLLED} trips");
            }
            let scope = Scope::within(n, site, format_args!("{label}.{index}"));
            let trip = self.trip(scope, n.graph.constant(Tensor::scalar(index)), carried, &self.scanned)?;
            stacks
                .iter_mut()
                .zip(trip.collected)
                .for_each(|((_, stack), id)| stack.push(n.graph.value(id).unsqueeze(0)));
            (carried, goes_on) = (trip.carried, site.items(vec![trip.goes_on])?);
        }
        let stacks = stacks.into_iter().map(|(output, stack)| match output.tensor() {
            Some(ty) if stack.is_empty() => Ok(n.full(tensor::dtype(ty.code)?, &[0.into()], 0.0)),
            _ => n.concat(&stack, 0),
        });
        Ok([carried, site.items(stacks.collect::<Result<_>>()?)?].concat())
    }
}
