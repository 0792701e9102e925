//! What each GPU model's memory and SMs can do. `docs/simulator.md` says which figures are measured.

use super::Architecture::{self, Ada, Ampere, Blackwell, Hopper, Volta};

#[derive(Clone, Copy)]
pub struct Chip {
    architecture: Architecture,
    device_ids: &'static [u16],
    pub bus_bits: u32,
    pub memory_mhz: u32,
    pub fill_gb_s: f64,
    pub check_gb_s: f64,
    /// The shared memory of one SM.
    shared_kib: u32,
    pub boost_mhz: u32,
    /// The SM clock at the power limit. The three rates, in TFLOP/s, are those at this clock.
    pub loaded_mhz: u32,
    pub mma_tflops: f64,
    pub bf16_tflops: f64,
    pub fp8_tflops: f64,
}

const V100: Chip = Chip {
    architecture: Volta,
    device_ids: &[0x1db5],
    bus_bits: 4096,
    memory_mhz: 877,
    fill_gb_s: 850.0,
    check_gb_s: 840.0,
    shared_kib: 96,
    boost_mhz: 1530,
    loaded_mhz: 1455,
    mma_tflops: 105.0,
    bf16_tflops: 0.0,
    fp8_tflops: 0.0,
};

/// With 80 GB. The A800 differs only in its links.
const A100: Chip = Chip {
    architecture: Ampere,
    device_ids: &[0x20b2, 0x20f3],
    bus_bits: 5120,
    memory_mhz: 1593,
    fill_gb_s: 1880.0,
    check_gb_s: 1840.0,
    shared_kib: 164,
    boost_mhz: 1410,
    loaded_mhz: 1335,
    mma_tflops: 280.0,
    bf16_tflops: 270.0,
    fp8_tflops: 0.0,
};

const A100_40GB: Chip = Chip { device_ids: &[0x20b0], memory_mhz: 1215, fill_gb_s: 1440.0, check_gb_s: 1410.0, ..A100 };

const L40S: Chip = Chip {
    architecture: Ada,
    device_ids: &[0x26b9],
    bus_bits: 384,
    memory_mhz: 9001,
    fill_gb_s: 700.0,
    check_gb_s: 730.0,
    shared_kib: 100,
    boost_mhz: 2520,
    loaded_mhz: 2040,
    mma_tflops: 260.0,
    bf16_tflops: 230.0,
    fp8_tflops: 420.0,
};

const RTX_4090: Chip = Chip {
    device_ids: &[0x2684],
    memory_mhz: 10501,
    fill_gb_s: 930.0,
    check_gb_s: 950.0,
    boost_mhz: 2730,
    loaded_mhz: 2520,
    mma_tflops: 160.0,
    bf16_tflops: 158.0,
    fp8_tflops: 310.0,
    ..L40S
};

const H100: Chip = Chip {
    architecture: Hopper,
    device_ids: &[0x2330],
    bus_bits: 5120,
    memory_mhz: 2619,
    fill_gb_s: 3300.0,
    check_gb_s: 3220.0,
    shared_kib: 228,
    boost_mhz: 1980,
    loaded_mhz: 1725,
    mma_tflops: 620.0,
    bf16_tflops: 678.0,
    fp8_tflops: 1200.0,
};

const H100_PCIE: Chip = Chip {
    device_ids: &[0x2331],
    memory_mhz: 1593,
    fill_gb_s: 1960.0,
    check_gb_s: 1920.0,
    boost_mhz: 1755,
    loaded_mhz: 1380,
    mma_tflops: 428.0,
    bf16_tflops: 468.0,
    fp8_tflops: 830.0,
    ..H100
};

const H200: Chip = Chip {
    device_ids: &[0x2335],
    bus_bits: 6016,
    memory_mhz: 3201,
    fill_gb_s: 4265.0,
    check_gb_s: 4393.0,
    fp8_tflops: 1240.0,
    ..H100
};

const B300: Chip = Chip {
    architecture: Blackwell,
    device_ids: &[0x3182],
    bus_bits: 7680,
    memory_mhz: 3996,
    fill_gb_s: 6800.0,
    check_gb_s: 6900.0,
    shared_kib: 228,
    boost_mhz: 2032,
    loaded_mhz: 1770,
    mma_tflops: 713.0,
    bf16_tflops: 1510.0,
    fp8_tflops: 2860.0,
};

const GB200: Chip = Chip {
    device_ids: &[0x2941],
    bus_bits: 7936,
    fill_gb_s: 7030.0,
    check_gb_s: 7130.0,
    boost_mhz: 2062,
    loaded_mhz: 1800,
    mma_tflops: 745.0,
    bf16_tflops: 1550.0,
    fp8_tflops: 3050.0,
    ..B300
};

static CHIPS: [Chip; 10] = [V100, A100, A100_40GB, L40S, RTX_4090, H100, H100_PCIE, H200, B300, GB200];

impl Chip {
    /// A model that is not listed has the figures of the first one of its architecture.
    pub fn of(architecture: Architecture, device_id: u16) -> &'static Self {
        let mut family = CHIPS.iter().filter(|chip| chip.architecture == architecture);
        let listed = family.clone().find(|chip| chip.device_ids.contains(&device_id));
        listed.or(family.next()).expect("every architecture has a chip")
    }

    pub fn shared_bytes_per_sm(&self) -> u32 {
        self.shared_kib << 10
    }

    /// From Ampere on, the driver keeps 1 KiB for each block.
    pub fn shared_bytes_per_block(&self) -> u32 {
        (self.shared_kib - u32::from(self.architecture > Volta)) << 10
    }
}
