//! Keeps the pages that arrow-rs writes, which spares a copy of every output byte.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::arrow::arrow_writer::{
    InMemoryPageStore, PageKey, PageStore, PageStoreArgs, PageStoreFactory,
};
use parquet::errors::Result;

use crate::exec::lock;

/// The writer takes each page from its store at the moment that it appends it to the file.
#[derive(Debug, Clone, Default)]
pub(super) struct Pages(Arc<Mutex<Vec<Bytes>>>);

impl Pages {
    pub fn written(self) -> Vec<Bytes> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl PageStoreFactory for Pages {
    fn create(&self, _: &PageStoreArgs) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(Store(InMemoryPageStore::default(), self.clone())))
    }
}

struct Store(InMemoryPageStore, Pages);

impl PageStore for Store {
    fn put(&mut self, page: Bytes) -> Result<PageKey> {
        self.0.put(page)
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        self.0.take(key).inspect(|page| lock(&self.1.0).push(page.clone()))
    }
}
