//! A schema in a job's records, as a base64 Arrow message. For `#[serde(with)]`.

use arrow_schema::SchemaRef;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};
use shardmill_mds::index::{decode_schema, encode_schema};

pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&encode_schema(schema))
}

pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<SchemaRef, D::Error> {
    let schema = decode_schema(&String::deserialize(deserializer)?);
    schema.map(Into::into).map_err(|error| D::Error::custom(crate::Error::from(error)))
}
