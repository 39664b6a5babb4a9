//! Sits between object_store and the network, to add headers and to see replies.
//!
//! object_store passes neither through for every call, so both travel beside the call, in its task.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue, Method};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{ClientOptions, Error, RetryConfig};

use crate::error::{Attempt, Fault, Retry};
use crate::{ErrorKind, reply, settings};

tokio::task_local! {
    static EXCHANGE: RefCell<Exchange>;
}

struct Exchange {
    /// For the request that writes.
    extra: HeaderMap,
    /// Whether the next HEAD is sent as a DELETE.
    deletes: bool,
    /// What came of the latest request.
    outcome: Attempt<HeaderMap>,
}

/// Runs one call of object_store, and returns its result with the headers of the reply.
pub(super) async fn observe<T>(
    extra: HeaderMap,
    call: impl Future<Output = object_store::Result<T>>,
) -> Attempt<(T, HeaderMap)> {
    let exchange = RefCell::new(Exchange { extra, deletes: false, outcome: Ok(HeaderMap::new()) });
    let observed =
        async { (call.await, EXCHANGE.with(|exchange| exchange.borrow().outcome.clone())) };
    match EXCHANGE.scope(exchange, observed).await {
        (Ok(value), outcome) => Ok((value, outcome.unwrap_or_default())),
        (Err(error), outcome) => Err(explain(error, outcome.err())),
    }
}

/// Deletes the file that `head` asks about. In Azure, object_store deletes only in batches, which
/// takes rights to the whole container. This way it still addresses and authorises the request.
pub(super) async fn delete_by<T>(
    head: impl Future<Output = object_store::Result<T>>,
) -> Attempt<()> {
    let outcome = Err(Fault::transient("no token was issued"));
    let exchange = RefCell::new(Exchange { extra: HeaderMap::new(), deletes: true, outcome });
    let deleted = async {
        // The reply describes no file, which object_store takes for an error.
        let _ = head.await;
        EXCHANGE.with(|exchange| match &*exchange.borrow() {
            Exchange { deletes: true, outcome: Ok(_), .. } => {
                Err(Fault::transient("the token could not be used"))
            }
            Exchange { outcome, .. } => outcome.clone().map(drop),
        })
    };
    EXCHANGE.scope(exchange, deleted).await
}

fn explain(error: Error, seen: Option<Fault>) -> Fault {
    match (error, seen) {
        (Error::NotSupported { source }, _) => {
            Fault::new(ErrorKind::Unsupported, source.to_string())
        }
        // A token service that answers 404 must not pass for a missing file.
        (Error::Unauthenticated { source, .. }, Some(seen))
            if seen.retry == Retry::Never && seen.kind != ErrorKind::Denied =>
        {
            Fault::new(ErrorKind::Denied, source.to_string())
        }
        (_, Some(seen)) => seen,
        (Error::Unauthenticated { source, .. }, None) => {
            Fault::new(ErrorKind::Denied, source.to_string())
        }
        (Error::NotFound { .. }, None) => Fault::not_found(),
        (Error::InvalidPath { source }, None) => {
            Fault::invalid(format!("{source}; rename or remove that object"))
        }
        (error, None) => Fault::transient(reply::root_cause(&error)),
    }
}

/// There is one policy for all stores, above this layer.
pub(super) fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// Likewise for timeouts: one for a whole request would end every slow transfer.
pub(super) fn client_options() -> ClientOptions {
    ClientOptions::new().with_timeout_disabled().with_allow_http(true)
}

/// Signs a request after the extra headers are in, and sends it.
#[async_trait]
pub(super) trait Signer: Send + Sync + 'static {
    async fn send(&self, client: &HttpClient, request: HttpRequest) -> Attempt<HttpResponse> {
        execute(client, request).await
    }
}

/// For stores whose credentials do not cover the headers.
pub(super) struct Unsigned;

impl Signer for Unsigned {}

/// Google expands an object that is marked as gzip, and then gives no length and no ranges, unless
/// the request accepts gzip. Listings have a query, and requests for a token a header of their own.
pub(super) fn ask_for_stored_bytes(request: &mut HttpRequest) {
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    if reads
        && request.uri().query().is_none()
        && !request.headers().contains_key("metadata-flavor")
    {
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    }
}

pub(super) async fn execute(client: &HttpClient, request: HttpRequest) -> Attempt<HttpResponse> {
    let server = request.uri().authority().and_then(|it| it.as_str().rsplit('@').next());
    let server = server.unwrap_or_default().to_owned();
    client.execute(request).await.map_err(|error| match reply::broken(&error) {
        fault if fault.retry == Retry::Unreachable => {
            Fault { cause: format!("{} at {server}", fault.cause), ..fault }
        }
        fault => fault,
    })
}

#[derive(Clone)]
pub(super) struct Connector(pub(super) Arc<dyn Signer>);

impl Connector {
    pub(super) fn client(&self, options: ClientOptions) -> HttpClient {
        HttpClient::new(Service { connector: self.clone(), options, client: OnceLock::new() })
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.client(options.clone()))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

#[derive(Debug)]
struct Service {
    connector: Connector,
    options: ClientOptions,
    /// Made late, because loading certificates is slow and most of object_store's are never used.
    client: OnceLock<Attempt<HttpClient>>,
}

impl Service {
    async fn send(&self, mut request: HttpRequest) -> Attempt<HttpResponse> {
        let headers = request.headers();
        let asks_metadata =
            headers.contains_key("metadata-flavor") || headers.contains_key("metadata");
        if asks_metadata && settings::env_flag("AWS_EC2_METADATA_DISABLED") {
            let cause = "AWS_EC2_METADATA_DISABLED forbids asking for this machine's identity";
            return Err(Fault::new(ErrorKind::Denied, cause));
        }
        let deletes = |it: &RefCell<Exchange>| std::mem::take(&mut it.borrow_mut().deletes);
        if request.method() == Method::HEAD && EXCHANGE.try_with(deletes).unwrap_or(false) {
            *request.method_mut() = Method::DELETE;
        }
        // Requests for a token are never of these two kinds.
        let completes = request.uri().query().is_some_and(|query| query.contains("uploadId="));
        if request.method() == Method::PUT || completes {
            let extra = EXCHANGE.try_with(|exchange| exchange.borrow().extra.clone());
            request.headers_mut().extend(extra.unwrap_or_default());
        }
        let client = self.client.get_or_init(|| {
            ReqwestConnector::default().connect(&self.options).map_err(|error| {
                let cause = reply::root_cause(&error);
                Fault::invalid(format!(
                    "{cause}; check the storage options, and that SSL_CERT_FILE, if it is set, names \
                     a PEM file without a byte order mark"
                ))
            })
        });
        self.connector.0.send(client.as_ref().map_err(Fault::clone)?, request).await
    }
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (outcome, response) = match self.send(request).await {
            Ok(response) if response.status().is_success() => {
                (Ok(response.headers().clone()), Some(response))
            }
            Ok(response) => {
                let (fault, response) = reply::refusal(response).await;
                // Nobody below should draw conclusions from a refusal that will pass.
                let response = (fault.retry == Retry::Never).then_some(response);
                (Err(fault), response)
            }
            Err(fault) => (Err(fault), None),
        };
        let _ = EXCHANGE.try_with(|exchange| exchange.borrow_mut().outcome = outcome);
        response.ok_or_else(|| {
            HttpError::new_boxed(HttpErrorKind::Unknown, "the request failed".into())
        })
    }
}
