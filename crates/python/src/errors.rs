//! The one place where the engine's errors become exceptions, and exceptions its errors.

use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use shardmill::{Error, ErrorKind};

use crate::arguments::argument;

pub fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let class = match error.kind() {
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::Exists => "ExistsError",
        ErrorKind::Denied => "DeniedError",
        ErrorKind::Store | ErrorKind::Interrupted => "StoreError",
        ErrorKind::Internal => "InternalError",
        _ => "InvalidError",
    };
    Python::attach(|py| {
        let errors = py.import("shardmill._errors")?;
        let message = error.message().worded(argument);
        let Some(own) = error.raised().and_then(|raised| raised.downcast_ref::<PyErr>()) else {
            return Ok(PyErr::from_value(errors.call_method1(class, (message,))?));
        };
        errors.call_method1("add_note", (own.value(py), message))?;
        Ok(own.clone_ref(py))
    })
    .unwrap_or_else(|failure| failure)
}

/// Carries an exception of the user's code through the engine.
pub fn carry(exception: PyErr) -> Error {
    Error::carrying(ErrorKind::Raised, exception)
}

/// Reads the JSON in which Python passes the same option structs that the command fills.
pub fn options<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    let value = serde_json::from_str(json).and_then(serde_json::from_value);
    value.map_err(|error| raise(Error::usage(format!("an option is wrong: {error}"))))
}
