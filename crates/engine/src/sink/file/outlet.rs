//! Where one file's bytes go: an upload that appears at its end, or standard output.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use bytes::Bytes;
use shardmill_store::{Condition, Location, Options, Upload, runtime};

use crate::exec::wait;
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

#[derive(Clone, Default)]
pub enum Destination {
    Store(Location),
    #[default]
    StandardOutput,
}

impl Destination {
    pub fn parse(text: &str, options: &Options) -> Result<Self> {
        Ok(if text == "-" {
            Self::StandardOutput
        } else {
            Self::Store(Location::parse(text, options)?)
        })
    }

    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Store(location) => Some(location),
            Self::StandardOutput => None,
        }
    }

    pub fn name(&self) -> &str {
        self.location().map_or("", Location::name)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Store(location) => location.fmt(f),
            Self::StandardOutput => f.write_str("standard output"),
        }
    }
}

/// Refuses a file that is in the way before any work is done. The upload checks again at its end.
pub(super) fn check_vacancy(file: &Location, overwrite: bool, monitor: &dyn Monitor) -> Result<()> {
    if file.local_path().is_some_and(|path| path.is_dir()) {
        return Err(Error::usage(message![
            "{file} is a folder; name a file, or pass ",
            Setting::MaxFileSize,
            " for a folder of parts"
        ]));
    }
    match wait(monitor, file.stat())?? {
        Some(_) if !overwrite => Err(Error::new(
            ErrorKind::Exists,
            message!["{file} already exists; pass ", Setting::Overwrite, " to replace it"],
        )),
        _ => Ok(()),
    }
}

pub enum Outlet {
    Upload {
        upload: Box<Upload>,
        local: bool,
    },
    /// `None` once the reader has gone away, which is no error.
    Pipe(Option<Arc<File>>),
}

impl Outlet {
    pub fn upload(file: &Location, condition: Condition) -> Self {
        Self::Upload {
            upload: Box::new(file.upload(condition)),
            local: file.local_path().is_some(),
        }
    }

    /// A descriptor of its own, so that a blocked write holds no lock that exiting needs.
    pub fn standard_output() -> Result<Self> {
        let descriptor = io::stdout().as_fd().try_clone_to_owned().map_err(pipe_error)?;
        Ok(Self::Pipe(Some(Arc::new(descriptor.into()))))
    }

    pub fn is_abandoned(&self) -> bool {
        matches!(self, Self::Pipe(None))
    }

    pub fn write(&mut self, bytes: Bytes, monitor: &dyn Monitor) -> Result<()> {
        match self {
            Self::Upload { upload, local } => step(*local, monitor, upload.write(bytes))??,
            Self::Pipe(None) => {}
            Self::Pipe(Some(pipe)) => {
                let pipe = pipe.clone();
                let written = runtime().spawn_blocking(move || (&*pipe).write_all(&bytes));
                match wait(monitor, written)?.unwrap_or_else(|error| Err(error.into())) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                        *self = Self::Pipe(None);
                    }
                    written => written.map_err(pipe_error)?,
                }
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, monitor: &dyn Monitor) -> Result<()> {
        if let Self::Upload { upload, local } = self {
            step(*local, monitor, upload.publish())??;
        }
        Ok(())
    }

    /// Returns once the temporary file or the uploaded parts are gone.
    pub fn abort(self) {
        if let Self::Upload { upload, .. } = self {
            wait(&(), upload.abort()).ok();
        }
    }
}

/// A write to a local disk cannot be called off, and leaving it would leave its temporary file.
fn step<F: Future>(local: bool, monitor: &dyn Monitor, future: F) -> Result<F::Output> {
    monitor.check()?;
    wait(if local { &() } else { monitor }, future)
}

fn pipe_error(error: io::Error) -> Error {
    Error::new(ErrorKind::Store, format!("standard output: {error}"))
}
