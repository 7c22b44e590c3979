//! Values of the graph, as they relate to what layers store.
//!
//! Transposes and arithmetic with constants wait in a view, because the next layer can often take them into its weights.

use std::collections::HashMap;
use std::rc::Rc;

use frit_ir::Id;

use super::facts::{Facts, Found};
use crate::c::geometry::{Filter, Grid, straight, strides_of};
use crate::c::layer::{Affine, Kind, Layer, UNBOUNDED};

#[derive(Clone)]
pub struct View {
    pub layer: usize,
    /// Where each element is in the layer's result, unless all are in place.
    pub order: Option<Rc<[usize]>>,
    /// What is still to be done to the layer's result, along which it repeats.
    pub affine: Rc<[Affine]>,
    /// Whether nothing else sees the layer's result, so that the layer may be changed.
    is_sole: bool,
}

impl View {
    fn of(layer: usize) -> Self {
        Self { layer, order: None, affine: [Affine::NONE].into(), is_sole: true }
    }

    pub fn place(&self, element: usize) -> usize {
        self.order.as_ref().map_or(element, |order| order[element])
    }

    /// What is still to be done to an element.
    pub fn pending(&self, element: usize) -> Affine {
        self.affine[self.place(element) % self.affine.len()]
    }

    /// This view's `elements`, in that order.
    pub fn reordered(self, elements: &[usize]) -> Self {
        let order: Rc<[usize]> = elements.iter().map(|&element| self.place(element)).collect();
        Self { order: (!order.is_sorted()).then_some(order), ..self }
    }
}

/// The shortest start of `steps` that they are repetitions of.
fn period(steps: &[Affine]) -> Rc<[Affine]> {
    let repeats = |&len: &usize| steps.len().is_multiple_of(len) && steps[len..] == steps[..steps.len() - len];
    steps[..(1..steps.len()).find(repeats).unwrap_or(steps.len())].into()
}

/// The layers so far, and a view for each value that has been reached.
pub struct Views<'f> {
    pub facts: &'f Facts<'f>,
    pub layers: Vec<Layer>,
    views: HashMap<Id, View>,
    /// How often each node is used.
    uses: Vec<usize>,
}

impl<'f> Views<'f> {
    pub fn new(facts: &'f Facts<'f>, uses: Vec<usize>) -> Self {
        Self { facts, layers: Vec::new(), views: HashMap::new(), uses }
    }

    pub fn set(&mut self, id: Id, view: View) {
        self.views.insert(id, view);
    }

    pub fn get(&self, id: Id) -> Found<View> {
        let view = self.views.get(&id).ok_or("a constant in place of a computed value")?;
        Ok(View { is_sole: view.is_sole && self.uses[id.node] == 1, ..view.clone() })
    }

    /// Adds a layer whose result is `value`.
    pub fn push(&mut self, kind: Kind, inputs: &[usize], size: usize, value: Id) -> View {
        let title = self.facts.function.node(value).describe();
        self.layers.push(Layer { kind, inputs: inputs.to_vec(), size, bounds: UNBOUNDED, value, title });
        View::of(self.layers.len() - 1)
    }

    /// Whether the layer behind `view` can be changed to give `value`, as `absorb` tries to.
    pub fn extend(&mut self, view: &View, value: Id, absorb: impl FnOnce(&mut Layer) -> bool) -> bool {
        let layer = &mut self.layers[view.layer];
        let is_absorbed = view.is_sole && absorb(layer);
        if is_absorbed {
            layer.value = value;
        }
        is_absorbed
    }

    /// The view of `value`, each of whose elements is a `step` from that of `x`.
    pub fn mapped(&mut self, x: Id, value: Id, step: impl Fn(usize) -> Affine) -> Found<View> {
        let (view, mut steps) = (self.get(x)?, vec![Affine::NONE; self.facts.size(x)?]);
        (0..steps.len()).for_each(|element| steps[view.place(element)] = view.pending(element).then(step(element)));
        if !steps.iter().all(|step| step.factor.is_finite() && step.offset.is_finite()) {
            return Err("arithmetic with a constant that gives no finite result".into());
        }
        let affine = period(&steps);
        let is_absorbed = self.extend(&view, value, |layer| layer.absorb_affine(&affine));
        Ok(View { affine: if is_absorbed { [Affine::NONE].into() } else { affine }, ..view })
    }

    /// Adds a layer that does a view's arithmetic, and so gives `value`.
    pub fn scale(&mut self, view: View, value: Id) -> View {
        let (size, channels) = (self.layers[view.layer].size, view.affine.len());
        let filter = Filter::new(Grid::plain(1, size / channels), channels, channels, channels);
        let (weights, biases) = view.affine.iter().map(|step| (step.factor, step.offset)).unzip();
        View { order: view.order, ..self.push(Kind::Conv { filter, weights, biases }, &[view.layer], size, value) }
    }

    /// The view of a value, with no arithmetic left to do.
    pub fn settled(&mut self, id: Id) -> Found<View> {
        let view = self.get(id)?;
        if *view.affine != [Affine::NONE] {
            let scaled = self.scale(view, id);
            self.set(id, scaled);
        }
        self.get(id)
    }

    /// The view of a value, with each element in its place.
    pub fn arranged(&mut self, id: Id) -> Found<View> {
        let view = self.get(id)?;
        let Some(order) = &view.order else { return Ok(view) };
        let strides = strides_of(order).ok_or("a transpose of more than three runs of axes")?;
        let affine = period(&Vec::from_iter((0..order.len()).map(|element| view.pending(element))));
        let is_merged = self.extend(&view, id, |layer| match &mut layer.kind {
            Kind::Copy(own) if *own == straight(order.len()) => {
                *own = strides;
                true
            }
            _ => false,
        });
        let copy = if is_merged {
            View::of(view.layer)
        } else {
            self.push(Kind::Copy(strides), &[view.layer], order.len(), id)
        };
        self.set(id, View { affine, ..copy });
        self.get(id)
    }

    /// The view of a value that is just what a layer stores.
    pub fn stored(&mut self, id: Id) -> Found<View> {
        self.arranged(id)?;
        self.settled(id)
    }
}
