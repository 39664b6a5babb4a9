//! The flags that say how to read, which `convert`, `info` and `head` share.

use clap::Args;
use shardmill::store::Options;
use shardmill::{Dataset, Format, Monitor, ReadOptions, Resources, Result};

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// The input's format: parquet or mds [default: by the files' names]
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// Read only these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    select: Option<Vec<String>>,
    /// Read part.2 before part.10
    #[arg(long)]
    natural_order: bool,
}

impl InputFlags {
    pub fn open(
        self,
        inputs: &[String],
        storage: Options,
        resources: Resources,
        monitor: &dyn Monitor,
    ) -> Result<Dataset> {
        let mut options = ReadOptions::default();
        options.format = self.from;
        options.natural_order = self.natural_order;
        options.storage_options = storage;
        let dataset = Dataset::read(inputs, options, resources, monitor)?;
        self.select.map_or(Ok(dataset.clone()), |columns| dataset.select(columns))
    }
}
