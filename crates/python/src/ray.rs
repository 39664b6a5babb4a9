//! Ray as the engine's cluster.

use pyo3::prelude::*;
use pyo3::types::PyIterator;
use shardmill::Result;
use shardmill::job::{Cluster, Outcome, Outcomes};

use crate::dataset::Dataset;
use crate::errors::carry;

/// The module `_ray/executor.py`.
pub struct Ray {
    module: Py<PyModule>,
    task_bytes: u64,
}

impl Ray {
    pub fn import() -> Result<Box<dyn Cluster>> {
        let imported = Python::attach(|py| {
            let module = py.import("shardmill._ray.executor")?;
            let task_bytes = module.getattr("TASK_BYTES")?.extract()?;
            Ok(Self { module: module.unbind(), task_bytes })
        });
        Ok(Box::new(imported.map_err(carry)?))
    }
}

impl Cluster for Ray {
    fn task_bytes(&self) -> u64 {
        self.task_bytes
    }

    fn start(
        &self,
        dataset: &shardmill::Dataset,
        job: String,
        tasks: Vec<usize>,
    ) -> Result<Outcomes> {
        let arguments = (Dataset(dataset.clone()), job, tasks);
        let started = Python::attach(|py| {
            Ok(self.module.bind(py).call_method1("outcomes", arguments)?.try_iter()?.unbind())
        });
        Ok(Box::new(Generator(started.map_err(carry)?)))
    }
}

struct Generator(Py<PyIterator>);

impl Iterator for Generator {
    type Item = Result<Option<Outcome>>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = |py: Python| Some(self.0.bind(py).clone().next()?.and_then(|it| it.extract()));
        let parse =
            |json: Option<String>| Ok(json.as_deref().map(serde_json::from_str).transpose()?);
        Some(Python::attach(next)?.map_err(carry).and_then(parse))
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        Python::try_attach(|py| self.0.call_method0(py, "close").map(drop).ok());
    }
}
