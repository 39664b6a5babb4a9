//! Random ids, for jobs, attempts and scratch files.

use crate::{Error, ErrorKind, Result};

pub fn new_id() -> Result<String> {
    random().map(|id| format!("{id:032x}"))
}

pub fn random() -> Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorKind::Store, format!("the system gives no random numbers: {error}"))
    })?;
    Ok(u128::from_le_bytes(bytes))
}
