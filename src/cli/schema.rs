use anyhow::Result;

use super::{Exit, output};
use crate::model::JSON_SCHEMA;

/// Print the JSON Schema of a bundle
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck schema > bundle.schema.json")]
pub struct Args {}

pub fn run(_: Args) -> Result<Exit> {
    output::print(JSON_SCHEMA).map(|()| Exit::Fine)
}
