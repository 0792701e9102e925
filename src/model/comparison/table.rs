//! Figures in a tenth of the space, for the nodes of a large cluster.

use serde::de::IgnoredAny;
use serde::{Deserializer, Serializer};

use super::*;

/// The figures of the tests that ran on the same endpoints. Each row is a test, and each column a set of endpoints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FigureTable {
    /// For each column, its GPUs.
    pub gpus: Vec<Vec<GpuIndex>>,
    /// For each column, its adapters and its parts of other nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Vec<String>>")]
    pub others: Vec<Vec<Part>>,
    pub rows: Vec<FigureRow>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FigureRow {
    /// The test's kind, then the values of its fields in their order.
    #[serde(serialize_with = "as_a_list", deserialize_with = "known_or_not")]
    #[schemars(with = "Vec<serde_json::Value>")]
    pub test: Test,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub variant: String,
    /// For each column, to four significant digits.
    pub values: Vec<f64>,
    /// The median of the figures' noise.
    pub noise: f64,
    /// The columns whose noise is far above that, with their own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub noisier: Vec<(usize, f64)>,
}

/// Less noise than this excuses no more than the default tolerance does.
const SLIGHT_NOISE: f64 = 0.01;

impl FigureTable {
    pub fn pack(figures: &[Figure]) -> Vec<Self> {
        let mut tables: Vec<Self> = Vec::new();
        let same_test =
            |a: &Figure, b: &Figure| (a.series.test, &a.series.variant) == (b.series.test, &b.series.variant);
        for row in figures.chunk_by(same_test) {
            let gpus = row.iter().map(|it| it.series.gpus.clone()).collect_vec();
            let others = row.iter().map(|it| it.series.other_endpoints.iter().filter_map(Endpoint::part).collect_vec());
            let others = Some(others.collect_vec()).filter(|all| !all.iter().all(Vec::is_empty)).unwrap_or_default();
            match tables.iter_mut().find(|table| table.gpus == gpus && table.others == others) {
                Some(table) => table.rows.push(FigureRow::of(row)),
                None => tables.push(Self { gpus, others, rows: vec![FigureRow::of(row)] }),
            }
        }
        tables
    }

    /// Gives the figures in the order of their series.
    pub fn unpack(tables: &[Self]) -> Vec<Figure> {
        let mut figures = BTreeMap::new();
        for (table, row) in tables.iter().flat_map(|table| table.rows.iter().map(move |row| (table, row))) {
            for (column, (gpus, &measured)) in table.gpus.iter().zip(&row.values).enumerate() {
                let other_endpoints = table.others.get(column).into_iter().flatten().filter_map(endpoint).collect();
                let series =
                    Series { test: row.test, gpus: gpus.clone(), other_endpoints, variant: row.variant.clone() };
                let noise = row.noisier.iter().find(|(at, _)| *at == column).map_or(row.noise, |&(_, own)| own);
                figures.insert(series, (measured, noise));
            }
        }
        figures.into_iter().map(|(series, (measured, noise))| Figure { series, measured, noise }).collect()
    }
}

impl FigureRow {
    /// `row` is not empty.
    fn of(row: &[Figure]) -> Self {
        let noises = || row.iter().map(|figure| figure.noise);
        let noise = stats::rounded(stats::median(noises()).unwrap_or(0.0));
        let four_digits = |figure: &Figure| format!("{:.3e}", figure.measured).parse().unwrap_or(figure.measured);
        Self {
            test: row[0].series.test,
            variant: row[0].series.variant.clone(),
            values: row.iter().map(four_digits).collect(),
            noise,
            noisier: noises().enumerate().filter(|&(_, own)| own > SLIGHT_NOISE.max(2.0 * noise)).collect(),
        }
    }
}

fn endpoint(part: &Part) -> Option<Endpoint> {
    let device = match part.split().1 {
        Part::Node(_) => Device::Host,
        Part::Gpu(gpu) => Device::Gpu(gpu.index()?),
        Part::Nic(name) => Device::Nic(name.clone()),
        _ => return None,
    };
    Some(Endpoint { node: part.node().map(String::from), device })
}

/// serde reads such a list as it reads the test's usual object.
fn as_a_list<S: Serializer>(test: &Test, to: S) -> Result<S::Ok, S::Error> {
    use serde_json::json;
    let list = match *test {
        Test::Copy { path, direction, engine } => json!(["copy", path, direction, engine]),
        Test::AllGpus { path, direction, engine, sustained } => json!(["crowd", path, direction, engine, sustained]),
        Test::Latency { path } => json!(["latency", path]),
        Test::Collective {
            operation: Operation { collective, data_type, reduction, root },
            layout,
            ranks,
            nodes,
            bytes,
        } => {
            json!(["collective", [collective, data_type, reduction, root], layout, ranks, nodes, bytes])
        }
        Test::Rdma { path, operation, gpu_memory, all_at_once } => {
            json!(["rdma", path, operation, gpu_memory, all_at_once])
        }
        Test::Memory => json!(["memory"]),
        Test::Arithmetic { format, workload } => json!(["arithmetic", format, workload]),
        Test::Unknown => json!(["unknown"]),
    };
    list.serialize(to)
}

fn known_or_not<'de, D: Deserializer<'de>>(from: D) -> Result<Test, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Known(Test),
        OfALaterRelease(IgnoredAny),
    }
    Ok(if let Stored::Known(test) = Stored::deserialize(from)? { test } else { Test::Unknown })
}
