//! The login of a Databricks notebook or job, which only its Python process can get.

use std::sync::OnceLock;

pub struct RuntimeLogin {
    pub host: String,
    pub token: String,
    pub workspace_id: Option<String>,
}

/// `None` outside Databricks. An error must not hold a token.
pub(super) type SignIn = fn() -> Result<Option<RuntimeLogin>, String>;

static SIGN_IN: OnceLock<SignIn> = OnceLock::new();

/// Sets how a volume without credentials gets some. Only the first call counts.
pub fn on_databricks_runtime(sign_in: SignIn) {
    let _ = SIGN_IN.set(sign_in);
}

pub(super) fn sign_in() -> Result<Option<RuntimeLogin>, String> {
    SIGN_IN.get().map_or(Ok(None), |sign_in| sign_in())
}
