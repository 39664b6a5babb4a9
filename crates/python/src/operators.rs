//! The operators whose arguments are more than JSON, for `_operators.py`.

use pyo3::prelude::*;
use serde::Deserialize;
use shardmill::ops::{
    Filter, Marker, Op, TokenType, Tokenize, TokenizeChat, Tokenizer, WithColumns,
};
use shardmill::{Error, Monitor, Result};

use crate::dataset::Dataset;
use crate::errors::{options, raise};
use crate::watch;

#[derive(Deserialize)]
struct TokenizerSource {
    name: String,
    /// Of an object: its `tokenizer.json`, and its special tokens and chat template.
    content: Option<(String, serde_json::Value)>,
}

impl TokenizerSource {
    fn open(self, dataset: &shardmill::Dataset, monitor: &dyn Monitor) -> Result<Tokenizer> {
        match self.content {
            Some((definition, settings)) => {
                Ok(Tokenizer::new(&self.name, definition, vec![settings]))
            }
            None => Tokenizer::fetch(&self.name, &dataset.plan().storage_options(), monitor),
        }
    }
}

#[derive(Deserialize)]
struct TextOptions {
    tokenizer: TokenizerSource,
    column: String,
    bos: Marker,
    eos: Marker,
    dtype: String,
    parse_special: bool,
}

#[derive(Deserialize)]
struct ChatOptions {
    tokenizer: TokenizerSource,
    column: String,
    tools: Option<String>,
    template: Option<String>,
}

#[pyfunction]
pub fn filter(dataset: &Dataset, condition: String) -> PyResult<Dataset> {
    condition
        .try_into()
        .and_then(|sql| dataset.0.then(Op::Filter(Filter(sql))))
        .map(Dataset)
        .map_err(raise)
}

#[pyfunction]
pub fn with_columns(dataset: &Dataset, columns: Vec<(String, String)>) -> PyResult<Dataset> {
    let parsed =
        columns.into_iter().map(|(name, text)| Ok((name, text.try_into()?))).collect::<Result<_>>();
    parsed
        .and_then(|columns| dataset.0.then(Op::WithColumns(WithColumns(columns))))
        .map(Dataset)
        .map_err(raise)
}

#[pyfunction]
pub fn tokenize(py: Python, dataset: &Dataset, how: &str) -> PyResult<Dataset> {
    let TextOptions { tokenizer, column, bos, eos, dtype, parse_special } = options(how)?;
    watch::run(py, None, |monitor| {
        let (dtype, tokenizer) =
            (dtype.parse().map_err(Error::usage)?, tokenizer.open(&dataset.0, monitor)?);
        dataset
            .0
            .then(Op::Tokenize(Tokenize { tokenizer, column, bos, eos, dtype, parse_special }))
            .map(Dataset)
    })
}

#[pyfunction]
pub fn tokenize_chat(py: Python, dataset: &Dataset, how: &str) -> PyResult<Dataset> {
    let ChatOptions { tokenizer, column, tools, template } = options(how)?;
    watch::run(py, None, |monitor| {
        let chat = TokenizeChat::new(
            tokenizer.open(&dataset.0, monitor)?,
            (column, tools),
            template,
            TokenType::Int32,
        )?;
        dataset.0.then(Op::TokenizeChat(chat)).map(Dataset)
    })
}
