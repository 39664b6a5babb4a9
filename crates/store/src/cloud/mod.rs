//! The stores that object_store speaks to, as one backend.

mod aws;
pub(crate) mod azure;
mod checksum;
pub(crate) mod databricks;
mod encryption;
mod exchange;
pub(crate) mod gcs;
mod region;
pub(crate) mod s3;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::sync::OnceCell;

use crate::error::{Attempt, Fault, Retry};
use crate::process::PerProcess;
use crate::remote::backend::{Abilities, Backend, Content, Download, Guard, Head, Page, Part};
use crate::remote::found;
use crate::{ErrorKind, Stat, reply};
use exchange::observe;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    S3,
    Azure,
    Gcs,
    Volumes,
}

#[async_trait]
trait Api: ObjectStore + MultipartStore + PaginatedListStore {
    /// Fetches or renews a token, so that a failure to get one is not taken for the store's answer.
    async fn authenticate(&self) -> object_store::Result<()> {
        Ok(())
    }

    async fn remove_folder(&self, _path: &Path) -> object_store::Result<()> {
        Ok(())
    }
}

type Connect = Box<dyn Fn() -> BoxFuture<'static, Attempt<Box<dyn Api>>> + Send + Sync>;

/// What the settings say of a store, or else is learned on connecting.
#[derive(Default)]
struct Facts {
    /// The kind of credential.
    credential: OnceLock<String>,
    /// For [`Abilities::part_size`].
    part_size: OnceLock<usize>,
}

pub(crate) struct Cloud {
    kind: Kind,
    facts: Arc<Facts>,
    connect: Connect,
    api: PerProcess<OnceCell<Box<dyn Api>>>,
    /// How to supply credentials; `None` if `authenticate` is not to be called.
    credentials_remedy: Option<&'static str>,
    has_authenticated: AtomicBool,
    /// Cleared if the store turns out to have no conditional writes.
    conditional: AtomicBool,
}

impl Cloud {
    fn new(kind: Kind, connect: Connect) -> Self {
        let (api, has_authenticated, conditional) = (PerProcess::new(), false.into(), true.into());
        let facts = Arc::default();
        Self { kind, facts, connect, api, credentials_remedy: None, has_authenticated, conditional }
    }

    fn with_credential(self, kind: &str) -> Self {
        self.facts.credential.get_or_init(|| kind.into());
        self
    }

    /// For a client that is built without waiting. It is built once now, to check the options.
    fn built<A: Api>(
        kind: Kind,
        build: impl Fn() -> Attempt<A> + Send + Sync + 'static,
    ) -> Attempt<Self> {
        build()?;
        let connect = move || build().map(|api| Box::new(api) as Box<dyn Api>);
        Ok(Self::new(kind, Box::new(move || Box::pin(std::future::ready(connect())))))
    }

    async fn api(&self) -> Attempt<&dyn Api> {
        let api = &**self.api.get(OnceCell::new).get_or_try_init(&self.connect).await?;
        let Some(remedy) = self.credentials_remedy else { return Ok(api) };
        match plain(api.authenticate()).await {
            Ok(()) => self.has_authenticated.store(true, Ordering::Relaxed),
            Err(fault)
                if fault.retry != Retry::Never
                    && self.has_authenticated.load(Ordering::Relaxed) =>
            {
                return Err(fault);
            }
            // Silence means that there is no token service, but one that answers may only be busy.
            Err(fault) if fault.retry != Retry::Never && fault.is_reply => {
                let cause = format!("no token was issued: {}", fault.cause);
                return Err(Fault { cause, ..fault });
            }
            Err(Fault { cause, .. }) => {
                let cause = cause.split(';').next().unwrap_or_default();
                return Err(Fault::new(
                    ErrorKind::Denied,
                    format!("no credentials ({cause}); {remedy}"),
                ));
            }
        }
        Ok(api)
    }

    async fn fetch(&self, key: &str, options: GetOptions) -> Attempt<Download> {
        let (api, path) = (self.api().await?, path(key)?);
        let (result, headers) = match observe(HeaderMap::new(), api.get_opts(&path, options)).await
        {
            Err(fault) if fault.kind == ErrorKind::Denied && self.kind != Kind::Volumes => {
                return Err(if self.is_unlisted(api, key).await? {
                    Fault::not_found()
                } else {
                    fault
                });
            }
            fetched => fetched?,
        };
        let says = |name, value| reply::header(&headers, name) == Some(value);
        if says("x-ms-meta-hdi_isfolder", "true") || says("x-ms-resource-type", "directory") {
            return Err(Fault::not_found());
        }
        let md5 = match self.kind {
            Kind::S3 => checksum::in_etag(&headers),
            Kind::Azure | Kind::Gcs => checksum::stated(&headers),
            Kind::Volumes => None,
        };
        let ObjectMeta { e_tag: etag, version: generation, .. } = result.meta.clone();
        let (head, start) =
            (Head { stat: stat_of(&result.meta), md5, etag, generation }, result.range.start);
        let cut = |error| {
            Fault::transient(format!("the download was cut: {}", reply::root_cause(&error)))
        };
        Ok(Download { head, start, body: result.into_stream().map_err(cut).boxed() })
    }

    /// Whether a listing shows that there is no file `key`. Under a policy for one prefix, a store
    /// may deny a request for a missing file, and does deny one for the prefix itself.
    async fn is_unlisted(&self, api: &dyn Api, key: &str) -> Attempt<bool> {
        // Gives the first object with that prefix, or `None` if the listing does not tell.
        let first = async |prefix: &str| {
            let one = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
            match plain(api.list_paginated(Some(prefix), one)).await {
                Ok(mut page) => Ok(Some(page.result.objects.pop())
                    .filter(|first| first.is_some() || page.page_token.is_none())),
                Err(fault) if fault.retry == Retry::Never => Ok(None),
                Err(fault) => Err(fault),
            }
        };
        // In Azure, object_store leaves out the blob whose name is the prefix.
        let own = match self.kind {
            Kind::Azure => None,
            _ => first(key).await?.map(|it| it.filter(|it| it.location.as_ref() == key)),
        };
        Ok(match own {
            Some(None) => true,
            Some(Some(file)) if file.size > 0 => false,
            // A folder's marker is listed without its slash.
            _ => match first(&format!("{key}/")).await? {
                Some(inside) => inside.is_some() || (own.is_none() && self.kind != Kind::Azure),
                None => false,
            },
        })
    }

    async fn check(&self, key: &str, guard: &Guard) -> Attempt<()> {
        if let Guard::Any = guard {
            return Ok(());
        }
        guard.condition().check(found(self.head(key).await)?.map(|head| head.stat))
    }

    /// How the store is to enforce `guard`, where it can.
    fn mode(&self, guard: &Guard) -> Option<PutMode> {
        match guard {
            _ if !self.conditional.load(Ordering::Relaxed) => None,
            Guard::Absent => Some(PutMode::Create),
            Guard::Matches(Head { etag: e_tag @ Some(_), generation, .. }) => {
                Some(PutMode::Update(UpdateVersion {
                    e_tag: e_tag.clone(),
                    version: generation.clone(),
                }))
            }
            _ => None,
        }
    }

    /// What a failed write means, given whether the store was asked to enforce its guard.
    fn refused(&self, fault: Fault, guard: &Guard, enforced: bool) -> Fault {
        match fault.kind {
            ErrorKind::Unsupported if enforced => {
                self.conditional.store(false, Ordering::Relaxed);
                Fault::transient("the store has no conditional writes")
            }
            ErrorKind::Exists | ErrorKind::Changed if enforced => guard.refusal(),
            ErrorKind::NotFound if matches!(guard, Guard::Matches(_)) => guard.refusal(),
            _ => fault,
        }
    }

    /// Volumes keep parts in a bucket whose signed URLs may not allow the header.
    fn demand(&self, content: &Content) -> HeaderMap {
        checksum::demand(content.md5.filter(|_| self.kind != Kind::Volumes))
    }
}

#[async_trait]
impl Backend for Cloud {
    fn abilities(&self) -> Abilities {
        let is_bucket = self.kind != Kind::Volumes;
        Abilities {
            checksums: is_bucket,
            deep_listing: is_bucket,
            conditions: self.conditional.load(Ordering::Relaxed),
            is_volume: !is_bucket,
            part_size: self.facts.part_size.get().copied(),
            simulated: false,
        }
    }

    fn credential(&self) -> String {
        let has_failed =
            self.credentials_remedy.is_some() && !self.has_authenticated.load(Ordering::Relaxed);
        match self.facts.credential.get() {
            Some(kind) if has_failed => format!("none that works (tried {kind})"),
            Some(kind) => kind.clone(),
            None => "none found".into(),
        }
    }

    async fn head(&self, key: &str) -> Attempt<Head> {
        Ok(self.fetch(key, GetOptions { head: true, ..GetOptions::default() }).await?.head)
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Attempt<Download> {
        self.fetch(key, GetOptions { range: range.map(Into::into), ..GetOptions::default() }).await
    }

    async fn list(&self, folder: &str, deep: bool, page_token: Option<String>) -> Attempt<Page> {
        let prefix = (!folder.is_empty()).then(|| format!("{folder}/"));
        let delimiter = (!deep).then_some("/".into());
        let options = PaginatedListOptions { delimiter, page_token, ..Default::default() };
        let page = plain(self.api().await?.list_paginated(prefix.as_deref(), options)).await;
        let page = page.map_err(no_root)?;
        Ok(Page {
            files: page
                .result
                .objects
                .iter()
                .map(|meta| (meta.location.to_string(), stat_of(meta)))
                .collect(),
            folders: page.result.common_prefixes.iter().map(Path::to_string).collect(),
            next: page.page_token.filter(|token| !token.is_empty()),
        })
    }

    async fn put(&self, key: &str, content: &Content, guard: &Guard) -> Attempt<Option<u64>> {
        let (api, path, mode) = (self.api().await?, path(key)?, self.mode(guard));
        let enforced = mode.is_some();
        if !enforced {
            self.check(key, guard).await?;
        }
        let payload = content.parts.iter().cloned().collect();
        let put = observe(
            self.demand(content),
            api.put_opts(&path, payload, mode.unwrap_or_default().into()),
        );
        let (result, _) =
            put.await.map_err(|fault| no_root(self.refused(fault, guard, enforced)))?;
        Ok(result.e_tag.map(|etag| Stat::tagged(content.size, &etag).version))
    }

    async fn delete(&self, key: &str) -> Attempt<()> {
        let (api, path) = (self.api().await?, path(key)?);
        match self.kind {
            Kind::Azure => exchange::delete_by(api.head(&path)).await,
            _ => plain(api.delete(&path)).await,
        }
    }

    async fn remove_folder(&self, key: &str) -> Attempt<()> {
        match plain(self.api().await?.remove_folder(&path(key)?)).await {
            // The folder is not empty.
            Err(fault) if matches!(fault.kind, ErrorKind::Invalid | ErrorKind::Exists) => Ok(()),
            removed => removed,
        }
    }

    async fn start_upload(&self, key: &str) -> Attempt<Option<String>> {
        match plain(self.api().await?.create_multipart(&path(key)?)).await {
            Err(fault) if fault.kind == ErrorKind::Unsupported => Ok(None),
            started => started.map(Some).map_err(no_root),
        }
    }

    async fn put_part(&self, key: &str, id: &str, index: usize, part: &Content) -> Attempt<Part> {
        let (api, path, id) = (self.api().await?, path(key)?, id.to_owned());
        let put = api.put_part(&path, &id, index, part.parts.iter().cloned().collect());
        let (part, headers) = observe(self.demand(part), put).await.map_err(|fault| {
            let is_blocked =
                fault.kind == ErrorKind::Denied || (fault.retry != Retry::Never && !fault.is_reply);
            match self.kind == Kind::Volumes && index == 0 && is_blocked {
                true => Fault { kind: ErrorKind::Unsupported, ..fault },
                false => no_upload(fault),
            }
        })?;
        let in_etag =
            checksum::in_etag(&headers).filter(|_| matches!(self.kind, Kind::S3 | Kind::Volumes));
        Ok(Part { id: part.content_id, md5: in_etag.or(checksum::stated(&headers)) })
    }

    async fn finish_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[Part],
        guard: &Guard,
    ) -> Attempt<()> {
        // Some stores that honour a condition on a put ignore it here.
        self.check(key, guard).await?;
        let condition =
            match self.mode(guard).filter(|_| matches!(self.kind, Kind::S3 | Kind::Azure)) {
                Some(PutMode::Create) => Some((IF_NONE_MATCH, HeaderValue::from_static("*"))),
                Some(PutMode::Update(UpdateVersion { e_tag: Some(etag), .. })) => {
                    etag.parse().ok().map(|etag| (IF_MATCH, etag))
                }
                _ => None,
            };
        let (api, path, id, enforced) =
            (self.api().await?, path(key)?, id.to_owned(), condition.is_some());
        let parts = parts.iter().map(|part| PartId { content_id: part.id.clone() }).collect();
        let finished =
            observe(condition.into_iter().collect(), api.complete_multipart(&path, &id, parts));
        finished.await.map(drop).map_err(|fault| no_upload(self.refused(fault, guard, enforced)))
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Attempt<()> {
        plain(self.api().await?.abort_multipart(&path(key)?, &id.to_owned())).await
    }
}

async fn plain<T>(call: impl Future<Output = object_store::Result<T>>) -> Attempt<T> {
    Ok(observe(HeaderMap::new(), call).await?.0)
}

/// `Path::from` would escape the characters that users put in names.
fn path(key: &str) -> Attempt<Path> {
    Path::parse(key).map_err(|error| Fault::invalid(format!("{error}; use another name")))
}

fn stat_of(meta: &ObjectMeta) -> Stat {
    match &meta.e_tag {
        Some(etag) => Stat::tagged(meta.size, etag),
        // Replies give whole seconds, although listings give more.
        None => Stat::new(meta.size, meta.last_modified.timestamp().to_le_bytes()),
    }
}

fn no_root(fault: Fault) -> Fault {
    let cause = "there is no such bucket, container or volume; check its name, or create it";
    if fault.kind == ErrorKind::NotFound { Fault::new(ErrorKind::NoBucket, cause) } else { fault }
}

fn no_upload(fault: Fault) -> Fault {
    let cause = "the store no longer knows the upload; see that nothing aborts it, and run again";
    if fault.kind == ErrorKind::NotFound { Fault::new(ErrorKind::Failed, cause) } else { fault }
}

/// Ends where a quotation begins, since a parser may quote a key.
fn misconfigured(error: object_store::Error) -> Fault {
    let text = match error {
        object_store::Error::Generic { source, .. } => source.to_string(),
        error => error.to_string(),
    };
    let cause = text.split(['"', '`']).next().unwrap_or_default().trim_end();
    Fault::invalid(format!("{cause}; check the storage options and the credentials"))
}
