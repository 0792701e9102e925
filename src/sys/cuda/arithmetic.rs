//! Launches of the kernels under "Each SM" and "Products" in `kernels/README.md`.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::api::Result;
use super::kernels::corruption;
use super::module::Argument::{U32, U64};
use super::module::{BLOCK, Function, Grid, Module};
use super::{Buffer, Context, MismatchCounter, Properties, Region, Stream};
use crate::model::{Corruption, DataType, NumberFormat};

const SM70: &str = concat!(include_str!("../../../kernels/arithmetic_sm70.ptx"), "\0");
const SM80: &str = concat!(include_str!("../../../kernels/arithmetic_sm80.ptx"), "\0");
const REPORT_WORDS: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SmKernel {
    Shared,
    Checks(NumberFormat),
    Load,
}

impl SmKernel {
    pub const OPERATIONS_IN_A_STEP_OF_LOAD: f64 = (1 << 22) as f64;

    fn name(self) -> String {
        match self {
            Self::Shared => "fc_sm_shared".into(),
            Self::Checks(NumberFormat::Special) => "fc_sm_special".into(),
            Self::Checks(format) => format!("fc_sm_{format}"),
            Self::Load => "fc_sm_load".into(),
        }
    }
}

/// What one block found.
#[derive(Debug, Clone)]
pub struct BlockReport {
    /// `None` if the block was moved to another SM while it ran.
    pub sm: Option<u32>,
    pub mismatches: Option<Corruption>,
    pub hash: u64,
    pub cycles: u64,
}

/// Where the blocks of one launch write their reports.
pub struct Reports(Buffer);

impl Reports {
    pub fn new(context: Context, properties: Properties) -> Result<Self> {
        Buffer::on_device(context, u64::from(properties.sms) * size_of::<[u64; REPORT_WORDS]>() as u64).map(Self)
    }

    pub fn clear(&self, stream: Stream) -> Result<()> {
        stream.set(self.0.all(), 0)
    }

    /// Gives those of the blocks that ran. The launch must have ended.
    pub fn read(&self) -> Result<Vec<BlockReport>> {
        let mut words = vec![0; self.0.all().bytes() as usize / 8];
        self.0.all().read_into(&mut words)?;
        let report = |&[wrong, offset, bits, hash, sms, cycles]: &[u64; REPORT_WORDS]| {
            let sm = Some(sms as u32).filter(|&first| first == (sms >> 32) as u32);
            (cycles > 0).then(|| BlockReport { sm, mismatches: corruption([wrong, offset, bits]), hash, cycles })
        };
        Ok(words.as_chunks().0.iter().filter_map(report).collect())
    }
}

/// The square operands of a product, as their seed defines them.
#[derive(Debug, Clone, Copy)]
pub struct Operands {
    pub format: NumberFormat,
    pub side: u32,
    pub seed: u64,
}

pub struct ArithmeticKernels {
    pub properties: Properties,
    on_sms: BTreeMap<SmKernel, Function>,
    /// Fill, sums and check. Volta and Turing have none.
    of_products: Vec<Function>,
}

impl ArithmeticKernels {
    pub fn load(context: Context, properties: Properties) -> Result<Self> {
        let is_sm80 = properties.capability >= 80;
        let module = Module::load(context, if is_sm80 { SM80 } else { SM70 })?;
        let checks = NumberFormat::on_each_sm(properties.capability).into_iter().map(SmKernel::Checks);
        let function = |kernel: SmKernel| {
            let function = module.function(&kernel.name())?;
            Ok((kernel, function.allow_shared_bytes(shared_bytes(properties, kernel))?))
        };
        let on_sms = checks.chain([SmKernel::Shared, SmKernel::Load]).map(function).collect::<Result<_>>()?;
        let names = ["fc_product_fill", "fc_product_sums", "fc_product_check"].into_iter().filter(|_| is_sm80);
        Ok(Self { properties, on_sms, of_products: names.map(|name| module.function(name)).try_collect()? })
    }

    /// The kernels that this GPU has, other than the load.
    pub fn checks(&self) -> Vec<SmKernel> {
        self.on_sms.keys().copied().filter(|&kernel| kernel != SmKernel::Load).collect()
    }

    pub fn load_format(&self) -> NumberFormat {
        if self.properties.capability >= 80 { NumberFormat::Bf16 } else { NumberFormat::Fp16 }
    }

    /// Launches one block for each SM. The reports must have been cleared.
    pub fn on_each_sm(&self, stream: Stream, kernel: SmKernel, seed: u64, steps: u32, to: &Reports) -> Result<()> {
        let shared_bytes = shared_bytes(self.properties, kernel);
        let grid = Grid { blocks: self.properties.sms, threads_each: BLOCK as u32, shared_bytes };
        self.on_sms[&kernel].launch_on(stream, grid, [U64(to.0.all().address), U64(seed), U32(steps)])
    }

    /// Writes both operands, and the sums that the check of their product needs.
    pub fn fill_operands(&self, stream: Stream, operands: Operands, [a, b, sums]: [Region; 3]) -> Result<()> {
        let side = u64::from(operands.side);
        let [a, b] = [a, b].map(|it| U64(it.part(0, side * side * operands.data_type().bytes()).address));
        self.of_products[0].launch(stream, side * side / 16, [a, b].into_iter().chain(operands.arguments()))?;
        let sums = U64(sums.part(0, 4 * side).address);
        self.of_products[1].launch(stream, 32 * side, [sums].into_iter().chain(operands.arguments()))
    }

    pub fn check_product(
        &self,
        stream: Stream,
        operands: Operands,
        [product, sums]: [Region; 2],
        negated: bool,
        mismatches: &MismatchCounter,
    ) -> Result<()> {
        let side = u64::from(operands.side);
        let regions = [product.part(0, 4 * side * side), sums.part(0, 4 * side)].map(|it| U64(it.address));
        let rest = [U32(negated.into()), U64(mismatches.address())];
        self.of_products[2].launch(stream, 32 * side, regions.into_iter().chain(operands.arguments()).chain(rest))
    }
}

impl Operands {
    pub fn data_type(self) -> DataType {
        if self.format == NumberFormat::Fp8 { DataType::F8e4m3 } else { DataType::Bfloat16 }
    }

    fn arguments(self) -> [super::module::Argument; 3] {
        [U64(self.seed), U32(self.side), U32(self.data_type() as u32)]
    }
}

/// With more than half of an SM's shared memory, no two blocks share an SM, and the kernels of copies still fit.
fn shared_bytes(properties: Properties, kernel: SmKernel) -> u32 {
    let most = properties.shared_bytes_of_a_block;
    if kernel == SmKernel::Shared { most } else { most.min(properties.shared_bytes_of_an_sm / 2 + 1024) }
}
