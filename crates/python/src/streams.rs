//! The engine's streams, for `_mosaic/dataset.py`. An epoch's settings and the ranks travel as JSON.

use std::sync::Arc;

use pyo3::prelude::*;
use shardmill::loader::{self, Listed, RawSamples, SampleGroup, StreamEpoch};

use crate::closable::Closable;
use crate::dataset::Dataset;
use crate::errors::options;
use crate::loader::{Converted, converted};
use crate::watch;

/// The samples' numbers, and for each group of samples their places among these and their columns.
type Samples<'py> = (Vec<u64>, Vec<(Vec<usize>, Vec<Converted<'py>>)>);
/// The JSON of a [`StreamEpoch`], and the fields of [`Listed`].
type Epoch = (String, Vec<Vec<u64>>, Vec<u32>);

fn parsed((how, fractions, turns): Epoch) -> PyResult<(StreamEpoch, Listed)> {
    Ok((options(&how)?, Listed { fractions, turns }))
}

fn samples(py: Python<'_>, samples: RawSamples) -> PyResult<Samples<'_>> {
    let group = |SampleGroup { places, columns }| {
        let columns = columns.into_iter().map(|column| {
            let encoding = column.stored_encoding().map(str::to_owned);
            converted(py, column, encoding)
        });
        Ok((places, columns.collect::<PyResult<_>>()?))
    };
    Ok((samples.numbers, samples.groups.into_iter().map(group).collect::<PyResult<_>>()?))
}

#[pyclass(frozen, module = "shardmill._native")]
pub struct Streams(Arc<loader::Streams>);

#[pymethods]
impl Streams {
    #[new]
    fn new(py: Python, datasets: Vec<PyRef<Dataset>>, how: &str) -> PyResult<Self> {
        let (datasets, how) =
            (Vec::from_iter(datasets.iter().map(|it| it.0.clone())), options(how)?);
        watch::run(py, None, |monitor| {
            Ok(Self(loader::Streams::new(&datasets, how, monitor)?.into()))
        })
    }

    fn facts(&self, py: Python) -> PyResult<String> {
        watch::run(py, None, |_| Ok(serde_json::to_string(&self.0.facts()?)?))
    }

    fn sample<'py>(&self, py: Python<'py>, number: u64) -> PyResult<Samples<'py>> {
        samples(py, watch::run(py, None, |monitor| self.0.sample(number, monitor))?)
    }

    #[staticmethod]
    fn counts(py: Python, epoch: Epoch, position: u64) -> PyResult<Vec<u64>> {
        let (epoch, listed) = parsed(epoch)?;
        watch::run(py, None, |monitor| epoch.counts(listed, position, monitor))
    }

    fn batches(
        &self,
        py: Python,
        epoch: Epoch,
        start: u64,
        place: &str,
    ) -> PyResult<SampleBatches> {
        let (epoch, place) = (parsed(epoch)?, options(place)?);
        let batches = watch::run(py, None, |monitor| {
            loader::SampleBatches::start(self.0.clone(), epoch, start, place, monitor)
        })?;
        Ok(SampleBatches(Closable::new(batches)))
    }
}

#[pyclass(frozen, module = "shardmill._native")]
pub struct SampleBatches(Closable<loader::SampleBatches>);

#[pymethods]
impl SampleBatches {
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Samples<'py>>> {
        self.0.call(py, loader::SampleBatches::next)?.map(|made| samples(py, made)).transpose()
    }

    fn close(&self, py: Python) {
        self.0.close(py);
    }
}
