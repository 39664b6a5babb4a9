//! What the user asks of an MDS dataset.

use serde::{Deserialize, Serialize};
use shardmill_mds::{Codec, Column, EncodingOptions, Hash, Layout};

use crate::{Error, ErrorKind, Result, Setting, Size, message};

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MdsOptions {
    pub compression: Option<String>,
    pub hashes: Vec<String>,
    /// `None` cuts a shard only before it would pass 4 GiB.
    pub shard_size: Option<Size>,
    pub mapping: EncodingOptions,
}

impl Default for MdsOptions {
    fn default() -> Self {
        Self {
            compression: None,
            hashes: vec![Hash::XXH3_64.name().into()],
            shard_size: Some(Size(64 << 20)),
            mapping: EncodingOptions::default(),
        }
    }
}

pub(super) fn misuse(error: impl Into<Error>) -> Error {
    error.into().with_kind(ErrorKind::Usage)
}

impl MdsOptions {
    pub(super) fn codec(&self) -> Result<Option<Codec>> {
        let name = self.compression.as_deref().filter(|name| *name != "none");
        name.map(str::parse).transpose().map_err(misuse)
    }

    pub(super) fn parsed_hashes(&self) -> Result<Vec<Hash>> {
        let names = self.hashes.iter().filter(|name| *name != "none");
        let mut hashes =
            names.map(|name| name.parse().map_err(misuse)).collect::<Result<Vec<_>>>()?;
        hashes.sort_unstable();
        hashes.dedup();
        Ok(hashes)
    }

    pub(super) fn layout(&self, columns: Vec<Column>) -> Result<Layout> {
        let limit = self.shard_size.map(|size| size.0);
        Ok(Layout::new(columns, self.codec()?, self.parsed_hashes()?, limit)?)
    }

    /// For samples that the caller encodes: the columns are those that have an encoding.
    pub fn sample_layout(&self) -> Result<Layout> {
        let columns = self.mapping.encodings.iter().map(|(name, how)| Column::new(name, how));
        self.layout(columns.collect::<Result<_, _>>()?)
    }

    /// Finds the mistakes that need no look at the data.
    pub(super) fn check(&self) -> Result<()> {
        if self.shard_size.is_some_and(|size| size.0 > u32::MAX.into()) {
            let cause =
                message!["an MDS shard holds under 4 GiB; pass a smaller ", Setting::ShardSize];
            return Err(Error::usage(cause));
        }
        for (name, spelling) in &self.mapping.encodings {
            Column::new(name, spelling).map_err(misuse)?;
        }
        self.codec().and(self.parsed_hashes()).map(drop)
    }
}
