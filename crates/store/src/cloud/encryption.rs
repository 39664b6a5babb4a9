//! S3's server-side encryption. object_store ignores a key unless the kind is named too.

use object_store::aws::AmazonS3ConfigKey as Key;

use crate::error::{Attempt, Fault};

pub(super) const KIND: &str = "aws_server_side_encryption";
/// Each key's option, and the kind that it needs. `aws:kms:dsse` takes a KMS key too.
const KEYS: [(&str, &str); 2] =
    [("aws_sse_kms_key_id", "aws:kms"), ("aws_sse_customer_key_base64", "sse-c")];

/// The kind of encryption that some settings ask for. Later sources win.
pub(super) fn kind(sources: [&[(Key, String)]; 2]) -> Attempt<Option<&str>> {
    let mut kind: Option<&str> = None;
    for pairs in sources {
        let value =
            |name: &str| pairs.iter().find(|(key, _)| key.as_ref() == name).map(|it| it.1.as_str());
        let needed = Vec::from_iter(KEYS.into_iter().filter(|(key, _)| value(key).is_some()));
        kind = match (value(KIND), &needed[..]) {
            (named, []) => named.or(kind),
            (Some(named), [(_, needed)]) if named.starts_with(needed) => Some(named),
            (None, [(_, needed)]) => kind.filter(|kind| kind.starts_with(needed)).or(Some(*needed)),
            _ => {
                return Err(Fault::invalid(
                    "the settings for encryption contradict each other; give either sse_kms_key_id \
                     or sse_customer_key_base64, and leave out server_side_encryption",
                ));
            }
        };
    }
    Ok(kind)
}
