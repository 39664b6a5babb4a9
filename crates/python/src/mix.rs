//! The engine's mix and its loader, for `_train/mix.py`. Checkpoints and ranks travel as JSON.

use std::sync::Arc;

use pyo3::prelude::*;
use shardmill::loader::{self, MixState};

use crate::dataset::Dataset;
use crate::errors::{options, raise};
use crate::loader::LoaderBatches;
use crate::watch;

#[pyclass(frozen, module = "shardmill._native")]
pub struct Mix(Arc<loader::Mix>);

#[pymethods]
impl Mix {
    #[new]
    fn new(py: Python, datasets: Vec<PyRef<Dataset>>, how: &str) -> PyResult<Self> {
        let (datasets, how) =
            (Vec::from_iter(datasets.iter().map(|it| it.0.clone())), options(how)?);
        watch::run(py, None, |monitor| Ok(Self(loader::Mix::new(&datasets, how, monitor)?.into())))
    }
}

#[pyclass(frozen, module = "shardmill._native")]
pub struct MixLoader(loader::MixLoader);

#[pymethods]
impl MixLoader {
    #[new]
    fn new(py: Python, mix: &Mix, how: &str) -> PyResult<Self> {
        let (mix, how) = (mix.0.clone(), options(how)?);
        watch::run(py, None, |monitor| loader::MixLoader::new(mix, how, monitor)).map(Self)
    }

    fn state(&self, py: Python, saved: Option<&str>, place: &str) -> PyResult<String> {
        let place = options(place)?;
        watch::run(py, None, |monitor| {
            let state = self.0.state(saved.map(MixState::parse).transpose()?, &place, monitor)?;
            Ok(serde_json::to_string(&state)?)
        })
    }

    fn length(&self, place: &str) -> PyResult<u64> {
        self.0.length(&options(place)?).map_err(raise)
    }

    fn batches(&self, py: Python, state: &str, place: &str) -> PyResult<LoaderBatches> {
        let place = options(place)?;
        watch::run(py, None, |monitor| self.0.batches(MixState::parse(state)?, &place, monitor))
            .map(Into::into)
    }

    fn with_loop_ended(&self, state: &str) -> PyResult<String> {
        serde_json::to_string(&MixState::parse(state).map_err(raise)?.with_loop_ended())
            .map_err(raise)
    }

    fn at_epoch(&self, py: Python, state: &str, epoch: u64, place: &str) -> PyResult<String> {
        let place = options(place)?;
        watch::run(py, None, |monitor| {
            Ok(serde_json::to_string(&self.0.at_epoch(
                MixState::parse(state)?,
                epoch,
                &place,
                monitor,
            )?)?)
        })
    }

    fn at_step(&self, py: Python, state: &str, step: u64, place: &str) -> PyResult<String> {
        let place = options(place)?;
        watch::run(py, None, |monitor| {
            let state = self.0.at_step(MixState::parse(state)?, step, &place, monitor)?;
            Ok(serde_json::to_string(&state)?)
        })
    }

    fn rows_at(
        &self,
        py: Python,
        state: &str,
        at: (Option<u64>, u64),
        place: &str,
    ) -> PyResult<Vec<(String, u64)>> {
        let place = options(place)?;
        watch::run(py, None, |monitor| self.0.rows_at(MixState::parse(state)?, at, &place, monitor))
    }

    fn source_epochs(&self, state: &str, place: &str) -> PyResult<Vec<(String, f64)>> {
        self.0
            .source_epochs(MixState::parse(state).map_err(raise)?, &options(place)?)
            .map_err(raise)
    }
}
