//! An index, a zero byte and a shard are read without a panic.
#![no_main]

use shardmill_mds::index::{self, ShardEntry};
use shardmill_mds::{Decoder, Result, Shard};

fn decode(mut entry: ShardEntry, stored: &[u8]) -> Result<()> {
    // Nearly every change of length would otherwise stop at the first check.
    entry.zip_data.as_mut().unwrap_or(&mut entry.raw_data).bytes = stored.len() as u64;
    let (columns, shard) = (entry.columns()?, Shard::open(&entry, stored.to_vec().into(), 0)?);
    let schema = Decoder::natural_schema(&columns, (shard.samples() > 0).then(|| shard.sample(0)))?;
    let samples = (0..shard.samples()).map(|index| shard.sample(index));
    Decoder::new(columns, schema.into())?.decode(samples).map(drop)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (text, rest) = data.split_at(data.iter().position(|&byte| byte == 0).unwrap_or(data.len()));
    index::read(text, |entry| decode(entry, rest.get(1..).unwrap_or_default())).ok();
});
