//! The `NCCL_TESTS_*` variables, and the traffic matrix that one of them names.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::input::{MIB, read_text};
use crate::model::{Collective, Split, SweepRequest};
use crate::text::shorten;

const PREFIX: &str = "NCCL_TESTS_";
/// Scripts and images keep the place and the release of nccl-tests in such variables, which it does not read either.
const SCRIPTS_OWN: [&str; 14] = [
    "PATH",
    "DIR",
    "HOME",
    "ROOT",
    "BIN",
    "PREFIX",
    "VERSION",
    "VER",
    "COMMITISH",
    "COMMIT",
    "BRANCH",
    "TAG",
    "REPO",
    "IMAGE",
];
const MATRIX_LIMIT: u64 = 16 * MIB;
const MAX_MATRIX_ROWS: usize = 256;
const LARGEST_SHARE: f64 = (1u64 << 50) as f64;

/// Completes the request. A variable that would have no effect is refused, unless nccl-tests ignores it too.
pub fn apply(environment: &BTreeMap<String, String>, asked: &mut SweepRequest) -> Result<()> {
    let own = environment.iter().filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?, value.trim())));
    let is_uneven = asked.sweeps.iter().any(|sweep| sweep.operation.collective == Collective::Alltoallv);
    let (mut matrix, mut scale) = (None, 1.0);
    for (name, value) in own.filter(|(_, value)| !value.is_empty()) {
        let bad = |expected: &str| format!("{PREFIX}{name}={}: expected {expected}", shorten(value));
        let number =
            || value.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0).with_context(|| bad("a number"));
        match name {
            "MIN_BW" | "DEVICE" if value == "-1" => {}
            "MIN_BW" => asked.min_busbw_gbps = Some(number()?),
            "DEVICE" => asked.first_gpu = Some(value.parse().with_context(|| bad("a GPU's number"))?),
            // The names come in order, so the mask wins, as it does in nccl-tests.
            "SPLIT" => asked.split = Some(split(value).with_context(|| bad("AND, OR, MOD or DIV, and a number"))?),
            "SPLIT_MASK" => {
                let mask = u64::from_str_radix(value.to_lowercase().trim_start_matches("0x"), 16);
                asked.split = Some(Split::And(mask.with_context(|| bad("a hexadecimal mask"))?));
            }
            _ if name.starts_with("ALLTOALLV_") && !is_uneven => {}
            "ALLTOALLV_SPREAD" => asked.method.shares.spread = number()?.min(1.0),
            "ALLTOALLV_MATRIX_FILE" => matrix = Some(Path::new(value)),
            "ALLTOALLV_MATRIX_SCALE" => scale = number()?,
            "ALLTOALLV_PRINT_SUMMARY" if value == "0" => {}
            // Kubernetes sets these for a Service named nccl-tests.
            _ if name.contains("SERVICE_") || name.split('_').any(|word| word == "PORT") => {}
            _ if name.rsplit('_').next().is_some_and(|last| SCRIPTS_OWN.contains(&last)) => {}
            _ => bail!("{PREFIX}{name} is not supported: unset it"),
        }
    }
    if let Some(path) = matrix {
        let is_one_size = asked.range.min_bytes == asked.range.max_bytes;
        ensure!(is_one_size, "{PREFIX}ALLTOALLV_MATRIX_FILE sets the sizes, so -b and -e must be equal");
        // A pipe would block before any time limit is in force.
        ensure!(path.is_file(), "{PREFIX}ALLTOALLV_MATRIX_FILE: {} is not a file", path.display());
        asked.method.shares.matrix = parse_matrix(&path.to_string_lossy(), &read_text(path, MATRIX_LIMIT)?, scale)?;
    }
    Ok(())
}

fn split(text: &str) -> Option<Split> {
    let text = text.to_lowercase();
    let (operator, operand) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let (digits, radix) = match operand.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0b", digits)) => (digits, 2),
        _ => (operand, if operand.starts_with('0') { 8 } else { 10 }),
    };
    match (operator.trim(), u64::from_str_radix(digits, radix).ok()?) {
        ("and" | "&", mask) => Some(Split::And(mask)),
        ("or" | "|", mask) => Some(Split::Or(mask)),
        ("mod" | "%", divisor @ 1..) => Some(Split::Mod(divisor)),
        ("div" | "/", divisor @ 1..) => Some(Split::Div(divisor)),
        _ => None,
    }
}

/// A square of byte counts, with one line for each sender.
fn parse_matrix(file: &str, text: &str, scale: f64) -> Result<Vec<Vec<u64>>> {
    let lines = (1..).zip(text.lines()).flat_map(|(number, line)| line.split('\r').map(move |line| (number, line)));
    let lines = lines.filter(|(_, line)| !line.trim().is_empty()).collect_vec();
    ensure!(!lines.is_empty(), "{file}: the traffic matrix is empty");
    ensure!(lines.len() <= MAX_MATRIX_ROWS, "{file}: the traffic matrix is over the limit of {MAX_MATRIX_ROWS} rows");
    let row = |&(number, line): &(usize, &str)| {
        let share = |word: &str| {
            let bytes =
                word.parse().ok().map(|bytes: f64| bytes * scale).filter(|it| (0.0..=LARGEST_SHARE).contains(it));
            bytes
                .map(|bytes| bytes as u64)
                .with_context(|| format!("{file}:{number}: `{}` is not a number of bytes", shorten(word)))
        };
        let row: Vec<u64> = line.split_whitespace().map(share).try_collect()?;
        let (columns, rows) = (row.len(), lines.len());
        ensure!(
            columns == rows,
            "{file}:{number}: the row has {columns} columns, and a square of {rows} rows needs {rows}"
        );
        Ok(row)
    };
    lines.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<SweepRequest> {
        let mut asked = SweepRequest::default();
        apply(&BTreeMap::from([(format!("{PREFIX}{name}"), value.into())]), &mut asked).map(|()| asked)
    }

    #[test]
    fn splits_are_read_as_nccl_tests_reads_them() {
        for (name, value, group) in [
            ("SPLIT_MASK", "0x7", 5),
            ("SPLIT_MASK", "10", 16),
            ("SPLIT", "AND 0x7", 5),
            ("SPLIT", "mod8", 5),
            ("SPLIT", "/ 8", 2),
            ("SPLIT", "|0b111", 23),
        ] {
            assert_eq!(with(name, value).unwrap().group_of(21), group, "{name}={value}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (name, value) in
            [("SPLIT", "MOD 0"), ("SPLIT", "XOR 1"), ("MIN_BW", "fast"), ("DEVICE", "a"), ("MINBW", "3")]
        {
            assert!(with(name, value).unwrap_err().to_string().contains(&format!("{PREFIX}{name}")));
        }
        assert_eq!(with("VERSION", "v2.16.9").unwrap(), SweepRequest::default());
    }

    #[test]
    fn a_matrix_is_a_square_of_numbers() {
        assert_eq!(parse_matrix("m", "\r\n16 1e2\r\n\r\n0\t8\r\n", 2.0).unwrap(), [[32, 200], [0, 16]]);
        assert_eq!(parse_matrix("m", "1 2\r3 4\r", 1.0).unwrap(), [[1, 2], [3, 4]]);
        for (text, message) in
            [("a title\n1", "m:1: `a`"), ("1 2\n3", "m:2: the row has 1"), ("-1", "`-1`"), (" ", "empty")]
        {
            assert!(parse_matrix("m", text, 1.0).unwrap_err().to_string().contains(message), "{text}");
        }
    }
}
