//! The bindings: they convert, release the GIL and call. `python/shardmill` gives them their types.

mod arguments;
mod batch;
mod borrowed;
mod closable;
mod cluster;
mod databricks;
mod dataset;
mod errors;
mod exit;
mod file;
mod handle;
mod loader;
mod maintain;
mod mix;
mod operators;
mod progress;
mod ray;
mod rows;
mod sink;
mod streams;
mod tensor;
mod watch;
mod worker;
mod writer;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the command and returns its exit status.
#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| shardmill_cli::run_with(arguments, ray::Ray::import))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    exit::register_hook(module.py())?;
    shardmill::store::on_databricks_runtime(databricks::sign_in);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(maintain::merge_index, module)?)?;
    module.add_function(wrap_pyfunction!(maintain::verify, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::plan_job, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::run_task, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::commit_job, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::abort_job, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::default_encodings, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::run_dataset_task, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::part, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::is_divisible, module)?)?;
    module.add_function(wrap_pyfunction!(exit::mark_idle, module)?)?;
    module.add_function(wrap_pyfunction!(handle::steps, module)?)?;
    module.add_function(wrap_pyfunction!(handle::handle, module)?)?;
    module.add_function(wrap_pyfunction!(handle::saved_manifest, module)?)?;
    module.add_function(wrap_pyfunction!(handle::open_handle, module)?)?;
    module.add_function(wrap_pyfunction!(handle::lines, module)?)?;
    module.add_function(wrap_pyfunction!(operators::filter, module)?)?;
    module.add_function(wrap_pyfunction!(operators::with_columns, module)?)?;
    module.add_function(wrap_pyfunction!(operators::tokenize, module)?)?;
    module.add_function(wrap_pyfunction!(operators::tokenize_chat, module)?)?;
    module.add_function(wrap_pyfunction!(rows::indexed, module)?)?;
    module.add_function(wrap_pyfunction!(sink::write, module)?)?;
    module.add_class::<batch::Batch>()?;
    module.add_class::<tensor::Tensor>()?;
    module.add_class::<dataset::Dataset>()?;
    module.add_class::<dataset::Batches>()?;
    module.add_class::<file::OpenFile>()?;
    module.add_class::<loader::Loader>()?;
    module.add_class::<loader::LoaderBatches>()?;
    module.add_class::<mix::Mix>()?;
    module.add_class::<mix::MixLoader>()?;
    module.add_class::<rows::Rows>()?;
    module.add_class::<streams::Streams>()?;
    module.add_class::<streams::SampleBatches>()?;
    module.add_class::<worker::WorkerChannel>()?;
    module.add_class::<writer::RowWriter>()
}
