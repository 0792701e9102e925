//! Copies that go on for as long as a soak does.

use itertools::Itertools;

use super::Copier;
use crate::model::{Batch, CopyResult, Fact};
use crate::sys::cuda::Result;
use crate::worker::channel::Channel;
use crate::worker::driver::Driver;
use crate::worker::soak::{Thinned, Traffic};

pub struct SustainedCopies<'a> {
    copier: &'a mut Copier,
    driver: &'a Driver,
    channel: &'a Channel,
    batches: Vec<(Vec<CopyResult>, Vec<Thinned>)>,
}

impl<'a> SustainedCopies<'a> {
    /// The copier must have opened the batches' GPUs.
    pub fn new(copier: &'a mut Copier, batches: &[Batch], driver: &'a Driver, channel: &'a Channel) -> Result<Self> {
        let prepare = |(number, batch)| {
            let results = copier.prepare(number, batch, driver, channel)?;
            let thinned = vec![Thinned::default(); results.len()];
            Result::Ok((results, thinned))
        };
        Ok(Self { batches: (0..).zip(batches).map(prepare).try_collect()?, copier, driver, channel })
    }
}

impl Traffic for SustainedCopies<'_> {
    fn turn(&mut self, between: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        for (results, thinned) in &mut self.batches {
            for result in results.iter() {
                self.copier.connect(result.transfer.route, self.driver, self.channel)?;
            }
            self.copier.sample(results, self.channel)?;
            results.iter_mut().zip(thinned).for_each(|(result, thinned)| thinned.take_from(&mut result.samples_gbps));
            between()?;
        }
        Ok(())
    }

    fn has_found_a_fault(&self) -> bool {
        self.batches.iter().flat_map(|(results, _)| results).any(|result| result.corruption.is_some())
    }

    fn results(&self) -> Vec<Fact> {
        let all = self.batches.iter().flat_map(|(results, thinned)| results.iter().zip(thinned));
        all.map(|(result, thinned)| CopyResult { samples_gbps: thinned.kept(), ..result.clone() }.into()).collect()
    }
}
