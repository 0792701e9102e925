//! Whether a GPU is of the model that a policy names.

use crate::analysis::GpuModel;
use crate::model::Gpu;

/// A name that starts as the driver's names do must be the whole name, since an `NVIDIA H200` is no `NVIDIA H200 NVL`.
/// Any other is a short name, each of whose words the GPU's name must have. `None` if the name is unknown or cut short.
pub fn is_named(gpu: &Gpu, ordered: &str) -> Option<bool> {
    let mut own = words(gpu.name.as_ref().filter(|name| !name.ends_with("..."))?);
    let ordered = words(ordered);
    if ordered.first().is_some_and(|first| ["nvidia", "tesla"].contains(&first.as_str())) {
        return Some(ordered.concat() == own.concat());
    }
    // People call a module SXM, which its name may not say.
    own.extend(GpuModel::of(gpu).module.then(|| "sxm".into()));
    Some(has_all(&own, &ordered))
}

fn words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Either name may have a space that the other lacks, as in `80 GB` or `RTX4090`.
fn has_all(own: &[String], ordered: &[String]) -> bool {
    let has = |word: String| own.contains(&word) || own.windows(2).any(|pair| pair.concat() == word);
    let in_a_pair = |at: usize| ordered.get(at..at + 2).is_some_and(|pair| has(pair.concat()));
    (0..ordered.len()).all(|at| has(ordered[at].clone()) || in_a_pair(at) || at.checked_sub(1).is_some_and(in_a_pair))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_whole_or_short_and_never_part_of_a_word() {
        for (name, allowed, refused) in [
            (
                "NVIDIA H100 80GB HBM3",
                "nvidia  h100 80 GB hbm3|H100|h100 80 gb|H100 SXM|*",
                "NVIDIA H100|H100 PCIe|H10",
            ),
            ("NVIDIA H200 NVL", "H200|H200-NVL", "NVIDIA H200|H20|H200 SXM"),
            ("NVIDIA A100-SXM4-40GB", "A100|A100 SXM4 40GB", "A100 80GB|A10"),
            ("NVIDIA GeForce RTX 4090", "RTX4090", "RTX 4080"),
            ("NVIDIA GB200", "GB200", "B200"),
        ] {
            let gpu = Gpu { name: Some(name.into()), ..Gpu::default() };
            allowed.split('|').for_each(|it| assert_eq!(is_named(&gpu, it), Some(true), "{it}"));
            refused.split('|').for_each(|it| assert_eq!(is_named(&gpu, it), Some(false), "{it}"));
        }
        assert_eq!(is_named(&Gpu { name: Some("NVIDIA A100-SXM...".into()), ..Gpu::default() }, "A100 80GB"), None);
    }
}
