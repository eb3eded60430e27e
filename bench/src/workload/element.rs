//! NCCL's element types and reductions.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// Numbered as in nccl.h.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Datatype {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Half,
    Float,
    Double,
    Bfloat16,
}

/// Numbered as in nccl.h.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

impl Op {
    pub const ALL: [Op; 5] = [Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];

    pub fn name(self) -> &'static str {
        ["sum", "prod", "max", "min", "avg"][self as usize]
    }
}

use Datatype::*;

impl Datatype {
    pub const ALL: [Datatype; 10] = [
        Int8, Uint8, Int32, Uint32, Int64, Uint64, Half, Float, Double, Bfloat16,
    ];

    pub fn name(self) -> &'static str {
        [
            "int8", "uint8", "int32", "uint32", "int64", "uint64", "half", "float", "double",
            "bfloat16",
        ][self as usize]
    }

    /// In bytes.
    pub fn width(self) -> u64 {
        match self {
            Int8 | Uint8 => 1,
            Half | Bfloat16 => 2,
            Int32 | Uint32 | Float => 4,
            Int64 | Uint64 | Double => 8,
        }
    }

    pub(super) fn is_signed(self) -> bool {
        !matches!(self, Uint8 | Uint32 | Uint64)
    }

    pub(super) fn is_floating(self) -> bool {
        matches!(self, Half | Float | Double | Bfloat16)
    }

    /// It holds every whole number up to this one exactly, as does an f64.
    pub(super) fn exact_up_to(self) -> u64 {
        match self {
            Int8 => 127,
            Uint8 => 255,
            Bfloat16 => 1 << 8,
            Half => 1 << 11,
            Float => 1 << 24,
            Int32 | Uint32 => i32::MAX as u64,
            Int64 | Uint64 | Double => 1 << 52,
        }
    }

    /// An integer type drops the fraction.
    pub fn encode(self, value: f64, out: &mut Vec<u8>) {
        match self {
            Half => out.extend(f16::from_f64(value).to_le_bytes()),
            Bfloat16 => out.extend(bf16::from_f64(value).to_le_bytes()),
            Float => out.extend((value as f32).to_le_bytes()),
            Double => out.extend(value.to_le_bytes()),
            _ => out.extend(&(value as i64).to_le_bytes()[..self.width() as usize]),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> f64 {
        let mut wide = [0; 8];
        wide[..bytes.len()].copy_from_slice(bytes);
        let (bits, spare) = (u64::from_le_bytes(wide), 64 - 8 * self.width());
        match self {
            Half => f16::from_bits(bits as u16).into(),
            Bfloat16 => bf16::from_bits(bits as u16).into(),
            Float => f32::from_bits(bits as u32).into(),
            Double => f64::from_bits(bits),
            Uint8 | Uint32 | Uint64 => bits as f64,
            Int8 | Int32 | Int64 => ((bits << spare) as i64 >> spare) as f64,
        }
    }
}
