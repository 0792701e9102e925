//! One file for each output format. Each turns a bundle into text and does no I/O.

mod csv;
mod html;
mod json;
mod junit;
mod line;
mod markdown;
pub(crate) mod nccl_tests;
mod prometheus;
mod tables;
pub(crate) mod text;
pub mod topology;

use crate::model::Bundle;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    /// One line of at most 80 bytes
    Line,
    /// For a ticket or a CI summary
    Markdown,
    /// One page that needs no network
    Html,
    /// One test case for each check
    Junit,
    /// For node_exporter's textfile collector
    Prometheus,
    /// One row for each node, for a spreadsheet
    Csv,
}

impl Format {
    pub const EXTENSIONS: &[(&str, Format)] = &[
        ("json", Format::Json),
        ("md", Format::Markdown),
        ("html", Format::Html),
        ("xml", Format::Junit),
        ("prom", Format::Prometheus),
        ("csv", Format::Csv),
    ];
}

/// `saved_as` is where the bundle is kept, if it is. Text may hold colour codes, which the output stream strips if need be.
pub fn render(bundle: &Bundle, format: Format, saved_as: Option<&str>) -> String {
    match format {
        Format::Text => text::render(bundle, saved_as),
        Format::Json => json::render(bundle),
        Format::Line => line::render(bundle),
        Format::Markdown => markdown::render(bundle, saved_as),
        Format::Html => html::render(bundle, saved_as),
        Format::Junit => junit::render(bundle),
        Format::Prometheus => prometheus::render(bundle),
        Format::Csv => csv::render(bundle),
    }
}
