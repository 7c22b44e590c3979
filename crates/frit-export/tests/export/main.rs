//! What can be checked without the targets' own tools. `oracles/` has the rest.

mod c;
mod coreml;
mod preparation;
mod stablehlo;
