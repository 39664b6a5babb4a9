//! Lets volumes use the login that `_databricks.py` finds.

use pyo3::prelude::*;
use shardmill::store::RuntimeLogin;

use crate::exit;

pub fn sign_in() -> Result<Option<RuntimeLogin>, String> {
    let ask = |py: Python| {
        let login = py.import("shardmill._databricks")?.call_method0("sign_in")?;
        let login: Option<(String, String, Option<String>)> = login.extract()?;
        Ok(login.map(|(host, token, workspace_id)| RuntimeLogin { host, token, workspace_id }))
    };
    let mut login = Ok(None);
    exit::unless_exiting(|| {
        login = Python::attach(|py| ask(py).map_err(|error: PyErr| error.value(py).to_string()));
    });
    login
}
