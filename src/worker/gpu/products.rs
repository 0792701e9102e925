//! Exactly checked products by cuBLASLt, which reach the tensor instructions that portable PTX cannot.

use crate::model::NumberFormat;
use crate::sys::cublas::{Cublas, Multiplier};
use crate::sys::cuda::{ArithmeticKernels, Buffer, Context, MismatchCounter, Operands, Result, Stream};

/// Large enough for the full rate. The kernels' operands are exact up to this size.
const SIDE: u32 = 8192;
pub const OPERATIONS_IN_A_PRODUCT: f64 = 2.0 * (SIDE as f64) * (SIDE as f64) * (SIDE as f64);
/// What cuBLAS's manual recommends for Hopper and Blackwell.
const WORKSPACE_BYTES: u64 = 32 << 20;

pub struct Products {
    multiplier: Multiplier,
    /// Both operands, the product, the workspace and the sums.
    buffers: [Buffer; 5],
}

impl Products {
    pub fn new(cublas: &'static Cublas, context: Context) -> Result<Self> {
        let (side, on_device) = (u64::from(SIDE), |bytes| Buffer::on_device(context, bytes));
        let [a, b, product, workspace, sums] =
            [2 * side * side, 2 * side * side, 4 * side * side, WORKSPACE_BYTES, 4 * side].map(on_device);
        Ok(Self { buffers: [a?, b?, product?, workspace?, sums?], multiplier: Multiplier::new(cublas, context, SIDE)? })
    }

    /// The sign alternates, so that a product which writes nothing cannot pass on the one before it.
    pub fn enqueue(
        &self,
        kernels: &ArithmeticKernels,
        stream: Stream,
        (format, seed, count): (NumberFormat, u64, u32),
        mismatches: &MismatchCounter,
    ) -> Result<()> {
        let operands = Operands { format, side: SIDE, seed };
        let [a, b, product, workspace, sums] = self.buffers.each_ref().map(Buffer::all);
        kernels.fill_operands(stream, operands, [a, b, sums])?;
        (0..count).map(|number| number % 2 == 1).try_for_each(|negated| {
            self.multiplier.multiply(stream, operands, [a, b, product, workspace], negated)?;
            kernels.check_product(stream, operands, [product, sums], negated, mismatches)
        })
    }
}
