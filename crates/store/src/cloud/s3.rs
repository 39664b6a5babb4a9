//! Amazon S3 and the stores that speak its protocol.

use std::sync::Arc;

use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, Region};
use aws_types::service_config::ServiceConfigKey;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::{Certificate, ClientOptions, StaticCredentialProvider};
use url::Url;

use super::aws::{Access, Extras, SigV4};
use super::exchange::{Connector, client_options, no_retries};
use super::{Api, Cloud, Facts, Kind, encryption, misconfigured};
use crate::error::{Attempt, Fault};
use crate::remote::FIRST_PART_SIZE;
use crate::settings::{self, Settings, env, header_safe, label};

const USUAL: &str = "access_key_id, secret_access_key, session_token, profile, region, endpoint, \
                     anonymous, acl, ca_bundle and requester_pays";
/// Asked first when none is set. Its refusal names the right one.
const DEFAULT_REGION: &str = "us-east-1";
/// Cloudflare R2, which takes only parts of one size.
const EQUAL_PARTS_AT: &str = ".r2.cloudflarestorage.com";
const KEY_ID: [&str; 4] = ["access_key_id", "aws_access_key_id", "key", "username"];
const SECRET: [&str; 4] = ["secret_access_key", "aws_secret_access_key", "secret", "password"];
const TOKEN: [&str; 4] = ["session_token", "aws_session_token", "token", "aws_token"];
const REGION: [&str; 5] =
    ["region", "aws_region", "region_name", "default_region", "aws_default_region"];
const ENDPOINT: [&str; 6] = [
    "endpoint",
    "endpoint_url",
    "aws_endpoint_url_s3",
    "aws_endpoint_url",
    "aws_endpoint",
    "s3_endpoint_url",
];

impl Api for AmazonS3 {}

#[derive(Clone)]
struct Config {
    bucket: String,
    access: Access,
    region: Option<String>,
    endpoint: Option<String>,
    /// The PEM file of more certificate authorities to trust.
    ca_bundle: Option<String>,
    extras: Extras,
    facts: Arc<Facts>,
    /// What object_store handles by itself.
    others: Vec<(Key, String)>,
}

pub(crate) fn open(bucket: &str, mut settings: Settings) -> Attempt<Cloud> {
    let access = access(&mut settings)?;
    let region = settings.take(&REGION).or_else(|| env(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let endpoint = settings.take(&ENDPOINT);
    let endpoint = endpoint.or_else(|| {
        env(&["S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
    });
    let acl =
        settings.take(&["acl", "canned_acl", "s3_canned_acl"]).or_else(|| env(&["S3_CANNED_ACL"]));
    // mosaicml-streaming's variable lists the buckets for which the requester pays.
    let paid = env(&["MOSAICML_STREAMING_AWS_REQUESTER_PAYS"]).unwrap_or_default();
    let requester_pays =
        settings.flag(&["requester_pays", "request_payer", "aws_request_payer"])?;
    let conditional = settings.take(&["conditional_put", "aws_conditional_put"]);
    // Payloads are never signed: the signature covers their MD5 instead.
    settings.flag(&["unsigned_payload", "aws_unsigned_payload"])?;

    let ca_bundle = settings.take(&["ca_bundle", "aws_ca_bundle"]);
    let facts = Facts::default();
    if let Some(size) = settings.take(&["part_size_mib"]) {
        let size = size.parse::<usize>().ok().filter(|size| (5..=5120).contains(size));
        let wrong = Fault::invalid("the storage option part_size_mib must be from 5 to 5120");
        facts.part_size.set(size.ok_or(wrong)? << 20).ok();
    }

    let (ambient, given) =
        (settings::env_keys("AWS_", other_key), settings.rest(USUAL, other_key)?);
    let kind = encryption::kind([&ambient, &given])?.map(String::from);
    let others = ambient.into_iter().chain(given).chain(other_key(encryption::KIND).zip(kind));
    let config = Config {
        bucket: label("bucket", bucket)?,
        access,
        region: region.map(|region| label("region", &region)).transpose()?,
        endpoint: endpoint.as_deref().map(settings::endpoint).transpose()?,
        ca_bundle,
        extras: Extras {
            acl: acl.map(|acl| label("acl", &acl)).transpose()?.and_then(|acl| acl.parse().ok()),
            requester_pays: requester_pays
                .unwrap_or(paid.split(',').any(|name| name.trim() == bucket)),
            is_google: false,
        },
        facts: facts.into(),
        others: others.collect(),
    };
    Ok(config.into_cloud(match conditional.as_deref() {
        None | Some("etag") => true,
        Some("disabled") => false,
        Some(_) => {
            return Err(Fault::invalid(
                "the storage option conditional_put must be etag or disabled",
            ));
        }
    }))
}

/// Google Cloud Storage with an HMAC key, which works only in S3's protocol.
pub(super) fn open_google(
    bucket: String,
    endpoint: String,
    id: String,
    secret: String,
) -> Attempt<Cloud> {
    let (access, region, endpoint) =
        (keys(Some(id), Some(secret), None)?, Some("auto".into()), Some(endpoint));
    let config = Config {
        bucket,
        access,
        region,
        endpoint,
        ca_bundle: None,
        extras: Extras { is_google: true, ..Extras::default() },
        facts: Arc::default(),
        others: Vec::new(),
    };
    Ok(config.into_cloud(false))
}

/// Options are never mixed with the environment: half of each is nobody's key.
fn access(settings: &mut Settings) -> Attempt<Access> {
    let (id, secret, token) =
        (settings.take(&KEY_ID), settings.take(&SECRET), settings.take(&TOKEN));
    let profile = settings.take(&["profile", "aws_profile", "profile_name"]);
    if settings.anonymous()? {
        return Ok(Access::Anonymous);
    }
    if id.is_some() || secret.is_some() || token.is_some() {
        return keys(id, secret, token);
    }
    match (profile, env(&["AWS_ACCESS_KEY_ID"]), env(&["AWS_SECRET_ACCESS_KEY"])) {
        (Some(profile), ..) => Ok(Access::Profile(profile)),
        (None, id @ Some(_), secret @ Some(_)) => keys(id, secret, env(&["AWS_SESSION_TOKEN"])),
        _ => Ok(Access::Ambient),
    }
}

fn keys(id: Option<String>, secret: Option<String>, token: Option<String>) -> Attempt<Access> {
    let (Some(id), Some(secret_key)) = (id, secret) else {
        return Err(Fault::invalid(
            "half a key is given; pass both access_key_id and secret_access_key",
        ));
    };
    let token = token.map(|token| header_safe("session token", token)).transpose()?;
    Ok(Access::Keys(Arc::new(AwsCredential {
        key_id: header_safe("access key", id)?,
        secret_key,
        token,
    })))
}

fn other_key(name: &str) -> Option<Key> {
    let is_kept = |key: &Key| {
        matches!(key, Key::VirtualHostedStyleRequest | Key::Encryption(_) | Key::Client(_))
    };
    name.parse().ok().filter(is_kept)
}

impl Config {
    fn into_cloud(self, conditional: bool) -> Cloud {
        let facts = self.facts.clone();
        let cloud = Cloud::new(Kind::S3, Box::new(move || Box::pin(self.clone().connect())));
        Cloud { conditional: conditional.into(), facts, ..cloud }
    }

    async fn connect(mut self) -> Attempt<Box<dyn Api>> {
        self.fill_from_profile().await?;
        let endpoint = self.endpoint.as_deref().and_then(|endpoint| Url::parse(endpoint).ok());
        if endpoint.as_ref().and_then(Url::domain).is_some_and(|it| it.ends_with(EQUAL_PARTS_AT)) {
            self.facts.part_size.get_or_init(|| FIRST_PART_SIZE);
        }
        let style = self.others.iter().rfind(|(key, _)| *key == Key::VirtualHostedStyleRequest);
        let is_in_host = style.and_then(|(_, value)| settings::truth(value)).unwrap_or(false);
        let above = endpoint.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
        let bucket_path = format!("{above}/{}", if is_in_host { "" } else { &self.bucket });
        let region = self.region.unwrap_or_else(|| DEFAULT_REGION.to_owned());
        let signer = SigV4::new(self.access, (&region, bucket_path), self.extras, self.facts).await;
        // The connector signs. Without some credential object_store would look for its own.
        let unused =
            AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(self.bucket)
            .with_region(region)
            .with_skip_signature(true)
            .with_credentials(Arc::new(StaticCredentialProvider::new(unused)))
            .with_config(Key::DisableBulkDelete, "true")
            .with_retry(no_retries())
            .with_client_options(trusting(self.ca_bundle.as_deref())?)
            .with_http_connector(Connector(Arc::new(signer)));
        let endpoint = self.endpoint.map(|endpoint| (Key::Endpoint, endpoint));
        for (key, value) in endpoint.into_iter().chain(self.others) {
            builder = builder.with_config(key, value);
        }
        Ok(Box::new(builder.build().map_err(misconfigured)?))
    }

    /// The SDK's own search for a region would go on to the metadata address, and wait for it.
    async fn fill_from_profile(&mut self) -> Attempt<()> {
        let mut regions = ProfileFileRegionProvider::builder();
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).no_credentials();
        if let Access::Profile(name) = &self.access {
            (regions, loader) = (regions.profile_name(name), loader.profile_name(name));
        }
        let regions = RegionProviderChain::first_try(self.region.take().map(Region::new))
            .or_else(regions.build())
            .or_else(DEFAULT_REGION);
        let profile = loader.region(regions).load().await;
        self.region =
            profile.region().map(|region| label("region", region.as_ref())).transpose()?;
        // This looks in the environment, in the profile's `services` section, and in the profile.
        let setting = |variable, name| {
            let key = ServiceConfigKey::builder().service_id("S3").env(variable).profile(name);
            profile.service_config()?.load_config(key.build().ok()?).filter(|it| !it.is_empty())
        };
        if self.endpoint.is_none() {
            let endpoint = setting("AWS_ENDPOINT_URL", "endpoint_url");
            self.endpoint = endpoint.as_deref().map(settings::endpoint).transpose()?;
        }
        self.ca_bundle = self.ca_bundle.take().or_else(|| setting("AWS_CA_BUNDLE", "ca_bundle"));
        Ok(())
    }
}

fn trusting(ca_bundle: Option<&str>) -> Attempt<ClientOptions> {
    let Some(path) = ca_bundle else { return Ok(client_options()) };
    let wrong = |cause: String| {
        Fault::invalid(format!(
            "the CA bundle {path} {cause}; name a PEM file in AWS_CA_BUNDLE or ca_bundle"
        ))
    };
    let pem = std::fs::read(crate::parse::absolute(path)?);
    let pem = pem.map_err(|error| wrong(format!("cannot be read: {error}")))?;
    // Each of the files that were joined into it may have begun with a byte order mark.
    let pem = String::from_utf8_lossy(&pem).replace('\u{feff}', "");
    let certificates =
        Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
    let certificates = certificates.ok_or_else(|| wrong("holds no certificate".into()))?;
    Ok(certificates.into_iter().fold(client_options(), ClientOptions::with_root_certificate))
}
