//! Core ML: an ML Program with one function, whose inputs enumerate the shapes of all cases.

mod adapt;
mod blob;
mod interface;
mod limits;
mod mil;
mod package;
mod proto;
mod ranks;
mod translate;
mod weights;

use std::path::Path;

use frit_base::{Progress, Result, ensure};
use frit_package::Card;

use self::adapt::{adapt, keeps};
use self::interface::Interface;
use self::mil::{Builder, Sizes};
use self::proto::{Metadata, Model, ModelDescription, OPSET, SPECIFICATION_VERSION};
use crate::refusals::Refusals;
use crate::{ExportReport, Program};

const FUNCTION: &str = "main";

/// Writes an `.mlpackage`, whose matmuls and convolutions are in `f16` if `half`.
pub fn write(program: &Program, out: &Path, half: bool, progress: &Progress) -> Result<ExportReport> {
    let is_named = out.extension().is_some_and(|extension| extension == "mlpackage");
    ensure!(is_named, Input, "Core ML opens only a folder whose name ends in .mlpackage, not {}", out.display());
    let signatures =
        program.cases.iter().map(|case| Ok(program.signature(FUNCTION, case, &program.fixed(case, &keeps)?)));
    let signatures = signatures.collect::<Result<Vec<_>>>()?;

    let (function, builder) = (adapt(&program.lowered(&keeps)?)?, Builder::new(Sizes(program.cases.clone())));
    let sizes = &builder.sizes;
    let mut refusals = Refusals::default();
    refusals.survey(&function, &|function, node| limits::lacks(function, node, sizes));
    refusals.check("Core ML")?;

    let mut interface = Interface::new(&function, &program.carried, sizes);
    let results = translate::translate(&builder, &function, interface.declare(&builder), half)?;
    let outputs = function.outputs.iter().zip(results).filter_map(|((title, _), result)| {
        let output = interface.outputs.iter().find(|output| output.title == *title)?;
        Some((&*output.name, result.cast(output.dtype)))
    });
    let finished = builder.finish(&Vec::from_iter(outputs))?;

    // Core ML does not load a model that has an unused input.
    interface.inputs.retain(|input| finished.used.contains(&input.name));
    ensure!(interface.has_input(), Unsupported, "Core ML needs an input, and the model's outputs depend on none");
    let blocks = [(OPSET.into(), finished.block)].into();
    let main = proto::Function { inputs: interface.parameters(), opset: OPSET.into(), blocks };
    let model = Model {
        specification_version: SPECIFICATION_VERSION,
        description: ModelDescription { metadata: metadata(&program.card), ..interface.describe(sizes) },
        program: proto::Program { version: 1, functions: [(FUNCTION.into(), main)].into() },
    };
    Ok(ExportReport {
        files: package::write(out, &model, &finished.constants, progress)?,
        signatures: signatures.into_iter().enumerate().map(|(case, it)| interface.restate(it, sizes, case)).collect(),
        ..ExportReport::default()
    })
}

fn metadata(card: &Card) -> Metadata {
    Metadata {
        description: card.name.clone().unwrap_or_default(),
        author: card.authors.join(", "),
        license: card.license.clone().unwrap_or_default(),
        user_defined: card.metadata.clone(),
    }
}
