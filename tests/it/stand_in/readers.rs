//! How other tools read the output of nccl-tests. Each gives what that tool would take from it, or `None` where it
//! would fail the node or give up.

use itertools::Itertools;

/// DCGM needs both lines of the footer, and neither may say FAILED.
pub fn dcgm(output: &str) -> Option<()> {
    let is_fine =
        |words| output.contains(words) && output.lines().all(|it| !it.contains(words) || !it.contains("FAILED"));
    (is_fine("# Out of bounds values") && is_fine("# Avg bus bandwidth")).then_some(())
}

/// Azure's health check stops at FAILED, and takes the sixth word of the first line with "bandwidth".
pub fn azure(output: &str) -> Option<f64> {
    let line = output.lines().find(|line| line.contains("FAILED") || line.contains("bandwidth"))?;
    line.split_whitespace().nth(5).filter(|_| !line.contains("FAILED"))?.parse().ok()
}

/// gcm takes the first number on the line of the average, and knows no exponents. Azure's images need that line to be
/// the only one with those words.
pub fn gcm(output: &str) -> Option<f64> {
    let line = output.lines().filter(|line| line.contains("Avg bus bandwidth")).exactly_one().ok()?;
    line.split(|c: char| !c.is_ascii_digit() && c != '.').find(|word| !word.is_empty())?.parse().ok()
}

/// AWS takes the highest next-to-last column of the indented lines that start with a digit.
pub fn aws(output: &str) -> Option<f64> {
    let is_row = |line: &&str| line.starts_with(' ') && line.trim_start().starts_with(|c: char| c.is_ascii_digit());
    let figures = output.lines().filter(is_row).map(|row| row.split_whitespace().nth_back(1)?.parse().ok());
    figures.collect::<Option<Vec<f64>>>()?.into_iter().reduce(f64::max)
}

/// SuperBench reads between the last heading and the last footer, and counts the heading's columns from the right.
pub fn superbench(output: &str) -> Option<Vec<f64>> {
    let lines = output.lines().collect_vec();
    let last = |words| lines.iter().rposition(|line| line.contains(words));
    let table = lines.get(last("out-of-place")? + 1..last("Out of bounds values")?)?;
    let heading = table.iter().find(|line| line.contains("time") && line.contains("busbw"))?;
    let from_the_right = heading[1..].split_whitespace().rev().position(|name| name == "busbw")?;
    let rows = table.iter().filter(|line| line.trim_start().starts_with(|c: char| c.is_ascii_digit()));
    rows.map(|row| row.split_whitespace().nth_back(from_the_right)?.parse().ok()).collect()
}

/// Google's scanner takes the twelfth of exactly 13 fields, in lines that are no comments.
pub fn gcp(output: &str) -> Option<Vec<f64>> {
    let rows = output.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_whitespace().collect_vec());
    rows.filter(|fields| fields.len() == 13 && fields[2] == "float").map(|fields| fields[11].parse().ok()).collect()
}
