//! The description of a pipeline, which `docs/pipelines.md` specifies.

use std::collections::BTreeMap;
use std::path::PathBuf;

use frit_base::{Context, Result, ensure};
use frit_package::pipeline::{Draft, Pipeline, Stage};
use frit_package::{Entry, Package};

use super::Parts;

pub(super) fn import(text: &str, parts: &mut Parts<'_>) -> Result<Package> {
    let mut assembly = Assembly { parts, package: Package::default(), read: BTreeMap::new() };
    let pipeline =
        Pipeline::parse(text)?.resolve(|draft| assembly.stage(&draft).at(|| format!("stage '{}'", draft.name)))?;
    let mut package = assembly.package;
    pipeline.plan(&package.functions)?;
    package.entries.insert("run".into(), Entry::Pipeline(pipeline));
    Ok(package)
}

struct Assembly<'a, 'p> {
    parts: &'a mut Parts<'p>,
    package: Package,
    /// The function of each model and file of weights, so that stages which name the same ones share it.
    read: BTreeMap<(PathBuf, Option<PathBuf>), String>,
}

impl Assembly<'_, '_> {
    fn stage(&mut self, Draft { name, model, weights, inputs, outputs }: &Draft) -> Result<Stage> {
        let folder = self.parts.folder;
        let paths = (folder.join(model), weights.as_ref().map(|weights| folder.join(weights)));
        if !self.read.contains_key(&paths) {
            let function = self.parts.function(&paths.0, weights.as_deref(), None)?;
            ensure!(
                self.package.functions.insert(name.clone(), function).is_none(),
                Input,
                "another stage has its name"
            );
        }
        let function = self.read.entry(paths).or_insert_with(|| name.clone()).clone();
        let own = self.package.function(&function)?;
        let same = |name: &str| (name.to_owned(), name.to_owned());
        let inputs = own.inputs().iter().map(|(name, _)| same(name)).chain(inputs.clone()).collect();
        let all = || own.outputs.iter().map(|(name, _)| same(name)).collect();
        Ok(Stage {
            name: name.clone(),
            function,
            inputs,
            outputs: if outputs.is_empty() { all() } else { outputs.clone() },
        })
    }
}
