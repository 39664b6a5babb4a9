//! Parsing, which sends nothing anywhere.

use super::*;

fn with(url: &str, options: &[(&str, &str)]) -> Result<Location> {
    Location::parse(
        url,
        &options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
    )
}

#[test]
fn path_is_shown_as_typed_and_kept_absolute() {
    let here = std::env::current_dir().unwrap();
    let file = parse("out/").join("a b/c%20");
    assert_eq!((file.to_string().as_str(), file.name()), ("out/a b/c%20", "c%20"));
    assert_eq!(file.local_path().unwrap(), here.join("out/a b/c%20"));
    assert_eq!(parse(&file.url()).local_path(), file.local_path());
    let parent = parse("out").parent().unwrap();
    assert_eq!([parent.to_string(), parent.join("x").to_string()], [".", "x"]);
    assert_eq!(parse("..").parent().unwrap().local_path(), here.parent().unwrap().parent());
    assert_eq!(parse("/a").parent().unwrap().join("b").to_string(), "/b");
    assert!(parse("/").parent().is_none());
    for url in ["file:///a%20b/#1", "file:/a b/#1", "FILE://localhost/a%20b/#1"] {
        assert_eq!(parse(url).url(), "/a b/#1");
    }
}

#[test]
fn url_survives_parent_join_and_rebase() {
    let anonymous = [("anonymous", "true")];
    let volume = [("host", "http://127.0.0.1:9"), ("token", "t")];
    for (root, options) in [
        ("s3://bucket", &anonymous[..]),
        ("gs://bucket", &anonymous),
        ("abfss://container@account.dfs.core.windows.net", &anonymous),
        ("hf://datasets/org/repo@refs/convert/parquet", &anonymous),
        ("https://host.test:8443", &anonymous),
        ("dbfs:/Volumes/catalog/schema/volume", &volume),
    ] {
        let url = format!("{root}/a%20b/c d");
        let file = with(&url, options).unwrap();
        let folder = file.parent().unwrap();
        assert_eq!([folder.join(file.name()).url(), file.to_string()], [&*url, &*url]);
        let top = folder.parent().unwrap();
        assert_eq!([top.url(), top.to_string()], [root, root]);
        assert!(top.parent().is_none() && file.local_path().is_none());
        assert_eq!(top.rebase(&url).unwrap().name(), "c d");
        assert!(top.rebase(&format!("{root}2/a")).is_none() && top.rebase("/a").is_none());
    }
}

#[test]
fn secrets_in_a_url_are_kept_and_never_shown() {
    let file = parse("https://me:hunter2@host.test/a/b?sig=hunter2").parent().unwrap().join("c?");
    assert_eq!(
        format!("{file} {file:?}"),
        "https://host.test/a/c? Location(https://host.test/a/c?)"
    );
    assert_eq!(file.url(), "https://me:hunter2@host.test/a/c%3F?sig=hunter2");
}

#[test]
fn mistakes_are_named_without_the_secrets() {
    let account = ("account_name", "account");
    for (url, options, mention) in [
        ("", &[][..], "empty"),
        ("ftp://host/a", &[], "s3://"),
        ("file://host/a", &[], "file:///"),
        ("dbfs:/FileStore/a", &[], "dbfs:/Volumes/"),
        ("hf://models/a/b", &[], "hf://datasets/"),
        ("https://", &[], "address"),
        ("s3://", &[], "bucket"),
        ("s3://a b/c", &[], "bucket"),
        ("s3://bucket//a", &[], "//"),
        ("s3://bucket/a/../b", &[], ".."),
        ("s3://key:hunter2@bucket/a", &[], "storage options"),
        ("s3://key:hun/hunter2@bucket/a", &[], "storage options"),
        ("az://container/a?sv=1&sig=hunter2", &[], "storage options"),
        ("s3://bucket", &[("secret_acess_key", "hunter2")], "\"secret_acess_key\""),
        ("s3://bucket", &[("secret", "hunter2")], "access_key_id"),
        ("s3://bucket", &[("key", "hunter2\nx"), ("secret", "s")], "line break"),
        ("s3://bucket", &[("anonymous", "hunter2")], "true or false"),
        ("s3://bucket", &[("endpoint", "https://me:hunter2@host")], "endpoint"),
        ("az://container", &[account, ("account_key", "hunter2!")], "base64"),
        ("az://container", &[account, ("region", "hunter2")], "\"region\""),
        ("gs://bucket", &[("service_account_key", "\"hunter2\"")], "service account"),
        ("dbfs:/Volumes/a/b/c", &[("tokn", "hunter2")], "\"tokn\""),
        ("https://host.test/a", &[("region", "hunter2")], "\"region\""),
    ] {
        let error = with(url, options).expect_err(url);
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains(mention), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
    assert!(with("folder", &[("anything", "goes")]).is_ok());
}

#[test]
fn error_survives_a_trip_through_io() {
    let error = std::io::Error::from(with("", &[]).unwrap_err());
    let inner = error.downcast::<shardmill_store::StoreError>().unwrap();
    assert_eq!(inner.kind(), ErrorKind::Invalid);
}
