//! The names and types of the columns in an archive that shardmill wrote. They are the comment of a
//! global PAX header, which other readers of tar pass over.

use std::collections::HashMap;

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_mds::index::{decode_schema, encode_schema};

use crate::{Error, Result};

pub(crate) const KEY: &str = "__key__";
const VERSION: u64 = 1;
const PREFIX: &str = " comment=shardmill ";

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    #[serde(default)]
    schema: String,
    #[serde(default)]
    extensions: Vec<String>,
}

pub(crate) struct TarColumns {
    /// Without the key.
    pub schema: SchemaRef,
    /// The column of each extension.
    pub names: HashMap<String, String>,
}

impl TarColumns {
    /// A PAX record, which starts with its own length.
    pub fn record(schema: &SchemaRef, extensions: Vec<String>) -> Result<Vec<u8>> {
        let stored = Stored { version: VERSION, schema: encode_schema(schema), extensions };
        let rest = format!("{PREFIX}{}\n", serde_json::to_string(&stored)?);
        let with_digits = |length: usize| rest.len() + length.to_string().len();
        Ok(format!("{}{rest}", with_digits(with_digits(rest.len()))).into())
    }

    /// `None` for another program's header.
    pub(super) fn parse(record: &[u8]) -> Result<Option<Self>> {
        let digits = record.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let json = record[digits..].strip_prefix(PREFIX.as_bytes());
        let Some(stored) = json.and_then(|json| serde_json::from_slice::<Stored>(json).ok()) else {
            return Ok(None);
        };
        if stored.version > VERSION {
            return Err(Error::data("a later shardmill wrote this archive; upgrade to read it"));
        }
        let schema = SchemaRef::from(decode_schema(&stored.schema)?);
        let names = schema.fields().iter().map(|field| field.name().clone());
        Ok(Some(Self { names: stored.extensions.into_iter().zip(names).collect(), schema }))
    }
}
