//! How fast the check kernel reads, against a local copy on the same GPU: `cargo bench --bench check_kernel`.

use fabcheck::model::stats::median;
use fabcheck::sys::cuda::{self, Buffer, Event, Kernels, MismatchCounter, Result, Stream};

const BYTES: u64 = 512 << 20;
const REPEATS: u32 = 8;

fn main() -> Result<()> {
    let context = cuda::init()?[0].context()?;
    let (kernels, stream, mismatches) =
        (Kernels::load(context)?, Stream::new(context)?, MismatchCounter::new(context)?);
    let (source, copy) = (Buffer::on_device(context, BYTES)?, Buffer::on_device(context, BYTES)?);
    let (start, end) = (Event::new(context)?, Event::new(context)?);
    let gbps = |work: &dyn Fn() -> Result<()>| {
        let sample = |_| {
            work()?;
            stream.record(start)?;
            (0..REPEATS).try_for_each(|_| work())?;
            stream.record(end)?;
            stream.synchronize()?;
            Ok(BYTES as f64 * f64::from(REPEATS) / end.seconds_since(start)? / 1e9)
        };
        (0..5).map(sample).collect::<Result<Vec<f64>>>().map(|samples| median(samples).unwrap_or(f64::NAN))
    };
    mismatches.clear(stream)?;
    let fill = gbps(&|| kernels.fill(stream, source.all(), 1))?;
    let local = gbps(&|| stream.copy(copy.all(), source.all()))?;
    let check = gbps(&|| kernels.check(stream, copy.all(), 1, &mismatches))?;
    assert_eq!(mismatches.read()?, None);
    println!(
        "fill {fill:.0} GB/s, local copy {local:.0} GB/s, check {check:.0} GB/s: {:.2} times the copy",
        check / local
    );
    Ok(())
}
