//! Reads a file, a range of it, or its size and time.

use std::ops::Range;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{
    ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, IF_UNMODIFIED_SINCE, LAST_MODIFIED, RANGE,
};
use http::{HeaderName, Method, StatusCode};
use object_store::client::HttpResponse;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetResult, GetResultPayload, ObjectMeta, Result};

use super::api::{Api, Call};
use super::{generic, not_implemented};

pub(super) async fn get(api: &Api, path: &Path, options: GetOptions) -> Result<GetResult> {
    if options.version.is_some() {
        return Err(not_implemented("reading a former version"));
    }
    let wanted = options.range.as_ref().filter(|_| !options.head);
    let mut call = request(api, if options.head { Method::HEAD } else { Method::GET }, path);
    if let Some(range) = wanted {
        range.is_valid().map_err(generic)?;
        call = call.header(RANGE, range.to_string());
    }
    if let Some(time) = options.if_unmodified_since {
        let date = time.format("%a, %d %b %Y %H:%M:%S GMT");
        call = call.header(IF_UNMODIFIED_SINCE, date.to_string());
    }
    let response = api.send(path, call).await?;

    let (range, size) = if response.status() == StatusCode::PARTIAL_CONTENT {
        header(&response, CONTENT_RANGE, parse_content_range)?
    } else {
        let size = match content_length(&response) {
            Ok(size) => size,
            // A body sent in chunks does not say how long it is.
            Err(_) => content_length(&api.send(path, request(api, Method::HEAD, path)).await?)?,
        };
        (0..size, size)
    };
    let last_modified = header(&response, LAST_MODIFIED, parse_date)?;
    let meta =
        ObjectMeta { location: path.clone(), last_modified, size, e_tag: None, version: None };
    // The API promises to judge only one of the conditions, and that only on a GET.
    options.check_preconditions(&meta)?;
    if let Some(wanted) = wanted
        && wanted.as_range(size).map_err(generic)? != range
    {
        let source = format!("{}: asked for {wanted} and got {range:?}", api.absolute(path));
        return Err(Error::NotSupported { source: source.into() });
    }

    let (parts, body) = response.into_parts();
    let body = if options.head {
        stream::empty().boxed()
    } else {
        body.bytes_stream().map_err(generic).boxed()
    };
    Ok(GetResult {
        payload: GetResultPayload::Stream(body),
        meta,
        range,
        attributes: Default::default(),
        extensions: parts.extensions,
    })
}

/// Lengths and ranges count stored bytes, so the body must not be compressed on the way.
fn request(api: &Api, method: Method, path: &Path) -> Call {
    Call::new(method, api.file_url(path)).header(ACCEPT_ENCODING, "identity")
}

fn header<T>(response: &HttpResponse, name: HeaderName, parse: fn(&str) -> Option<T>) -> Result<T> {
    let value = response.headers().get(&name).and_then(|value| parse(value.to_str().ok()?));
    value.ok_or_else(|| generic(format!("the reply has no valid {name} header")))
}

fn content_length(response: &HttpResponse) -> Result<u64> {
    header(response, CONTENT_LENGTH, |text| text.parse().ok())
}

fn parse_date(text: &str) -> Option<DateTime<Utc>> {
    DateTime::parse_from_rfc2822(text).ok().map(|time| time.to_utc())
}

/// `bytes FIRST-LAST/SIZE`, as a range and a size.
fn parse_content_range(text: &str) -> Option<(Range<u64>, u64)> {
    let (range, size) = text.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()?))
}
