//! Databricks Volumes, on the same connector as the buckets.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::path::Path;

use super::exchange::{Connector, Unsigned, client_options};
use super::{Api, Cloud, Kind};
use crate::Options;
use crate::error::{Attempt, Fault};
use crate::settings::Settings;
use crate::volumes::Volumes;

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
    let (volume, options) =
        (volume.to_owned(), Options::from_iter(instance.into_iter().chain(named)));
    Cloud::built(Kind::Volumes, move || {
        let client = Connector(Arc::new(Unsigned)).client(client_options());
        Volumes::new(&volume, &options, client).map_err(Fault::invalid)
    })
}
