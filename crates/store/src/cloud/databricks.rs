//! Databricks Volumes, on the same connector as the buckets.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::path::Path;

use super::exchange::{Connector, Unsigned, client_options};
use super::{Api, Cloud, Kind};
use crate::Options;
use crate::error::{Attempt, Fault};
use crate::settings::Settings;
use crate::volumes::{Config, Volumes};

#[async_trait]
impl Api for Volumes {
    async fn remove_folder(&self, path: &Path) -> object_store::Result<()> {
        self.remove_directory(path).await
    }
}

/// `volume` is `CATALOG/SCHEMA/VOLUME`.
pub(crate) fn open(volume: &str, mut settings: Settings) -> Attempt<Cloud> {
    if settings.anonymous()? {
        return Err(Fault::invalid("a volume has no anonymous access; pass a token instead"));
    }
    // fsspec calls the host an instance. `Volumes` refuses the names that it does not know.
    let instance = settings.take(&["instance"]).map(|host| ("host".to_owned(), host));
    let named =
        settings.rest("", |name| Some(name.trim_start_matches("databricks_").to_owned()))?;
    let options = Options::from_iter(instance.into_iter().chain(named));
    // Found once, on the caller's thread: a notebook's login belongs to that thread.
    let config = Config::find(&options).map_err(Fault::invalid)?;
    let (volume, credential) = (volume.to_owned(), config.kind_of_credential());
    let cloud = Cloud::built(Kind::Volumes, move || {
        let client = Connector(Arc::new(Unsigned)).client(client_options());
        Volumes::new(&volume, config.clone(), client).map_err(Fault::invalid)
    });
    Ok(cloud?.with_credential(credential))
}
