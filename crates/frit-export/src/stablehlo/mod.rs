//! StableHLO, as MLIR text.
//!
//! `exact` rewrites a function until each of its ops means in StableHLO what it does in frit, and `ops` prints them.

mod erf;
mod exact;
mod ops;
mod packed;
mod syntax;
mod weights;

use std::io::Write;
use std::path::Path;

use frit_base::{Progress, Result, files};
use frit_ir::{Function, Node, Op};
use serde_json::json;

use self::ops::Printer;
use self::weights::Weights;
use crate::refusals::Refusals;
use crate::{Case, ExportReport, Program, folder};

const MODULE: &str = "model.mlir";
const SIGNATURE: &str = "signature.json";
const PARAMETERS: &str = "parameters.safetensors";

/// Writes a folder with a module and its signatures, and the weights beside them if they are `parameters`.
pub fn write(program: &Program, out: &Path, parameters: bool, progress: &Progress) -> Result<ExportReport> {
    let (mut report, mut weights, mut functions) = (ExportReport::default(), Weights::default(), String::new());
    for (index, case) in program.cases.iter().enumerate() {
        let (function, mut refusals) = (program.fixed(case, &keeps)?, Refusals::default());
        refusals.survey(&function, &lacks);
        refusals.check("StableHLO")?;
        let name = if index == 0 { "main".into() } else { name_of(case) };
        functions += &Printer::function(&name, &exact::spelled_out(&function)?, &mut weights)?;
        report.signatures.push(program.signature(&name, case, &function));
    }

    let mut signature = json!({ "model": program.card, "functions": report.signatures });
    if parameters {
        signature["parameters"] = json!({ "file": PARAMETERS, "scope": weights::SCOPE });
    }
    folder::replace(out, &[SIGNATURE, MODULE, PARAMETERS], |folder| {
        files::replace(&folder.join(MODULE), |file| {
            write!(file, "module {{\n{functions}")?;
            if parameters { weights.declare(file) } else { weights.embed(file, progress) }?;
            Ok(writeln!(file, "}}")?)
        })?;
        files::replace(&folder.join(SIGNATURE), |file| Ok(writeln!(file, "{signature:#}")?))?;
        if parameters {
            files::replace(&folder.join(PARAMETERS), |file| weights.save(file, progress))?;
        }
        for entry in folder.read_dir()? {
            let entry = entry?;
            report.files.insert(out.join(entry.file_name()), entry.metadata()?.len());
        }
        Ok(report)
    })
}

fn keeps(node: &Node) -> bool {
    matches!(node.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. })
}

/// Every primitive can be written, in every type.
fn lacks(_: &Function, node: &Node) -> Option<String> {
    matches!(node.op, Op::Param { .. }).then(|| "a param that has no value".into())
}

/// Such as `batch_2_tokens_16`.
fn name_of(case: &Case) -> String {
    let sizes = Vec::from_iter(case.iter().map(|(symbol, size)| format!("{symbol}_{size}")));
    let name = syntax::identifier(&sizes.join("_")).replace('.', "_");
    if name.starts_with(|first: char| first.is_ascii_digit()) { format!("_{name}") } else { name }
}
