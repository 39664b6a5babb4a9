//! `indexed`: marks a plan whose rows are counted in an index. It changes no row.

use arrow_schema::Schema;
use serde::{Deserialize, Serialize};
use shardmill_store::{Location, Options};

use super::operator::{Context, Kernel, Needed, Operator, Properties};
use crate::Result;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Indexed {
    /// The absolute URL of the index's folder, unless that is in this machine's cache.
    pub path: Option<String>,
}

impl Indexed {
    pub fn new(path: Option<&str>, options: &Options) -> Result<Self> {
        let folder = path.map(|path| Location::parse(path, options)).transpose()?;
        Ok(Self { path: folder.map(|folder| folder.url()) })
    }
}

impl Operator for Indexed {
    fn properties(&self) -> Properties {
        Properties {
            kept_rows: Some(0..u64::MAX),
            keeps_values: true,
            is_counted: false,
            ..Properties::row_for_row()
        }
    }

    fn describe(&self) -> (&'static str, String) {
        ("indexed", String::new())
    }

    fn needs(&self, wanted: Needed, _: &Schema) -> Needed {
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        Kernel::map(Ok)
    }
}
