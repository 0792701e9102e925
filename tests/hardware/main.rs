//! Tests that need a GPU with 10 GiB free: `cargo test --test hardware -- --ignored`.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use fabcheck::model::{Corruption, RdmaJob};
use fabcheck::sys::cuda::{self, Buffer, Kernels, MismatchCounter, Stream};

const GIB: u64 = 1 << 30;

#[test]
#[ignore = "needs a GPU"]
fn the_check_reports_one_flipped_bit_at_its_offset() {
    let context = cuda::init().unwrap()[0].context().unwrap();
    let (kernels, stream, mismatches) =
        (Kernels::load(context).unwrap(), Stream::new(context).unwrap(), MismatchCounter::new(context).unwrap());
    let bytes = 4 * GIB + (1 << 20);
    let (source, destination) =
        (Buffer::on_device(context, bytes).unwrap(), Buffer::on_device(context, bytes).unwrap());
    let check = || {
        mismatches.clear(stream).unwrap();
        kernels.check(stream, destination.all(), 7, &mismatches).unwrap();
        stream.synchronize().unwrap();
        mismatches.read().unwrap()
    };
    kernels.fill(stream, source.all(), 7).unwrap();
    kernels.fill(stream, destination.all(), !7).unwrap();
    assert_eq!(check().map(|found| found.wrong), Some(bytes / 8), "poison is wrong in every word");

    for (offset, bit) in [(0, 0), (12_345_677, 5), (4 * GIB + 4099, 7), (bytes - 1, 3)] {
        kernels.copy(stream, destination.all(), source.all()).unwrap();
        assert_eq!(check(), None);
        let [word] = destination.all().part(offset / 8 * 8, 8).read().unwrap();
        let flipped = word.to_le_bytes()[(offset % 8) as usize] ^ (1 << bit);
        stream.set(destination.all().part(offset, 1), flipped).unwrap();
        assert_eq!(
            check(),
            Some(Corruption { wrong: 1, first_offset_bytes: offset, bits: 1 << (offset % 8 * 8 + bit) })
        );
    }
}

#[test]
#[ignore = "needs a GPU, and the open kernel modules"]
fn gpu_memory_is_exported_as_a_dma_buf_of_its_whole_size() {
    let bytes = 3 * RdmaJob::SAMPLE_BYTES;
    let buffer = Buffer::on_device(cuda::init().unwrap()[0].context().unwrap(), bytes).unwrap();
    let mut file = File::from(buffer.export(false).unwrap());
    assert_eq!(file.seek(SeekFrom::End(0)).unwrap(), bytes);
}
