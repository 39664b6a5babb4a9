//! MD5 in requests and replies.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue};

use crate::remote::backend::Checksum;
use crate::reply::header;

/// Asks the store to refuse a body with another MD5.
pub(super) fn demand(md5: Option<Checksum>) -> HeaderMap {
    let value = md5.and_then(|md5| HeaderValue::try_from(STANDARD.encode(md5)).ok());
    value.into_iter().map(|value| (http::HeaderName::from_static("content-md5"), value)).collect()
}

/// As Azure and Google report it.
pub(super) fn stated(headers: &HeaderMap) -> Option<Checksum> {
    let hashes = headers.get_all("x-goog-hash").iter().filter_map(|value| value.to_str().ok());
    let google =
        hashes.flat_map(|text| text.split(',')).find_map(|hash| hash.trim().strip_prefix("md5="));
    STANDARD.decode(google.or(header(headers, "content-md5"))?).ok()?.try_into().ok()
}

/// S3's ETag is an MD5, followed by a count after an upload in parts, unless a key encrypts it.
pub(super) fn in_etag(headers: &HeaderMap) -> Option<Checksum> {
    let encryption = header(headers, "x-amz-server-side-encryption");
    if encryption.is_some_and(|kind| kind != "AES256")
        || headers.contains_key("x-amz-server-side-encryption-customer-algorithm")
    {
        return None;
    }
    let digits = header(headers, "etag")?.trim_matches('"').split('-').next()?;
    u128::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 32).map(u128::to_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ETAG: (&str, &str) = ("etag", "\"000102030405060708090a0b0c0d0e0f\"");

    fn headers(pairs: &[(&'static str, &'static str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn etag_is_no_checksum_under_a_customer_or_kms_key() {
        let md5 = Some(std::array::from_fn(|index| index as u8));
        assert_eq!(in_etag(&headers(&[ETAG, ("x-amz-server-side-encryption", "AES256")])), md5);
        assert_eq!(in_etag(&headers(&[ETAG, ("x-amz-server-side-encryption", "aws:kms")])), None);
        let customer = ("x-amz-server-side-encryption-customer-algorithm", "AES256");
        assert_eq!(in_etag(&headers(&[ETAG, customer])), None);
        assert_eq!(in_etag(&headers(&[("etag", "\"0x8DC\"")])), None);
    }
}
