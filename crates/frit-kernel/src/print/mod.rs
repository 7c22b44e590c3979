//! A kernel, as source. What the dialects have in common is here.

mod cuda;
mod wgsl;

pub use self::cuda::Cuda;
pub use self::wgsl::Wgsl;
use crate::syntax::{Expression, Id, Mma, Place, Statement, Type};
use crate::{HEADER, Kernel};

/// How one dialect spells things. Values are `v0`, `v1` and so on, and buffers `b0`, `b1`.
pub trait Spelling {
    /// A loop's first word.
    const LOOP: &str;
    const BARRIER: &str;
    /// All that comes before the first statement. It defines `words`, `status`, `thread_id` and `block_id`.
    fn opening(&self, kernel: &Kernel) -> String;
    fn constant(&self, id: Id, ty: Type, value: &str) -> String;
    fn variable(&self, id: Id, ty: Type, value: Id) -> String;
    fn array(&self, id: Id, ty: Type, len: u32) -> String;
    fn word(&self, buffer: usize, index: Id) -> String;
    fn load_four(&self, first: Id, buffer: usize, index: Id) -> String;
    /// An expression that is not spelled alike in both.
    fn expression(&self, ty: Type, expression: &Expression) -> String;
    fn mma(&self, kind: Mma, arguments: &[Id]) -> String;
}

pub fn source<S: Spelling>(kernel: &Kernel, spelling: &S) -> String {
    let mut printer = Printer { spelling, first_param: HEADER + kernel.buffers.len(), text: spelling.opening(kernel) };
    printer.block(&kernel.body, 1);
    printer.text + "}\n"
}

/// The values, with commas between them.
fn list(ids: &[Id]) -> String {
    ids.iter().map(|id| format!("v{id}")).collect::<Vec<_>>().join(", ")
}

struct Printer<'a, S> {
    spelling: &'a S,
    first_param: usize,
    text: String,
}

impl<S: Spelling> Printer<'_, S> {
    fn line(&mut self, depth: usize, line: &str) {
        self.text.extend(std::iter::repeat_n("  ", depth).chain([line, "\n"]));
    }

    fn block(&mut self, statements: &[Statement], depth: usize) {
        for statement in statements {
            let line = match *statement {
                Statement::Let(id, ty, ref value) => self.spelling.constant(id, ty, &self.expression(ty, value)),
                Statement::Variable(id, ty, value) => self.spelling.variable(id, ty, value),
                Statement::Array(id, ty, len) => self.spelling.array(id, ty, len),
                Statement::Store(place, value) => format!("{} = v{value};", self.place(place)),
                Statement::LoadFour(first, buffer, index) => self.spelling.load_four(first, buffer, index),
                Statement::If(condition, ref then, ref otherwise) => {
                    self.line(depth, &format!("if (v{condition}) {{"));
                    self.block(then, depth + 1);
                    if !otherwise.is_empty() {
                        self.line(depth, "} else {");
                        self.block(otherwise, depth + 1);
                    }
                    "}".into()
                }
                Statement::Loop(ref body) => {
                    self.line(depth, &format!("{} {{", S::LOOP));
                    self.block(body, depth + 1);
                    "}".into()
                }
                Statement::Break => "break;".into(),
                Statement::Return => "return;".into(),
                Statement::Barrier => S::BARRIER.into(),
                Statement::Fail(reason, value) => {
                    format!(
                        "if (status[0] == 0u) {{ status[0] = words[1]; status[1] = {reason}u; status[2] = v{value}; }}"
                    )
                }
                Statement::Mma(kind, ref arguments) => self.spelling.mma(kind, arguments),
            };
            self.line(depth, &line);
        }
    }

    fn place(&self, place: Place) -> String {
        match place {
            Place::Variable(id) => format!("v{id}"),
            Place::Entry(id, index) => format!("v{id}[v{index}]"),
            Place::Word(buffer, index) => self.spelling.word(buffer, index),
        }
    }

    fn expression(&self, ty: Type, expression: &Expression) -> String {
        match *expression {
            Expression::Literal(bits) if ty == Type::Bool => (bits != 0).to_string(),
            Expression::Thread => "thread_id".into(),
            Expression::Block => "block_id".into(),
            Expression::Param(index) => format!("words[{}]", self.first_param + index),
            Expression::Load(place) => self.place(place),
            Expression::Prefix(sign, value) => format!("{sign}v{value}"),
            _ => self.spelling.expression(ty, expression),
        }
    }
}
