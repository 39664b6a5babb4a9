//! A dataset to one file, or to parts, on this machine.

use std::sync::Arc;
use std::time::Instant;

use arrow_schema::SchemaRef;

use super::encoder::Encoder;
use super::flights::Flights;
use super::ipc::Ipc;
use super::options::Settings;
use super::parquet::{Copying, Parquet};
use super::runs::Gatherer;
use super::text::Text;
use super::writer::{Vacancy, Writer};
use super::{Destination, FileFormat, FileOptions};
use crate::dataset::Request;
use crate::exec::Pool;
use crate::{ColumnInfo, Dataset, Error, Monitor, Report, Result};

/// Encoding is the slow side, so reading fills whatever it is given. More than this gains nothing.
const LOCAL_READING_PER_THREAD: usize = 24 << 20;

/// A job that has been checked, and has written nothing.
pub(super) struct Job<'a> {
    pub dataset: &'a Dataset,
    pub schema: SchemaRef,
    pub settings: Settings,
    pub vacancy: Vacancy,
}

pub(super) enum Plan {
    Copy(Copying),
    Parquet(Parquet),
    Text(Text),
    Ipc(Ipc),
}

impl Dataset {
    pub(super) fn prepare_file(
        &self,
        out: &Destination,
        options: &FileOptions,
        monitor: &dyn Monitor,
    ) -> Result<(Job<'_>, Plan)> {
        let settings = options.settle(out)?;
        let vacancy = Vacancy::check(out, &settings, monitor)?;
        let schema = self.settled_schema(monitor)?;
        let plan = match settings.format {
            FileFormat::Parquet => match Copying::plan(self, &schema, &settings, monitor)? {
                Some(copying) => Plan::Copy(copying),
                None => Plan::Parquet(Parquet::new(&schema, settings.codec())?),
            },
            FileFormat::Ipc => Plan::Ipc(Ipc::new(&schema, &settings)?),
            _ => Plan::Text(Text::new(&schema, &settings)?),
        };
        Ok((Job { dataset: self, schema, settings, vacancy }, plan))
    }

    /// Plans as [`Self::write`] would, and writes nothing.
    pub fn plan_file(
        &self,
        out: &Destination,
        options: &FileOptions,
        monitor: &dyn Monitor,
    ) -> Result<Vec<ColumnInfo>> {
        let (job, _) = self.prepare_file(out, options, monitor)?;
        Ok(job.schema.fields().iter().map(|field| ColumnInfo::new(field, None)).collect())
    }

    pub(crate) fn write_file(
        &self,
        out: &Destination,
        options: &FileOptions,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let retries = || {
            out.location().map_or(0, |out| out.retries())
                + self.scan().map_or(0, |scan| scan.files.manifest.retries())
        };
        let (start, earlier_retries) = (Instant::now(), retries());
        let (job, plan) = self.prepare_file(out, options, monitor)?;
        let report = job.write(plan, monitor)?;
        let (retries, seconds) = (retries() - earlier_retries, start.elapsed().as_secs_f64());
        Ok(Report { retries, seconds, ..report })
    }
}

impl Job<'_> {
    pub fn write(self, plan: Plan, monitor: &dyn Monitor) -> Result<Report> {
        match plan {
            Plan::Copy(copying) => {
                Writer::write(copying.frame(), self.vacancy, &self.settings, monitor, |writer| {
                    copying.run(writer, monitor)
                })
            }
            Plan::Parquet(encoder) => self.encode(encoder, monitor),
            Plan::Text(encoder) => self.encode(encoder, monitor),
            Plan::Ipc(encoder) => self.encode(encoder, monitor),
        }
    }

    pub fn encode<E: Encoder>(self, encoder: E, monitor: &dyn Monitor) -> Result<Report> {
        let Self { dataset, schema, settings, vacancy } = self;
        // Parts are made of whole pieces, so small pieces fill them better.
        let part_share = settings.max_file_size.map_or(usize::MAX, |size| (size / 4) as usize);
        let run_bytes = encoder.run_bytes().min(part_share);
        // A run is held both decoded and encoded.
        let (mut reading, writing) = dataset.resources().divide(2 * run_bytes, "".into())?;
        let pool = Pool::new(dataset.resources());
        if dataset.scan().is_none_or(|scan| !scan.files.manifest.is_remote()) {
            reading = reading.min(LOCAL_READING_PER_THREAD * pool.threads());
        }
        let columns = schema.fields().len();
        let request = Request {
            pool: pool.clone(),
            bytes: reading,
            views: E::TAKES_VIEWS,
            schema: Some(schema),
            ..Request::reading(dataset.resources())
        };
        let (encoder, mut skipped_rows) = (Arc::new(encoder), 0);
        let report = Writer::write(encoder.clone(), vacancy, &settings, monitor, |writer| {
            let mut stream = dataset.stream(request, monitor, Ok)?;
            let mut flights = Flights::new(encoder, pool, writer);
            let mut gatherer = Gatherer::new(run_bytes);
            while !flights.is_abandoned()
                && let Some(batch) = stream.next(monitor)?
            {
                if columns == 0 && batch.num_rows() > 0 {
                    return Err(Error::data("the rows have no columns; there is nothing to write"));
                }
                for run in gatherer.push(batch) {
                    flights.launch(run);
                    flights.land(writing / 2, monitor)?;
                }
                flights.land((writing / 2).saturating_sub(gatherer.filling.weight), monitor)?;
            }
            gatherer.take().into_iter().for_each(|run| flights.launch(run));
            skipped_rows = stream.skipped();
            flights.land(0, monitor)
        })?;
        Ok(Report { skipped_rows, ..report })
    }
}
