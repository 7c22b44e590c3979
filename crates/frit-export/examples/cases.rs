//! Exports the op suite, for the oracles to run: `cases coreml|stablehlo FOLDER`.
//!
//! Each case gets a numbered folder with its `name`, and either why it was `refused`, or its `export` and for each
//! signature `N.inputs.safetensors` and `N.outputs.safetensors`.

use std::fs;
use std::path::Path;

use frit_base::{Progress, Result, bail};
use frit_export::{Interface, Program, coreml, stablehlo};
use frit_import::tensors::write_safetensors;
use frit_ir::{Interpreter, Name, Tensor};
use frit_testing::cases::{self, Case};

fn export(case: &Case, target: &str, folder: &Path) -> Result<()> {
    let declared = case.function.inputs();
    let sizes = |run: &[Tensor]| {
        let axes = declared.iter().zip(run).flat_map(|((_, ty), tensor)| ty.shape.iter().zip(tensor.shape()));
        Vec::from_iter(axes.filter_map(|(dim, &size)| Some((dim.as_symbol()?.to_string(), size))))
    };
    let runs = Vec::from_iter(case.runs.iter().filter(|run| sizes(run).iter().all(|&(_, size)| size > 0)));
    let dims = Vec::from_iter(runs.iter().flat_map(|run| sizes(run)));
    let mut program = Program::new(&case.function, Interface::Plain, &dims, None)?;
    // Not all combinations of the runs' sizes need make sense.
    let is_of = |case: &frit_export::Case, run| {
        sizes(run).iter().all(|(it, size)| case.get(&**it).is_none_or(|own| own == size))
    };
    program.cases.retain(|case| runs.iter().any(|run| is_of(case, run)));
    match target {
        "coreml" => coreml::write(&program, &folder.join("export.mlpackage"), false, &Progress::default()),
        _ => stablehlo::write(&program, &folder.join("export"), false, &Progress::default()),
    }?;
    for (number, sizes) in program.cases.iter().enumerate() {
        let (function, inputs) = (program.fixed(sizes, &|_| true)?, runs.iter().find(|run| is_of(sizes, run)));
        let inputs = inputs.map_or(Vec::new(), |run| run.to_vec());
        let outputs = Interpreter::default().run(&function, &inputs)?;
        let save = |what, names: Vec<&Name>, tensors: Vec<Tensor>| {
            let named = names.into_iter().map(Name::to_string).zip(tensors).collect();
            write_safetensors(folder.join(format!("{number}.{what}.safetensors")), &named)
        };
        save("inputs", declared.iter().map(|(name, _)| name).collect(), inputs)?;
        save("outputs", function.outputs.iter().map(|(name, _)| name).collect(), outputs)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let [_, target, folder] = &Vec::from_iter(std::env::args())[..] else { bail!(Input, "give a target and a folder") };
    for (number, case) in cases::common().iter().filter(|case| case.function.states.is_empty()).enumerate() {
        let folder = Path::new(folder).join(number.to_string());
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("name"), &case.name)?;
        export(case, target, &folder).or_else(|cause| fs::write(folder.join("refused"), cause.to_string()))?;
    }
    Ok(())
}
