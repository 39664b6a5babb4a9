//! Files on a web server, for reading.

pub(crate) mod hub;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, RANGE};
use http::{HeaderMap, StatusCode};
use object_store::client::{HttpClient, HttpRequestBody, HttpResponse};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Attempt, Fault};
use crate::process::PerProcess;
use crate::remote::backend::{Backend, Download, Head, Page};
use crate::reply::{self, header};
use crate::settings::{Settings, header_safe};
use crate::{ErrorKind, Stat};

const REDIRECTS: usize = 10;
/// A server that ignores ranges sends the file from its start for every piece.
const LARGEST_WITHOUT_RANGES: u64 = 64 << 20;

pub(crate) struct Web {
    /// Ends with a slash.
    root: String,
    authorization: Option<String>,
    client: PerProcess<Attempt<HttpClient>>,
}

struct Reply {
    response: HttpResponse,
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
        Self { root, authorization, client: PerProcess::new() }
    }

    /// Follows redirects itself, so that the credential goes only where a redirect names no host.
    async fn request(&self, url: &str, range: Option<&Range<u64>>) -> Attempt<Reply> {
        let client = self.client.get(connect).as_ref().map_err(Fault::clone)?;
        let wrong =
            || Fault::invalid("the address, or one that it leads to, is malformed; check it");
        let mut url = Url::parse(url).map_err(|_| wrong())?;
        let mut authorization = self.authorization.as_ref();
        let mut linked_etag = None;
        for _ in 0..REDIRECTS {
            url.set_fragment(None);
            let mut request = http::Request::get(url.as_str()).header(ACCEPT_ENCODING, "identity");
            if let Some(Range { start, end }) = range {
                request = request.header(RANGE, format!("bytes={start}-{}", end - 1));
            }
            if let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            let request = request.body(HttpRequestBody::empty()).map_err(|_| wrong())?;
            let response = client.execute(request).await.map_err(|error| reply::broken(&error))?;
            let (status, headers) = (response.status(), response.headers());
            linked_etag = linked_etag.or(header(headers, "x-linked-etag").map(str::to_owned));
            if status.is_success() || status == StatusCode::RANGE_NOT_SATISFIABLE {
                return Ok(Reply { response, linked_etag });
            }
            let Some(target) = header(headers, "location").filter(|_| status.is_redirection())
            else {
                return Err(reply::refusal(response).await.0);
            };
            let next = url.join(target).map_err(|_| wrong())?;
            authorization = authorization
                .filter(|_| Url::parse(target).is_err() && next.origin() == url.origin());
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(Fault::invalid(
                    "it redirects from HTTPS to plain HTTP; name that address if you trust it",
                ));
            }
            url = next;
        }
        Err(Fault::invalid("it redirects without end; check the address"))
    }

    async fn download(&self, key: &str, range: Option<&Range<u64>>) -> Attempt<Download> {
        let Reply { response, linked_etag } =
            self.request(&[&self.root, key].concat(), range).await?;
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
        Ok(self.download(key, Some(&(0..1))).await?.head)
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Attempt<Download> {
        self.download(key, range.as_ref()).await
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
        Fault::invalid(format!("{}; check the system's certificates", reply::root_cause(&error)))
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
