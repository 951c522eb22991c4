//! `quotabench schema`.

use super::exit::Exit;
use super::output::print;
use crate::model::failure::Failure;

/// Print the JSON Schema of scenario files or of summary.json
#[derive(clap::Args, Debug)]
#[command(after_help = "Example:
  quotabench schema scenario > scenario.schema.json
Editors with Taplo or Tombi then check a scenario whose first line is:
  #:schema ./scenario.schema.json")]
pub struct SchemaArgs {
    of: SchemaOf,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum SchemaOf {
    Scenario,
    Summary,
}

pub fn run(args: SchemaArgs) -> Result<Exit, Failure> {
    let schema = match args.of {
        SchemaOf::Scenario => include_str!("../../schemas/scenario.json"),
        SchemaOf::Summary => include_str!("../../schemas/summary.json"),
    };
    print(schema.trim_end()).map(|()| Exit::Held)
}
