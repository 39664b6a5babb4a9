//! One file from many tasks: each stages its encoded pieces, and the commit joins them.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_mds::index::{decode_schema, encode_schema};
use shardmill_store::{Condition, Location, Stat};

use super::convert::{Job, Plan};
use super::ipc::Ipc;
use super::options::Settings;
use super::parquet::Parquet;
use super::staged::{Portable, Staging, VERSION_LINE, damaged, join};
use super::text::Text;
use super::writer::{Vacancy, Writer};
use super::{Destination, FileFormat, FileOptions};
use crate::exec::wait;
use crate::output::cluster::{Address, Opened, Token, no_open_job};
use crate::output::delete::delete_files;
use crate::output::mds::new_id;
use crate::{Dataset, Error, Monitor, Report, Result};

/// The staging folder holds a file of this name for as long as tasks may add to it.
const OPEN: &str = "open";

#[derive(Serialize, Deserialize)]
pub(in crate::output) struct FileJob {
    out: Address,
    options: FileOptions,
    schema: String,
    /// The name of the staging folder, which readers of folders take for hidden.
    stage: String,
}

/// A job as one process sees it.
struct Site {
    out: Destination,
    stage: Location,
    settings: Settings,
    schema: SchemaRef,
}

impl FileJob {
    pub fn plan(
        dataset: &Dataset,
        out: &Destination,
        options: &FileOptions,
        monitor: &dyn Monitor,
    ) -> Result<Opened<Self>> {
        let Some(place) = out.location() else {
            return Err(Error::usage("a cluster cannot write to a pipe; name a file or a URL"));
        };
        let (job, plan) = dataset.prepare_file(out, options, monitor)?;
        // Copying is all that the commit would do.
        if let Plan::Copy(_) = plan {
            return job.write(plan, monitor).map(Opened::Finished);
        }
        let job = Self {
            out: Address::of(place, &options.storage_options),
            options: options.clone(),
            schema: encode_schema(&job.schema),
            stage: format!("_shardmill-{}", new_id()?),
        };
        let open = job.site()?.stage.join(OPEN);
        wait(&(), open.put(vec![VERSION_LINE.into()], Condition::Any))??;
        Ok(Opened::Open(job, Vec::new()))
    }

    fn site(&self) -> Result<Site> {
        let place = self.out.open()?;
        let beside = place.parent().filter(|_| self.options.max_file_size.is_none());
        let (stage, out) =
            (beside.as_ref().unwrap_or(&place).join(&self.stage), Destination::Store(place));
        let (settings, schema) = (self.options.settle(&out)?, decode_schema(&self.schema)?.into());
        Ok(Site { out, stage, settings, schema })
    }

    pub fn run(&self, task: usize, dataset: &Dataset, monitor: &dyn Monitor) -> Result<Token> {
        let site = self.site()?;
        dataset.check_columns(&site.schema, monitor)?;
        site.check_open(monitor)?;
        let name = format!("{task:05}-{}", new_id()?);
        let (file, Site { schema, settings, .. }) = (site.stage.join(&name), &site);
        let job = Job {
            dataset,
            schema: schema.clone(),
            settings: Settings { max_file_size: None, overwrite: true, ..*settings },
            vacancy: Vacancy::File(Destination::Store(file.clone())),
        };
        let part = settings.max_file_size;
        let staged = match settings.format {
            FileFormat::Parquet => {
                job.encode(Staging::new(Parquet::new(schema, settings.codec())?, part)?, monitor)
            }
            FileFormat::Ipc => {
                job.encode(Staging::new(Ipc::new(schema, settings)?, part)?, monitor)
            }
            _ => job.encode(Staging::new(Text::new(schema, settings)?, part)?, monitor),
        };
        // The driver lists the folder after closing it, so one of the two sees a late file.
        if let Err(error) = site.check_open(&()) {
            wait(&(), file.delete())?.and(wait(&(), site.stage.remove_folder())?).ok();
            return Err(error);
        }
        let Report { rows, skipped_rows, .. } =
            staged.map_err(|error| error.at(format_args!("task {task}")))?;
        Ok(Token { name, rows, skipped_rows })
    }

    /// Takes one token of each task, in order. Whatever happens, the staged files go.
    pub fn commit(&self, tokens: Vec<Token>, monitor: &dyn Monitor) -> Result<Report> {
        let site = self.site()?;
        let Site { schema, settings, .. } = &site;
        let report = match settings.format {
            FileFormat::Parquet => {
                site.join(Parquet::new(schema, settings.codec())?, tokens, monitor)
            }
            FileFormat::Ipc => site.join(Ipc::new(schema, settings)?, tokens, monitor),
            _ => site.join(Text::new(schema, settings)?, tokens, monitor),
        };
        if let Err(error) = site.clear() {
            monitor.warn(
                format!("staged files are left over ({error}); delete {}", site.stage).into(),
            );
        }
        report
    }

    pub fn abort(&self, error: Error) -> Error {
        match self.site() {
            Ok(site) if site.clear().is_err() => {
                error.noting(format_args!("Delete {} to remove the staged files", site.stage))
            }
            _ => error,
        }
    }
}

impl Site {
    fn check_open(&self, monitor: &dyn Monitor) -> Result<()> {
        let open = wait(monitor, self.stage.join(OPEN).stat())??;
        open.map(drop).ok_or_else(|| no_open_job(&self.stage))
    }

    fn staged(&self, monitor: &dyn Monitor) -> Result<HashMap<String, Stat>> {
        let mut files = HashMap::new();
        let mut visit = |name: &str, stat| {
            files.insert(name.to_owned(), stat);
            ControlFlow::Continue(())
        };
        wait(monitor, self.stage.list(&|_| true, &mut visit))??;
        Ok(files)
    }

    fn join<E: Portable>(
        &self,
        encoder: E,
        tokens: Vec<Token>,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let staged = self.staged(monitor)?;
        let find = |token: &Token| Some((self.stage.join(&token.name), *staged.get(&token.name)?));
        let files = tokens.iter().map(find).collect::<Option<_>>().ok_or_else(damaged)?;
        let rows: u64 = tokens.iter().map(|token| token.rows).sum();
        let (encoder, vacancy) =
            (Arc::new(encoder), Vacancy::check(&self.out, &self.settings, monitor)?);
        let report = Writer::write(encoder.clone(), vacancy, &self.settings, monitor, |writer| {
            if join(&*encoder, files, writer, monitor)? == rows { Ok(()) } else { Err(damaged()) }
        })?;
        let skipped_rows = tokens.iter().map(|token| token.skipped_rows).sum();
        Ok(Report { skipped_rows, retries: self.stage.retries(), ..report })
    }

    fn clear(&self) -> Result<()> {
        wait(&(), self.stage.join(OPEN).delete())??;
        delete_files(&self.stage, self.staged(&())?.keys(), &())?;
        Ok(wait(&(), self.stage.remove_folder())??)
    }
}
