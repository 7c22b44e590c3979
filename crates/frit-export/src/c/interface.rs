//! The names by which the model is called, and the header that declares them.

use std::path::{Path, PathBuf};

use frit_base::{Result, ensure, files};
use frit_ir::DType;
use frit_package::Card;

use super::Model;
use super::layer::Ending;
use super::numbers::{Coding, given_as};
use crate::Port;

/// How both files start.
pub const OPENING: &str = "/* An int8 model, written by frit.";

/// The pair of files, and the prefix of their symbols.
pub struct Names {
    pub source: PathBuf,
    pub header: PathBuf,
    pub stem: String,
    pub prefix: String,
}

impl Names {
    pub fn new(out: &Path) -> Result<Self> {
        let is_folder = out.to_string_lossy().ends_with(std::path::is_separator);
        let name = out.file_name().filter(|_| !is_folder).unwrap_or_default().to_string_lossy();
        let stem = name.strip_suffix(".c").or(name.strip_suffix(".h")).unwrap_or(&name).to_owned();
        let prefix = stem.replace(['-', '.'], "_");
        ensure!(
            prefix.starts_with(|c: char| c.is_ascii_alphabetic())
                && prefix.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
            Input,
            "{} cannot name C symbols: give a file such as model.c, whose name is a letter and then letters, digits, _, - or .",
            out.display()
        );
        let [source, header] = ["c", "h"].map(|end| out.with_file_name(format!("{stem}.{end}")));
        for path in [&source, &header].into_iter().filter(|path| path.exists()) {
            let is_export = path.is_file() && files::map(path)?.starts_with(OPENING.as_bytes());
            ensure!(is_export, Input, "will not replace {}, which is no earlier export", path.display());
        }
        Ok(Self { source, header, stem, prefix })
    }

    /// Fills in a template, where `@model` stands for the prefix and `@MODEL` for it in capitals.
    pub fn fill(&self, template: &str) -> String {
        template.replace("@model", &self.prefix).replace("@MODEL", &self.prefix.to_uppercase())
    }
}

/// Someone's text, safe within a comment and a template.
pub fn escaped(text: &str) -> String {
    let is_safe = |c: char| matches!(c, ' '..='~') && !"*?@\\".contains(c);
    text.chars().map(|c| if is_safe(c) { c.into() } else { c.escape_unicode().to_string() }).collect()
}

/// A buffer of the caller's.
pub struct Buffer {
    /// `input` or `output`, with a number if there are several.
    pub parameter: String,
    pub port: Port,
    /// The place of a greatest score has none.
    coding: Option<Coding>,
    remark: String,
}

pub struct Interface {
    pub inputs: Vec<Buffer>,
    pub outputs: Vec<Buffer>,
}

impl Interface {
    pub fn of(Model { network, steps, .. }: &Model) -> Self {
        let parameter =
            |role: &str, index: usize, count| if count == 1 { role.into() } else { format!("{role}{index}") };
        let port = |name: String, dtype: DType, shape: &[usize]| Port {
            name,
            dtype: dtype.name().into(),
            shape: shape.into(),
            feeds: None,
        };
        let inputs = network.inputs.iter().enumerate().map(|(index, input)| Buffer {
            parameter: parameter("input", index, network.inputs.len()),
            port: port(input.name.to_string(), given_as(input.dtype), &input.shape),
            coding: Some(steps[input.layer].range.coding),
            remark: String::new(),
        });
        let outputs = network.outputs.iter().enumerate().map(|(index, output)| {
            let (name, coding) = (output.name.to_string(), Some(steps[output.layer].range.coding));
            let (name, dtype, coding, remark) = match output.ending {
                Ending::Itself => (name, DType::I8, coding, String::new()),
                Ending::Omitted(function) => {
                    (format!("{name}.logits"), DType::I8, coding, format!(" The model's {function} is not applied."))
                }
                Ending::ArgMax(_) => (name, DType::I32, None, " Each is the place of a greatest score.".into()),
            };
            let parameter = parameter("output", index, network.outputs.len());
            Buffer { parameter, port: port(name, dtype, &output.shape), coding, remark }
        });
        Self { inputs: inputs.collect(), outputs: outputs.collect() }
    }

    /// Whether the only output is scores, for which there is an argmax.
    pub fn gives_scores(&self) -> bool {
        matches!(self.outputs[..], [Buffer { coding: Some(_), .. }])
    }

    pub fn run_prototype(&self) -> String {
        let inputs = self.inputs.iter().map(|buffer| ("const ", buffer));
        let pairs = inputs
            .chain(self.outputs.iter().map(|buffer| ("", buffer)))
            .map(|(qualifier, buffer)| format!("\n    {qualifier}@model_{0} *{0}, size_t {0}_size", buffer.parameter));
        format!("@model_status @model_run({})", Vec::from_iter(pairs).join(","))
    }

    /// The header, as a template.
    pub fn header(&self, card: &Card, arena: usize) -> String {
        let facts = [("Model", &card.name), ("Licence", &card.license)];
        let facts = facts.map(|(label, text)| Some(format!(" * {label}: {}\n", escaped(text.as_ref()?))));
        let argmax = format!("\n/* Finds the first place of the greatest code in an output. */\n{ARGMAX_PROTOTYPE};\n");
        format!(
            include_str!("header.h.in"),
            facts = String::from_iter(facts.into_iter().flatten()),
            buffers = String::from_iter(self.inputs.iter().chain(&self.outputs).map(Buffer::declarations)),
            arena = arena,
            run = self.run_prototype(),
            argmax = if self.gives_scores() { &argmax } else { "" },
        )
    }
}

pub const ARGMAX_PROTOTYPE: &str =
    "@model_status @model_argmax(const @model_output *output, size_t output_size, int32_t *place)";

impl Buffer {
    /// One of its macros.
    pub fn constant(&self, name: &str) -> String {
        format!("@MODEL_{}_{name}", self.parameter.to_uppercase())
    }

    fn declarations(&self) -> String {
        let Self { parameter, port: Port { name, dtype, shape, .. }, coding, remark } = self;
        let element = dtype.replace('i', "int").replace('u', "uint");
        let mut constants = vec![("SIZE", shape.iter().product::<usize>().to_string())];
        if let Some(Coding { scale, zero }) = coding {
            constants.extend([("SCALE", format!("{scale:e}f")), ("ZERO_POINT", format!("({zero})"))]);
        }
        let constants = constants.iter().map(|(name, value)| format!("#define {} {value}\n", self.constant(name)));
        let comment = format!("/* '{}', of the shape {shape:?} in row-major order.{remark} */", escaped(name));
        format!("{comment}\ntypedef {element}_t @model_{parameter};\n{}\n", String::from_iter(constants))
    }
}
