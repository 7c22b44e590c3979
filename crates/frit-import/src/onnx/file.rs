//! Reading a model and the files that hold its external data.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use frit_base::{Bytes, Context, Result, ensure, error, files};
use prost::Message;

use super::proto::{AttributeProto, GraphProto, ModelProto, TensorProto};
use super::tensor;

/// Protocol buffers end here. Larger models keep their weights in other files.
const MAX_BYTES: usize = i32::MAX as usize;
const MAX_DATA_FILES: usize = 4000;

/// Files of external data, by their path from the model's folder.
pub type DataFiles = BTreeMap<String, Bytes>;

/// The model in `bytes`, with the data of every tensor at hand, and the files that `open` gave for that.
pub fn read(bytes: &Bytes, open: &dyn Fn(&str) -> Result<Bytes>) -> Result<(ModelProto, DataFiles)> {
    let (mut model, mut data) = (decode(bytes)?, DataFiles::new());
    let mut load = |tensor: &mut TensorProto| {
        if tensor.external {
            let location = location(tensor)?;
            if !data.contains_key(&location) {
                ensure!(data.len() < MAX_DATA_FILES, Limit, "the data lies in more than {MAX_DATA_FILES} files");
                data.insert(location.clone(), open(&location)?);
            }
            tensor.raw = tensor::share(span(tensor, &data[&location]).at(|| &location)?);
        }
        tensor::gather_bytes(tensor)
    };
    for_each_tensor(&mut model, &mut |tensor| load(tensor).at(|| format!("tensor '{}'", tensor.name)))?;
    Ok((model, data))
}

/// The files that the model at `path` keeps data in, or its settings if it is a voice, as paths from its folder.
#[cfg(feature = "hub")]
pub fn data_files(path: &Path) -> Result<std::collections::BTreeSet<String>> {
    let (mut model, mut locations) = (decode(&files::map(path)?)?, std::collections::BTreeSet::new());
    if crate::piper::is_voice(model.graph.iter().flat_map(|graph| &graph.inputs).map(|input| &*input.name)) {
        locations.extend(path.file_name().map(|name| format!("{}.{}", name.display(), crate::piper::SETTINGS)));
    }
    for_each_tensor(&mut model, &mut |tensor| {
        locations.extend(tensor.external.then(|| location(tensor)).transpose()?);
        ensure!(locations.len() <= MAX_DATA_FILES, Limit, "the data lies in more than {MAX_DATA_FILES} files");
        Ok(())
    })?;
    Ok(locations)
}

/// The data file at `location`. Links may lead only to the model's folder, or if the model is a link
/// itself, as in the Hub's cache, to that of its target.
pub fn beside(model: &Path, location: &str) -> Result<PathBuf> {
    let path = files::folder_of(model).join(location);
    let target = path.canonicalize().at(|| format!("its data file {}", path.display()))?;
    let folders = [files::folder_of(model).canonicalize()?, files::folder_of(&model.canonicalize()?).into()];
    let inside = folders.iter().any(|folder| target.starts_with(folder));
    ensure!(inside, Format, "its data file '{location}' is a link out of the model's folder");
    Ok(path)
}

fn decode(bytes: &Bytes) -> Result<ModelProto> {
    ensure!(bytes.len() <= MAX_BYTES, Limit, "has {} bytes; the limit without external data is 2 GiB", bytes.len());
    let model = ModelProto::decode(tensor::share(bytes.clone())).map_err(|cause| {
        // The decoder lists every field on the way down before it gives the reason.
        match cause.to_string().rsplit(": ").next().unwrap_or_default() {
            "recursion limit reached" => error!(Limit, "its graphs are nested too deeply"),
            reason => error!(Format, "not an ONNX model, or a damaged or truncated one: {reason}"),
        }
    })?;
    ensure!(model.graph.is_some(), Format, "not an ONNX model: it has no graph");
    Ok(model)
}

fn setting<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.place.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str())
}

fn location(tensor: &TensorProto) -> Result<String> {
    let written = setting(tensor, "location").unwrap_or_default().replace('\\', "/");
    let steps = Path::new(&written).components().filter(|step| *step != Component::CurDir);
    let names: Option<Vec<_>> =
        steps.map(|step| if let Component::Normal(name) = step { name.to_str() } else { None }).collect();
    let names = names.filter(|names| !names.is_empty());
    Ok(names.ok_or_else(|| error!(Format, "its data file '{written}' is not inside the model's folder"))?.join("/"))
}

fn span(tensor: &TensorProto, file: &Bytes) -> Result<Bytes> {
    let number = |key| {
        let parse = |text: &str| text.parse::<usize>().map_err(|_| error!(Format, "'{text}' is no {key}"));
        setting(tensor, key).map(parse).transpose()
    };
    let offset = number("offset")?.unwrap_or(0);
    file.part(offset, number("length")?.unwrap_or(file.len().saturating_sub(offset)))
}

type Visit<'a> = dyn FnMut(&mut TensorProto) -> Result<()> + 'a;

fn for_each_tensor(model: &mut ModelProto, visit: &mut Visit<'_>) -> Result<()> {
    fn in_graph(graph: &mut GraphProto, visit: &mut Visit<'_>) -> Result<()> {
        let sparse = graph.sparse_initializers.iter_mut().flat_map(|it| [&mut it.values, &mut it.indices]);
        graph.initializers.iter_mut().chain(sparse).try_for_each(&mut *visit)?;
        graph.nodes.iter_mut().flat_map(|node| &mut node.attributes).try_for_each(|it| in_attribute(it, visit))
    }
    fn in_attribute(attribute: &mut AttributeProto, visit: &mut Visit<'_>) -> Result<()> {
        let sparse = attribute.sparse.iter_mut().flat_map(|it| [&mut it.values, &mut it.indices]);
        attribute.tensor.as_deref_mut().into_iter().chain(sparse).try_for_each(&mut *visit)?;
        attribute.graph.iter_mut().try_for_each(|graph| in_graph(graph, visit))
    }
    for function in &mut model.functions {
        let attributes = function.nodes.iter_mut().flat_map(|node| &mut node.attributes);
        attributes.chain(&mut function.defaults).try_for_each(|it| in_attribute(it, visit))?;
    }
    model.graph.iter_mut().try_for_each(|graph| in_graph(graph, visit))
}
