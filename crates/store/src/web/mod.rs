//! Files on a web server, for reading.

pub(crate) mod hub;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, RANGE};
use http::{HeaderMap, StatusCode};
use object_store::client::{HttpClient, HttpRequestBody, HttpResponse};
use percent_encoding::percent_decode_str;
use tokio::sync::Mutex;
use url::Url;

use crate::error::{Attempt, Fault, Retry};
use crate::process::PerProcess;
use crate::remote::backend::{Backend, Download, Head, Page};
use crate::reply::{self, header};
use crate::settings::{Settings, header_safe};
use crate::{ErrorKind, Stat};

const REDIRECTS: usize = 10;
const MOST_KEPT_ADDRESSES: usize = 1024;
/// A server that ignores ranges sends the file from its start for every piece.
const LARGEST_WITHOUT_RANGES: u64 = 64 << 20;

pub(crate) struct Web {
    /// Ends with a slash.
    root: String,
    authorization: Option<String>,
    client: PerProcess<Attempt<HttpClient>>,
    /// Where each file's redirects have led. The Hub limits how often it may be asked that.
    addresses: PerProcess<Mutex<HashMap<String, KeptAddress>>>,
}

type KeptAddress = Arc<Mutex<Option<Target>>>;

struct Reply {
    response: HttpResponse,
    /// The address that gave it.
    target: Target,
}

#[derive(Clone)]
struct Target {
    url: Url,
    /// False once a redirect has named a host.
    gets_credential: bool,
    /// The Hub names a large file's version in its redirect; the CDN has an ETag of its own.
    linked_etag: Option<String>,
}

impl Web {
    /// `root` is the scheme and authority.
    pub(crate) fn open(root: &str, mut settings: Settings) -> Attempt<Self> {
        let mut url = Url::parse(root)
            .map_err(|error| Fault::invalid(format!("{error}; check the address")))?;
        let token = settings.take(&["bearer_token", "token"]);
        let anonymous = settings.anonymous()?;
        settings.finish("bearer_token and anonymous")?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or(""));
        let basic =
            format!("Basic {}", STANDARD.encode(Vec::from_iter(percent_decode_str(&login))));
        let _ = (url.set_username(""), url.set_password(None));
        let authorization = bearer(token)?.or((login != ":").then_some(basic));
        Ok(Self::new(url.into(), authorization.filter(|_| !anonymous)))
    }

    fn new(root: String, authorization: Option<String>) -> Self {
        Self { root, authorization, client: PerProcess::new(), addresses: PerProcess::new() }
    }

    fn start_at(url: &str) -> Attempt<Target> {
        let url = Url::parse(url).map_err(|_| malformed())?;
        Ok(Target { url, gets_credential: true, linked_etag: None })
    }

    /// Follows redirects itself, so that the credential goes only where a redirect names no host.
    async fn request(&self, target: Target, range: Option<&Range<u64>>) -> Attempt<Reply> {
        let client = self.client.get(connect).as_ref().map_err(Fault::clone)?;
        let Target { mut url, mut gets_credential, mut linked_etag } = target;
        for _ in 0..REDIRECTS {
            url.set_fragment(None);
            let mut request = http::Request::get(url.as_str()).header(ACCEPT_ENCODING, "identity");
            if let Some(Range { start, end }) = range {
                request = request.header(RANGE, format!("bytes={start}-{}", end - 1));
            }
            if let Some(authorization) = self.authorization.as_ref().filter(|_| gets_credential) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let request = request.body(HttpRequestBody::empty()).map_err(|_| malformed())?;
            let response = client.execute(request).await.map_err(|error| reply::broken(&error))?;
            let (status, headers) = (response.status(), response.headers());
            linked_etag = linked_etag.or(header(headers, "x-linked-etag").map(str::to_owned));
            if status.is_success() || status == StatusCode::RANGE_NOT_SATISFIABLE {
                return Ok(Reply {
                    response,
                    target: Target { url, gets_credential, linked_etag },
                });
            }
            let Some(target) = header(headers, "location").filter(|_| status.is_redirection())
            else {
                return Err(reply::refusal(response).await.0);
            };
            let next = url.join(target).map_err(|_| malformed())?;
            gets_credential &= Url::parse(target).is_err() && next.origin() == url.origin();
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(Fault::invalid(
                    "it redirects from HTTPS to plain HTTP; name that address if you trust it",
                ));
            }
            url = next;
        }
        Err(Fault::invalid("it redirects without end; check the address"))
    }

    async fn kept_address(&self, key: &str) -> KeptAddress {
        let mut all = self.addresses.get(Mutex::default).lock().await;
        if all.len() >= MOST_KEPT_ADDRESSES && !all.contains_key(key) {
            all.clear();
        }
        all.entry(key.to_owned()).or_default().clone()
    }

    /// Follows a file's redirects from the start, and keeps their end.
    async fn resolve(
        &self,
        key: &str,
        range: Option<&Range<u64>>,
        kept: &mut Option<Target>,
    ) -> Attempt<Reply> {
        let reply = self.request(Self::start_at(&[&self.root, key].concat())?, range).await?;
        *kept = Some(reply.target.clone());
        Ok(reply)
    }

    /// Asks for the file as it is now.
    async fn request_anew(&self, key: &str, range: Option<&Range<u64>>) -> Attempt<Reply> {
        self.resolve(key, range, &mut *self.kept_address(key).await.lock().await).await
    }

    /// Asks where the file was found before, until that address fails, as it does on expiring.
    async fn request_again(&self, key: &str, range: &Range<u64>) -> Attempt<Reply> {
        let (address, mut failed) = (self.kept_address(key).await, None);
        loop {
            // Held while resolving, so that concurrent ranges share the answer.
            let mut kept = address.lock().await;
            let Some(target) = kept.clone().filter(|it| Some(&it.url) != failed.as_ref()) else {
                return self.resolve(key, Some(range), &mut kept).await;
            };
            drop(kept);
            let is_first = failed.is_none();
            match self.request(target.clone(), Some(range)).await {
                Err(Fault { retry: Retry::After(pause), .. }) if pause.is_zero() && is_first => {}
                Err(Fault { retry: Retry::Never | Retry::Unreachable, .. }) if is_first => {}
                reply => return reply,
            }
            failed = Some(target.url);
        }
    }

    async fn download(reply: Reply, range: Option<&Range<u64>>) -> Attempt<Download> {
        let Reply { response, target: Target { linked_etag, .. } } = reply;
        let (parts, body) = response.into_parts();
        let headers = &parts.headers;
        let mut body = body.bytes_stream().map_err(|error| reply::broken(&error)).boxed();
        let length = header(headers, "content-length").and_then(|text| text.parse().ok());
        let (start, size) = match (parts.status, length) {
            (StatusCode::PARTIAL_CONTENT, _) => content_range(headers).ok_or_else(no_ranges)?,
            // Only an empty file lacks a first byte.
            (StatusCode::RANGE_NOT_SATISFIABLE, _)
                if range.is_some_and(|range| range.start == 0) =>
            {
                (0, 0)
            }
            (StatusCode::RANGE_NOT_SATISFIABLE, _) => return Err(Fault::changed()),
            (_, Some(size)) if range.is_some() && size > LARGEST_WITHOUT_RANGES => {
                return Err(no_ranges());
            }
            (_, Some(size)) => (0, size),
            (_, None) => {
                let (mut chunks, mut size) = (Vec::new(), 0);
                while let Some(chunk) = body.try_next().await? {
                    size += chunk.len() as u64;
                    chunks.push(Ok(chunk));
                    if size > LARGEST_WITHOUT_RANGES {
                        return Err(no_ranges());
                    }
                }
                body = stream::iter(chunks).boxed();
                (0, size)
            }
        };
        let tag =
            linked_etag.as_deref().or(header(headers, "etag")).or(header(headers, "last-modified"));
        Ok(Download { head: stat(size, tag.unwrap_or("")).into(), start, body })
    }
}

#[async_trait]
impl Backend for Web {
    /// A signed URL allows GET only, and HEAD often leaves out the length.
    async fn head(&self, key: &str) -> Attempt<Head> {
        let first = Some(&(0..1));
        Ok(Self::download(self.request_anew(key, first).await?, first).await?.head)
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Attempt<Download> {
        let reply = match &range {
            Some(range) => self.request_again(key, range).await?,
            None => self.request_anew(key, None).await?,
        };
        Self::download(reply, range.as_ref()).await
    }

    fn credential(&self) -> String {
        self.authorization.as_ref().map_or("none", |_| "a token or password").into()
    }

    async fn list(&self, _: &str, _: bool, _: Option<String>) -> Attempt<Page> {
        let cause = "there is no such file, and a web server cannot list a folder; name each file";
        Err(Fault::new(ErrorKind::Unsupported, cause))
    }
}

/// The refusal that reveals an empty file has no tag, so all empty files are one version.
fn stat(size: u64, tag: &str) -> Stat {
    Stat::tagged(size, if size == 0 { "" } else { tag })
}

fn bearer(token: Option<String>) -> Attempt<Option<String>> {
    token.map(|token| Ok(format!("Bearer {}", header_safe("token", token)?))).transpose()
}

fn connect() -> Attempt<HttpClient> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("shardmill/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5))
        // Ranges fetched over one connection would share its speed.
        .http1_only();
    builder.build().map(HttpClient::new).map_err(|error| {
        let remedy = "check that SSL_CERT_FILE, if it is set, names a PEM file";
        Fault::invalid(format!("{}; {remedy}", reply::root_cause(&error)))
    })
}

/// The first byte and the size in `bytes FIRST-LAST/SIZE`.
fn content_range(headers: &HeaderMap) -> Option<(u64, u64)> {
    let (range, size) =
        header(headers, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()?))
}

fn no_ranges() -> Fault {
    let cause = "the server cannot send parts of the file, which is needed above 64 MiB; \
                 download it first, or pipe it in";
    Fault::new(ErrorKind::Unsupported, cause)
}

fn malformed() -> Fault {
    Fault::invalid("the address, or one that it leads to, is malformed; check it")
}
