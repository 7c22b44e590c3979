use frit_base::{Context, Progress, ProgressUnit, Result, ensure};
use frit_ir::Function;
use frit_opt::Substitute;
use frit_opt::weights::{self, Equals};
use frit_package::Package;
use frit_quant::{Format, Packed};

use crate::{BakeReport, Pass, PassReport, Profile, Totals, WeightsPolicy, lineage};

/// All that decides what a bake makes of a package.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// Which passes run.
    pub profile: Profile,
    /// Those of them that do not.
    pub skip: Vec<Pass>,
    /// The format to round weights to, whatever the profile.
    pub quant: Option<Format>,
    /// Whether to leave the weights ready for [`Study::fit`](crate::Study::fit), which rounds them.
    pub budgeted: bool,
    /// What becomes of weights that arrive packed.
    pub weights_policy: WeightsPolicy,
    /// Whether weights must stay as their source files hold them.
    pub linked: bool,
    /// Hears of each pass.
    pub progress: Progress,
}

impl Recipe {
    fn runs(&self, pass: Pass) -> bool {
        let asked = match pass {
            Pass::Quantize => self.quant.is_some() || self.budgeted,
            Pass::Bind => self.quant.is_some() || self.budgeted || self.weights_policy != WeightsPolicy::Keep,
            _ => false,
        };
        let harms = match pass {
            Pass::Codes | Pass::Ternary => self.weights_policy == WeightsPolicy::F32,
            // Uneven gains would widen the range that each block of a weight has to cover.
            Pass::Scales => self.runs(Pass::Quantize),
            _ => false,
        };
        let makes_weights = matches!(pass, Pass::Codes | Pass::Affine | Pass::DeadUnits | Pass::Ternary | Pass::Scales);
        (asked || pass.profile() <= self.profile)
            && !(self.skip.contains(&pass) || harms || self.linked && makes_weights)
    }

    /// Rewrites the package's functions. Weights are converted later, as they are read.
    pub fn apply(&self, package: &mut Package) -> Result<BakeReport> {
        ensure!(
            self.quant.is_none() && !self.budgeted || self.runs(Pass::Quantize),
            Input,
            "a budget or a type to quantize to needs the pass 'quantize'"
        );
        ensure!(
            self.quant.is_none() || !self.budgeted,
            Input,
            "a budget chooses its own encodings, so it takes no type to quantize to"
        );
        let converts = self.runs(Pass::Quantize) || self.weights_policy != WeightsPolicy::Keep;
        ensure!(!converts || self.runs(Pass::Bind), Input, "weights cannot be converted without the pass 'bind'");
        ensure!(
            !converts || !self.linked,
            Input,
            "linked weights stay in their source files, so they cannot be converted"
        );
        for (name, function) in &package.functions {
            function.verify().and_then(|()| function.bind(&package.weights)).at(|| format!("function '{name}'"))?;
        }

        let mut report = BakeReport::new(package);
        let passes: Vec<Pass> = Pass::ALL.iter().copied().filter(|&pass| self.runs(pass)).collect();
        let mut totals = Totals::of(package);
        for (done, &pass) in passes.iter().enumerate() {
            self.progress.report("optimizing", done as u64, passes.len() as u64, ProgressUnit::Steps);
            let (mut equals, mut changed) = (Equals::default(), false);
            for function in package.functions.values_mut() {
                let new = match pass {
                    Pass::Bind => self.widened(function.bind(&package.weights)?),
                    _ => self.run(pass, function, &mut equals),
                };
                let old = std::mem::replace(function, new.at(|| format!("pass '{pass}'"))?);
                if old != *function {
                    changed = true;
                    lineage::note(&mut package.lineage, pass, &old, function)?;
                }
            }
            if pass == Pass::Bind {
                package.drop_params();
            }
            if pass == Pass::Quantize && self.budgeted {
                continue;
            }
            if pass == Pass::Quantize && changed {
                package.card.fidelity = None;
            }
            let before = std::mem::replace(&mut totals, Totals::of(package));
            report.passes.push(PassReport { pass, changed, before, after: totals });
        }
        // Passes have made new weights for each function by itself.
        if package.functions.len() > 1 {
            let mut equals = Equals::default();
            for function in package.functions.values_mut().filter(|_| self.runs(Pass::Share) || converts) {
                *function = equals.share(function)?;
            }
        }
        self.progress.report("optimizing", 1, 1, ProgressUnit::Steps);
        report.finish(package);
        Ok(report)
    }

    fn widened(&self, function: Function) -> Result<Function> {
        if self.weights_policy == WeightsPolicy::F32 { weights::widen(&function) } else { Ok(function) }
    }

    fn run(&self, pass: Pass, function: &Function, equals: &mut Equals) -> Result<Function> {
        // Each pass clears away what it replaced, so that the next sees who really uses a weight.
        let tidy =
            |function: Function| if self.runs(Pass::DeadCode) { frit_opt::prune(&function) } else { Ok(function) };
        let fold = |function: &Function| match self.linked {
            true => tidy(weights::fold_weights(function, false)?),
            false => tidy(weights::lay_out(&weights::fold_weights(function, true)?)?),
        };
        match pass {
            Pass::Bind => Ok(function.clone()),
            Pass::Transposes => tidy(frit_opt::simplify_transposes(function)?),
            Pass::Fold => fold(function),
            Pass::Codes => weights::pack_codes(function),
            Pass::Share => equals.share(function),
            Pass::Raise if self.runs(Pass::Simplify) => frit_opt::raise(&frit_opt::simplify_arithmetic(function)?),
            Pass::Raise => frit_opt::raise(function),
            // Constants have been turned to meet the new layout, and convolutions have become matmuls.
            Pass::Layout if self.runs(Pass::Fold) => fold(&frit_opt::arrange(function)?),
            Pass::Layout => frit_opt::arrange(function),
            Pass::Affine => weights::fold_affine(function),
            Pass::Zeros => tidy(weights::skip_zero_matmuls(function)?),
            Pass::DeadUnits => tidy(weights::drop_dead_units(function)?),
            Pass::Ternary => weights::pack_few_valued(function),
            Pass::Scales => tidy(weights::fold_scales(function)?),
            Pass::Quantize => {
                let laid_out = weights::lay_out(&weights::fold_weights(function, true)?)?;
                let choose =
                    |format: Format| self.quant.unwrap_or(if format.plain().is_some() { Format::Q8_0 } else { format });
                // A budget only needs every matrix to be a packed weight, so that it can tell them apart.
                let keep =
                    &mut |weight: &Packed| Ok(Some(Substitute { weight: weight.clone(), rotation: None, int8: None }));
                tidy(if self.budgeted {
                    frit_opt::substitute(&laid_out, keep)
                } else {
                    frit_opt::quantize(&laid_out, choose)
                }?)
            }
            Pass::Simplify => tidy(frit_opt::simplify_arithmetic(function)?),
            Pass::DeadCode => frit_opt::prune(function),
        }
    }
}
