//! A shard's samples as blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use shardmill_mds::{Column, Decoder, Encoding, Shard};

use super::{ShardLayout, Shards, check_columns, damaged};
use crate::exec::{Split, Step, block_bytes};
use crate::source::{Block, InputFile, Reader, Survey, Wanted};
use crate::{Error, Monitor, Resources, Result, message};

impl Reader for Shards {
    fn schema(&self, file: &InputFile) -> Result<SchemaRef> {
        let ShardLayout { columns, schema, .. } = &*self.0[file.index].layout;
        if let Some(schema) = schema {
            return Ok(schema.clone());
        }
        let shapeless = |column: &Column| {
            matches!(column.encoding, Encoding::NdArray { number: Some(_), shape: None })
        };
        // Only a sample tells whether arrays are flat. One is read for all shards of a layout.
        let same_layout =
            |index: &usize| Arc::ptr_eq(&self.0[*index].layout, &self.0[file.index].layout);
        if !columns.iter().any(shapeless) {
            return Ok(Arc::new(Decoder::natural_schema(columns, None)?));
        }
        if self.samples(file.index) == 0
            || (file.index > 0 && same_layout(&0) && self.samples(0) > 0)
        {
            return Ok(arrow_schema::Schema::empty().into());
        }
        let shard = self.load(file.index, &file.location, 1, &Resources::default())?;
        Ok(Arc::new(Decoder::natural_schema(columns, Some(shard.sample(0))).map_err(damaged)?))
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Box<dyn Split<Block>> {
        let share = file.share_of(self.samples(file.index));
        let samples = share.start as usize..share.end as usize;
        let (shards, wanted) = (self.clone(), wanted.clone());
        Box::new(ShardSplit { shards, file, wanted, samples, loaded: None })
    }

    fn survey(&self, file: &InputFile, _: &SchemaRef) -> Result<Option<Survey>> {
        let share = file.share_of(self.samples(file.index));
        let columns =
            self.columns(file.index).iter().filter(|column| column.encoding == Encoding::Json);
        // A column that was made `json` for the sake of its nulls stays so.
        let with_nulls = columns.map(|column| column.name.clone()).collect();
        Ok(Some(Survey { rows: share.end - share.start, with_nulls, unsure: false }))
    }
}

struct ShardSplit {
    shards: Shards,
    file: InputFile,
    wanted: Wanted,
    samples: Range<usize>,
    loaded: Option<Arc<(Shard, Decoder)>>,
}

impl ShardSplit {
    fn load(&self) -> Result<(Shard, Decoder)> {
        let Wanted { schema, chosen, resources, .. } = &self.wanted;
        let columns = self.shards.columns(self.file.index);
        check_columns(columns, schema, *chosen)?;
        let decoder = Decoder::new(columns.to_vec(), schema.clone())?;
        Ok((self.shards.load(self.file.index, &self.file.location, 1, resources)?, decoder))
    }
}

impl Split<Block> for ShardSplit {
    fn footprint(&self) -> usize {
        self.shards.footprint(self.file.index)
    }

    fn step(&mut self, _: &dyn Monitor) -> Result<Step<Block>> {
        if self.samples.is_empty() {
            return Ok(Step::Done);
        }
        let loaded = match &self.loaded {
            Some(loaded) => loaded.clone(),
            None => self.loaded.insert(Arc::new(self.load()?)).clone(),
        };
        let (shard, first) = (&loaded.0, self.samples.start);
        let bytes = block_bytes(self.wanted.schema.fields().len());
        let full = |&next: &usize| shard.offset(next + 1) - shard.offset(first) > bytes;
        self.samples.start = (first + 1..self.samples.end).find(full).unwrap_or(self.samples.end);
        let taken = first..self.samples.start;
        let input_bytes =
            (taken.len() as f64 / shard.samples() as f64 * self.file.stat.size as f64) as u64;
        Ok(Step::work(move || {
            let (shard, decoder) = &*loaded;
            let (samples, mut altered) = (taken.map(|sample| shard.sample(sample)), Vec::new());
            let batch = decoder.decode_noting(samples, &mut altered).map_err(|error| {
                let sample = error.row.map(|row| format!("sample {}, ", first + row));
                Error::from(error).map_message(|cause| message![sample.unwrap_or_default(), cause])
            })?;
            let mut block = Block::new(batch, input_bytes);
            block
                .tally
                .warnings
                .extend(altered.iter().map(|name| shardmill_text::altered_note(name)));
            Ok(block)
        }))
    }
}
