//! CUDA C that includes no header.

use super::{Spelling, list};
use crate::Kernel;
use crate::syntax::{Expression, Function, Id, Mma, Type};

pub struct Cuda;

fn name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::I32 => "int",
        Type::U32 => "unsigned",
        Type::F32 => "float",
        Type::I64 => "long long",
        Type::U64 => "unsigned long long",
        Type::F64 => "double",
    }
}

fn unsigned(ty: Type) -> Type {
    if ty.is_wide() { Type::U64 } else { Type::U32 }
}

fn reinterpret(from: Type, to: Type, value: &str) -> String {
    match (from, to) {
        (Type::F32, _) => format!("({})__float_as_uint({value})", name(to)),
        (Type::F64, _) => format!("({})__double_as_longlong({value})", name(to)),
        (_, Type::F32) => format!("__uint_as_float((unsigned){value})"),
        (_, Type::F64) => format!("__longlong_as_double((long long){value})"),
        _ => format!("({}){value}", name(to)),
    }
}

fn literal(ty: Type, bits: u64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match ty {
        Type::U32 => format!("{bits}u"),
        Type::F32 if single.is_finite() => format!("{single:e}f"),
        Type::F64 if double.is_finite() => format!("{double:e}"),
        _ => reinterpret(unsigned(ty), ty, &format!("{bits}{}", if ty.is_wide() { "ull" } else { "u" })),
    }
}

fn call(ty: Type, function: Function, ids: &[Id]) -> String {
    let (arguments, suffix) = (list(ids), if ty == Type::F32 { "f" } else { "" });
    let is_float = matches!(ty, Type::F32 | Type::F64);
    match function {
        Function::Common(name) => format!("{name}{suffix}({arguments})"),
        Function::Min if is_float => format!("fmin{suffix}({arguments})"),
        Function::Max if is_float => format!("fmax{suffix}({arguments})"),
        Function::Min => format!("v{0} < v{1} ? v{0} : v{1}", ids[0], ids[1]),
        Function::Max => format!("v{0} > v{1} ? v{0} : v{1}", ids[0], ids[1]),
        Function::Round => format!("rint{suffix}({arguments})"),
        Function::Dot4 => format!("__dp4a((int)v{}, (int)v{}, v{})", ids[0], ids[1], ids[2]),
        Function::LowHalf => format!("low_half({arguments})"),
        Function::PackHalves => format!("pack_halves({arguments})"),
        Function::ShuffleXor => format!("__shfl_xor_sync(0xffffffffu, {arguments})"),
    }
}

impl Spelling for Cuda {
    const LOOP: &str = "for (;;)";
    const BARRIER: &str = "__syncthreads();";

    fn opening(&self, kernel: &Kernel) -> String {
        let Kernel { name, threads, .. } = kernel;
        let mut text = include_str!("prelude.cu").to_owned();
        // Without the second bound, the assembler spills registers in order to fit more blocks on a multiprocessor.
        text += &format!("extern \"C\" __global__ void __launch_bounds__({threads}, 1) frit_{name}(");
        text += "const unsigned* __restrict__ words, unsigned* status";
        for (index, &is_written) in kernel.buffers.iter().enumerate() {
            text += &format!(", {}unsigned* __restrict__ b{index}", if is_written { "" } else { "const " });
        }
        text += ") {\n  const unsigned thread_id = threadIdx.x, block_id = blockIdx.x;\n";
        text.extend(kernel.shared.iter().map(|(id, words)| format!("  __shared__ unsigned v{id}[{words}];\n")));
        text
    }

    fn constant(&self, id: Id, ty: Type, value: &str) -> String {
        format!("const {} v{id} = {value};", name(ty))
    }

    fn variable(&self, id: Id, ty: Type, value: Id) -> String {
        format!("{} v{id} = v{value};", name(ty))
    }

    fn array(&self, id: Id, ty: Type, len: u32) -> String {
        format!("{} v{id}[{len}];", name(ty))
    }

    fn word(&self, buffer: usize, index: Id) -> String {
        format!("b{buffer}[v{index}]")
    }

    fn load_four(&self, first: Id, buffer: usize, index: Id) -> String {
        let parts = (first..).zip(["x", "y", "z", "w"]).map(|(id, field)| format!("v{id} = four{first}.{field}"));
        let parts = parts.collect::<Vec<_>>().join(", ");
        format!("const uint4 four{first} = *(const uint4*)(b{buffer} + v{index}); const unsigned {parts};")
    }

    fn expression(&self, ty: Type, expression: &Expression) -> String {
        let (bare, mask) = (name(unsigned(ty)), if ty.is_wide() { 63 } else { 31 });
        match *expression {
            Expression::Literal(bits) => literal(ty, bits),
            // Only unsigned arithmetic may wrap in C.
            Expression::Infix(sign @ ("+" | "-" | "*"), a, b) if matches!(ty, Type::I32 | Type::I64) => {
                format!("({})(({bare})v{a} {sign} ({bare})v{b})", name(ty))
            }
            Expression::Infix("<<", a, b) => format!("({})(({bare})v{a} << (v{b} & {mask}))", name(ty)),
            Expression::Infix(">>", a, b) => format!("v{a} >> (v{b} & {mask})"),
            Expression::Infix(sign, a, b) => format!("v{a} {sign} v{b}"),
            Expression::Select(condition, yes, no) => format!("v{condition} ? v{yes} : v{no}"),
            Expression::Convert(value) => format!("({})v{value}", name(ty)),
            Expression::Reinterpret(from, value) => reinterpret(from, ty, &format!("v{value}")),
            Expression::Call(function, ref ids) => call(ty, function, ids),
            _ => unreachable!("both dialects spell {expression:?} alike"),
        }
    }

    fn mma(&self, kind: Mma, arguments: &[Id]) -> String {
        let name = match kind {
            Mma::Int8By32 => "mma_m16n8k32_s8",
            Mma::Int8By16 => "mma_m16n8k16_s8",
            Mma::HalfBy16 => "mma_m16n8k16_f16",
        };
        format!("{name}({});", list(arguments))
    }
}
