//! The graph as text, which `docs/graph-text.md` specifies.
//!
//! ```
//! use frit_ir::{Weights, text};
//!
//! let source = "\
//! frit graph 1
//!
//! input x: f32[rows, 2]
//! gain = f32[2] {0.5, 2.0}
//! %2 = mul(x, gain) : f32[rows, 2]
//! output y = %2
//! ";
//! let function = text::parse(source, &Weights::new())?;
//! assert_eq!(text::print(&function, &mut Weights::new()), source);
//! # Ok::<(), frit_base::Error>(())
//! ```

mod attribute;
mod dot;
mod literal;
mod parse;
mod print;
mod scan;
mod sizes;
mod table;

pub(crate) use attribute::{Attribute, Count, StateName, read_fields, write_fields};
pub use dot::dot;
pub(crate) use parse::Parser;
pub use parse::{parse, parse_fused, parse_shape};
pub(crate) use print::Printer;
pub use print::print;
pub(crate) use scan::Quoted;

/// The version that is written, and the newest that is read.
pub const VERSION: u32 = 1;

/// Whether `bytes`, which may be only the head of a file, start as a graph of any version does.
pub fn is_graph(bytes: &[u8]) -> bool {
    let head = &bytes[..bytes.len().min(1 << 16)];
    scan::Scanner::new(&String::from_utf8_lossy(head)).signature()
}
