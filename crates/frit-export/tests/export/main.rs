//! What can be checked without the targets' own tools. `oracles/` has the rest.

mod c;
mod preparation;
mod stablehlo;
