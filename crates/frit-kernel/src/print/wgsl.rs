//! WGSL, with the 64-bit types and the subgroups that wgpu adds.

use super::{Spelling, list};
use crate::syntax::{Expression, Function, Id, Mma, Type};
use crate::{HEADER, Kernel};

pub struct Wgsl;

fn name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::I32 => "i32",
        Type::U32 => "u32",
        Type::F32 => "f32",
        Type::I64 => "i64",
        Type::U64 => "u64",
        Type::F64 => "f64",
    }
}

/// A literal cannot be infinite or NaN, so those and the signed integers are made from their bits as the kernel runs.
fn literal(ty: Type, bits: u64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match ty {
        Type::U32 => format!("{bits}u"),
        Type::U64 => format!("{bits}lu"),
        Type::I32 => format!("i32({})", bits as i32),
        Type::F32 if single.is_finite() => format!("{single:e}f"),
        Type::F64 if double.is_finite() => format!("{double:e}lf"),
        _ if ty.is_wide() => format!("bitcast<{}>(u64(zero) | {bits}lu)", name(ty)),
        _ => format!("bitcast<{}>(zero | {bits}u)", name(ty)),
    }
}

impl Spelling for Wgsl {
    const LOOP: &str = "loop";
    const BARRIER: &str = "workgroupBarrier();";

    fn opening(&self, kernel: &Kernel) -> String {
        let buffers = kernel.buffers.iter().enumerate().map(|(index, &is_written)| (format!("b{index}"), is_written));
        let bindings = [("words".into(), false), ("status".into(), true)].into_iter().chain(buffers).enumerate();
        let mut text = format!("// {}\n", kernel.name);
        text += if kernel.uses_float64() { "enable wgpu_f64;\n" } else { "" };
        for (binding, (name, is_written)) in bindings {
            let access = if is_written { "read_write" } else { "read" };
            text += &format!("@group(0) @binding({binding}) var<storage, {access}> {name}: array<u32>;\n");
        }
        for (id, words) in &kernel.shared {
            text += &format!("var<workgroup> v{id}: array<u32, {words}>;\n");
        }
        text += &format!("@compute @workgroup_size({})\n", kernel.threads);
        text += "fn main(@builtin(local_invocation_index) thread_id: u32, @builtin(workgroup_id) place: vec3u, \
                 @builtin(num_workgroups) grid: vec3u) {\n  \
                 let block_id = place.y * grid.x + place.x;\n  \
                 if (block_id >= words[0]) { return; }\n  \
                 let zero = 0u;\n";
        text.extend(
            (0..kernel.buffers.len()).map(|index| format!("  let start{index} = words[{}];\n", HEADER + index)),
        );
        text
    }

    fn constant(&self, id: Id, _: Type, value: &str) -> String {
        format!("let v{id} = {value};")
    }

    fn variable(&self, id: Id, _: Type, value: Id) -> String {
        format!("var v{id} = v{value};")
    }

    fn array(&self, id: Id, ty: Type, len: u32) -> String {
        format!("var v{id}: array<{}, {len}>;", name(ty))
    }

    fn word(&self, buffer: usize, index: Id) -> String {
        format!("b{buffer}[start{buffer} + v{index}]")
    }

    fn load_four(&self, first: Id, buffer: usize, index: Id) -> String {
        [0, 1, 2, 3].map(|at| format!("let v{} = b{buffer}[start{buffer} + v{index} + {at}u];", first + at)).join(" ")
    }

    fn expression(&self, ty: Type, expression: &Expression) -> String {
        match *expression {
            Expression::Literal(bits) => literal(ty, bits),
            Expression::Infix(sign @ ("<<" | ">>"), a, b) => {
                format!("v{a} {sign} (v{b} & {}u)", if ty.is_wide() { 63 } else { 31 })
            }
            Expression::Infix(sign, a, b) => format!("v{a} {sign} v{b}"),
            Expression::Select(condition, yes, no) => format!("select(v{no}, v{yes}, v{condition})"),
            Expression::Convert(value) => format!("{}(v{value})", name(ty)),
            Expression::Reinterpret(_, value) => format!("bitcast<{}>(v{value})", name(ty)),
            Expression::Call(function, ref ids) => match function {
                Function::Common(name) => format!("{name}({})", list(ids)),
                Function::Min => format!("min({})", list(ids)),
                Function::Max => format!("max({})", list(ids)),
                Function::Round => format!("round({})", list(ids)),
                Function::Dot4 => format!("dot4I8Packed({}) + v{}", list(&ids[..2]), ids[2]),
                Function::LowHalf => format!("unpack2x16float({}).x", list(ids)),
                Function::PackHalves => format!("pack2x16float(vec2f({}))", list(ids)),
                Function::ShuffleXor => format!("subgroupShuffleXor({})", list(ids)),
            },
            _ => unreachable!("both dialects spell {expression:?} alike"),
        }
    }

    fn mma(&self, kind: Mma, _: &[Id]) -> String {
        unreachable!("a kernel with {kind:?} was built for another target")
    }
}
