//! Where S3 keeps a bucket: its region, and that region's host.

use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use http::uri::{Authority, Uri};
use http::{Method, StatusCode};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody, HttpResponse};

use super::exchange::execute;
use crate::reply;
use crate::settings::label;

const HEADER: &str = "x-amz-bucket-region";
/// object_store puts every region there.
const USUAL_DOMAIN: &str = "amazonaws.com";

#[derive(Clone, PartialEq)]
pub(super) struct Region {
    pub(super) name: String,
    /// China and the sovereign clouds each have their own.
    domain: String,
}

impl Region {
    /// The SDK's table of domains is public only through a service's endpoints, and all services
    /// share it.
    pub(super) async fn named(name: &str) -> Self {
        let domain = async {
            let params = Params::builder().region(name).build().ok()?;
            let endpoint = DefaultResolver::new().resolve_endpoint(&params).await.ok()?;
            Some(endpoint.url().strip_prefix(&format!("https://sts.{name}."))?.to_owned())
        };
        Self { name: name.into(), domain: domain.await.unwrap_or(USUAL_DOMAIN.into()) }
    }

    /// `uri`, which object_store has made for the region `assumed`, in this region.
    pub(super) fn address(&self, uri: &Uri, assumed: &str) -> Option<Uri> {
        let bucket = uri.host()?.strip_suffix(&format!("s3.{assumed}.{USUAL_DOMAIN}"))?;
        let host: Authority = format!("{bucket}s3.{}.{}", self.name, self.domain).parse().ok()?;
        let mut parts = uri.clone().into_parts();
        parts.authority = Some(host);
        Uri::from_parts(parts).ok()
    }
}

/// The region to which a refusal of `request` points, found as botocore does: in a header, in the
/// body, or else by asking at `bucket_path`. The refusal comes back unread.
pub(super) async fn of_refusal(
    client: &HttpClient,
    (request, bucket_path): (&HttpRequest, &str),
    refusal: HttpResponse,
) -> (Option<String>, HttpResponse) {
    let (parts, body) = refusal.into_parts();
    let body = reply::start_of(body).await;
    let named = reply::header(&parts.headers, HEADER).map(String::from);
    let mut named = named.or_else(|| reply::element(&body, "Region"));
    let is_misdirected = parts.status.is_redirection()
        || (parts.status == StatusCode::BAD_REQUEST && request.method() == Method::HEAD)
        || body.contains("<Code>IllegalLocationConstraintException<");
    if named.is_none() && is_misdirected {
        named = ask(client, request.uri(), bucket_path).await;
    }
    let named = named.and_then(|name| label("region", &name).ok());
    (named, HttpResponse::from_parts(parts, body.into()))
}

/// S3 names a bucket's region even to a stranger.
async fn ask(client: &HttpClient, server: &Uri, bucket_path: &str) -> Option<String> {
    let url = format!("{}://{}{bucket_path}", server.scheme()?, server.authority()?);
    let request = http::Request::head(url).body(HttpRequestBody::empty()).ok()?;
    Some(reply::header(execute(client, request).await.ok()?.headers(), HEADER)?.to_owned())
}
