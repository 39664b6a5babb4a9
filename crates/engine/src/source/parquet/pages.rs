//! The pages of some row groups, as the Arrow decoder asks for them.

use std::sync::Arc;

use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::fetch::PageFetcher;
use super::snappy;

#[derive(Clone)]
pub(super) struct GroupPages {
    pub fetcher: Arc<PageFetcher>,
    pub metadata: Arc<ParquetMetaData>,
    pub chosen: Arc<[usize]>,
}

impl RowGroups for GroupPages {
    fn num_rows(&self) -> usize {
        self.row_groups().map(|group| group.num_rows() as usize).sum()
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(ColumnChunks { groups: self.clone(), leaf, taken: 0 }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.chosen.iter().map(|&group| self.metadata.row_group(group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct ColumnChunks {
    groups: GroupPages,
    leaf: usize,
    taken: usize,
}

impl ColumnChunks {
    fn open(&self, group: &RowGroupMetaData) -> Result<Box<dyn PageReader>> {
        let (chunk, rows) = (group.column(self.leaf), group.num_rows() as usize);
        let pages =
            |chunk| SerializedPageReader::new(self.groups.fetcher.clone(), chunk, rows, None);
        if chunk.compression() != Compression::SNAPPY {
            return Ok(Box::new(pages(chunk)?));
        }
        let as_stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED);
        Ok(Box::new(SnappyPages(pages(&as_stored.build()?)?)))
    }
}

impl Iterator for ColumnChunks {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        let group = *self.groups.chosen.get(self.taken)?;
        self.taken += 1;
        Some(self.open(self.groups.metadata.row_group(group)))
    }
}

impl PageIterator for ColumnChunks {}

/// Decompresses pages that the inner reader was told are uncompressed.
struct SnappyPages(SerializedPageReader<PageFetcher>);

fn expanded(mut page: Page) -> Result<Page> {
    let (bytes, levels) = match &mut page {
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(page),
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
    };
    // Some writers store nothing at all for a page without values.
    if bytes.len() != levels {
        let damaged = || ParquetError::General("a page does not decompress as Snappy".into());
        *bytes = snappy::expand(std::mem::take(bytes).into(), levels).ok_or_else(damaged)?.into();
    }
    Ok(page)
}

impl PageReader for SnappyPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.0.get_next_page()?.map(expanded).transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.0.at_record_boundary()
    }
}

impl Iterator for SnappyPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
