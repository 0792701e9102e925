//! Samples spread evenly over a run of unknown length, in bounded memory.

use crate::model::Soak;

/// The samples after the first few are thinned to between this many and twice as many.
const KEPT: usize = 16;

#[derive(Clone, Default)]
pub struct Thinned {
    /// These are all kept, since the rest of a soak is compared with them.
    start: Vec<f64>,
    rest: Vec<f64>,
    seen: u64,
    halvings: u32,
}

impl Thinned {
    pub fn push(&mut self, sample: f64) {
        if self.start.len() < Soak::SAMPLES_AT_THE_START {
            return self.start.push(sample);
        }
        if self.seen.is_multiple_of(1 << self.halvings) {
            self.rest.push(sample);
        }
        self.seen += 1;
        if self.rest.len() == 2 * KEPT {
            self.rest = self.rest.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
    }

    pub fn take_from(&mut self, samples: &mut Vec<f64>) {
        samples.drain(..).for_each(|sample| self.push(sample));
    }

    pub fn kept(&self) -> Vec<f64> {
        [&self.start[..], &self.rest].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_soak_keeps_its_start_and_few_samples_up_to_its_end() {
        let mut thinned = Thinned::default();
        thinned.take_from(&mut (0..1000).map(f64::from).collect());
        assert_eq!(thinned.kept(), (0..3).chain((3..1000).step_by(64)).map(f64::from).collect::<Vec<_>>());
    }
}
