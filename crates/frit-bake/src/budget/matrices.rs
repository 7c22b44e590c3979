//! The weights that a budget is shared among, and their rounded forms.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use frit_base::{Context, Result};
use frit_engine::Tensors;
use frit_ir::{Function, Id};
use frit_opt::Substitute;
use frit_package::Package;
use frit_quant::{Format, GROUP, Packed};

use super::allot::Width;
use crate::Study;
use crate::meter::Meter;
use crate::rounding::{self, Basis, Moments};
use crate::stages::Stage;

/// Wider weights stay as they are, since their moments would take more than 8 GiB.
const MAX_COLUMNS: usize = 32_768;

/// The weights that meet one value, and so share its rotation.
struct Site {
    /// None for a table that is only looked up.
    activations: Option<Id>,
    members: Vec<usize>,
    basis: Option<Basis>,
}

pub(super) struct Matrix {
    pub source: Packed,
    pub name: String,
    site: usize,
    rounded: HashMap<u8, Packed>,
}

#[derive(Default)]
pub(super) struct Matrices {
    pub all: Vec<Matrix>,
    sites: Vec<Site>,
    by_identity: HashMap<usize, usize>,
}

impl Matrices {
    /// A weight with several readers belongs to the site of its first matmul.
    pub fn of(function: &Function) -> Self {
        let (mut readers, mut found, mut sites) = (frit_opt::readers(function), Self::default(), HashMap::new());
        readers.sort_by_key(|reader| reader.activations.is_none());
        for frit_opt::Reader { node, weight, activations } in readers {
            if !(GROUP..=MAX_COLUMNS).contains(&weight.columns()) || found.find(&weight).is_some() {
                continue;
            }
            let site = *sites.entry(activations.ok_or(node)).or_insert_with(|| {
                found.sites.push(Site { activations, members: Vec::new(), basis: None });
                found.sites.len() - 1
            });
            let name = function.node(function.nodes()[node].inputs[usize::from(activations.is_some())]).describe();
            found.sites[site].members.push(found.all.len());
            found.by_identity.insert(weight.identity(), found.all.len());
            found.all.push(Matrix { source: weight, name, site, rounded: HashMap::new() });
        }
        found
    }

    pub fn find(&self, weight: &Packed) -> Option<usize> {
        self.by_identity.get(&weight.identity()).copied()
    }

    /// Gives each site its basis. `quick` is the function with cheaper weights, node for node.
    pub fn calibrate(
        &mut self,
        study: &Study,
        quick: &Function,
        mut runs: Vec<Tensors>,
        meter: Meter<'_>,
    ) -> Result<()> {
        // The mark keeps these names apart from the function's own.
        let tap = |site: usize| format!("\0{site}");
        let mut tapped = quick.clone();
        tapped.outputs = self
            .sites
            .iter()
            .enumerate()
            .filter_map(|(index, site)| Some((tap(index).into(), site.activations?)))
            .collect();
        let stages = if tapped.outputs.is_empty() { Vec::new() } else { Stage::all(&tapped)? };
        for (done, stage) in stages.iter().enumerate() {
            meter.report(done, stages.len());
            let sites = stage.function.outputs.iter().filter_map(|(name, _)| name.strip_prefix('\0')?.parse().ok());
            let mut moments = sites.map(|site| Ok((site, self.moments(site)?))).collect::<Result<Vec<_>>>()?;
            let is_spent = |name: &String| !stages[done + 1..].iter().any(|later| later.takes(name));
            let spent: Vec<String> = moments.iter().map(|&(site, _)| tap(site)).filter(is_spent).collect();
            let mut runner = stage.compile(&study.cpu)?;
            for values in &mut runs {
                *values = runner.run(values)?;
                for (site, moments) in &mut moments {
                    let x = values[&tap(*site)].values()?;
                    moments
                        .add(&study.cpu, x)
                        .at(|| format!("the input of {}", self.all[self.sites[*site].members[0]].name))?;
                }
                spent.iter().for_each(|name| _ = values.remove(name));
            }
            moments.into_iter().try_for_each(|(site, moments)| self.settle(study, site, moments))?;
        }
        let tables: Vec<usize> = (0..self.sites.len()).filter(|&site| self.sites[site].basis.is_none()).collect();
        tables.into_iter().try_for_each(|site| self.settle(study, site, self.moments(site)?))
    }

    fn moments(&self, site: usize) -> Result<Moments> {
        Moments::new(self.all[self.sites[site].members[0]].source.columns())
    }

    fn settle(&mut self, study: &Study, site: usize, moments: Moments) -> Result<()> {
        let weights: Vec<&Packed> = self.sites[site].members.iter().map(|&member| &self.all[member].source).collect();
        self.sites[site].basis = Some(Basis::new(study, moments, &weights)?);
        Ok(())
    }

    /// What takes the place of a calibrated matrix at some width.
    pub fn rounded(&mut self, study: &Study, index: usize, width: Width) -> Result<Option<Substitute>> {
        let (Width::Bits(bits), Matrix { source, name, site, rounded }) = (width, &mut self.all[index]) else {
            return Ok(None);
        };
        let Some(basis) = &self.sites[*site].basis else { return Ok(None) };
        if let Entry::Vacant(entry) = rounded.entry(bits) {
            entry.insert(study.keep(&rounding::round(&study.cpu, source, basis, bits).at(|| name)?)?);
        }
        Ok(Some(Substitute {
            weight: rounded[&bits].clone(),
            rotation: Some(basis.rotation.clone()),
            int8: Some(true),
        }))
    }

    /// `package` with each matrix at its width.
    pub fn apply(&mut self, study: &Study, package: &Package, widths: &[Width], meter: Meter<'_>) -> Result<Package> {
        let mut chosen = Vec::new();
        for (index, &width) in widths.iter().enumerate() {
            meter.report(index, widths.len());
            chosen.push(self.rounded(study, index, width)?);
        }
        self.substituted(package, &chosen)
    }

    /// A package that is as large as [`apply`](Self::apply)'s can be, but whose weights hold nothing.
    pub fn mock_up(&self, package: &Package, widths: &[Width]) -> Result<Package> {
        let width_of = |site: &Site| self.all[site.members[0]].source.columns();
        let rotations: Vec<_> =
            self.sites.iter().zip(0..).map(|(site, seed)| rounding::blank_rotation(width_of(site), seed)).collect();
        let blank = |(matrix, width): (&Matrix, &Width)| {
            let &Width::Bits(bits) = width else { return Ok(None) };
            let weight = Packed::derived(matrix.source.shape(), Format::rung(bits), |_, _| Ok(()))?;
            Ok(Some(Substitute { weight, rotation: Some(rotations[matrix.site].clone()), int8: Some(true) }))
        };
        self.substituted(package, &self.all.iter().zip(widths).map(blank).collect::<Result<Vec<_>>>()?)
    }

    fn substituted(&self, package: &Package, chosen: &[Option<Substitute>]) -> Result<Package> {
        let mut package = package.clone();
        for function in package.functions.values_mut() {
            *function = frit_opt::substitute(function, &mut |weight| {
                Ok(self.find(weight).and_then(|index| chosen[index].clone()))
            })?;
        }
        Ok(package)
    }
}
