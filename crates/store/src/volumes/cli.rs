//! Tokens from the `databricks` command, which keeps and renews the login of `databricks auth login`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Deserialize;

#[derive(Clone)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) struct Cli {
    pub(super) program: PathBuf,
    /// `--profile NAME` or `--host URL`.
    pub(super) login: [String; 2],
}

impl Cli {
    /// `name` is a path, or is looked for in the folders of `path`.
    pub(super) fn find(name: &str, path: &str) -> Option<PathBuf> {
        let folders = std::env::split_paths(if name.contains('/') { "" } else { path });
        folders.map(|folder| folder.join(name)).find(|program| program.is_file())
    }

    /// A token, and how long it is good for. Blocks.
    pub(super) fn token(&self) -> Result<(String, Duration), String> {
        #[derive(Deserialize)]
        struct Issued {
            access_token: String,
            expiry: String,
        }

        let login = self.login.join(" ");
        let failed = |cause: &str| {
            format!("`databricks auth token` failed ({cause}); run `databricks auth login {login}`")
        };
        let mut command = Command::new(&self.program);
        let command = command.args(["auth", "token"]).args(&self.login).stdin(Stdio::null());
        let output = command.output().map_err(|error| failed(&error.to_string()))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(failed(said.lines().next().unwrap_or("it gave no reason")));
        }
        // The parser's own message would quote the token.
        let issued: Issued =
            serde_json::from_slice(&output.stdout).map_err(|_| failed("it printed no token"))?;
        let expiry = DateTime::parse_from_rfc3339(&issued.expiry).ok();
        let lifetime = expiry.and_then(|expiry| (expiry.to_utc() - Utc::now()).to_std().ok());
        Ok((issued.access_token, lifetime.unwrap_or_default()))
    }
}
