//! What only a file system can do wrong.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use shardmill_store::Condition::{Any, Unchanged};
use shardmill_store::is_temporary;
use tempfile::TempDir;

use super::*;

fn folder() -> (TempDir, Location) {
    let folder = tempfile::tempdir().unwrap();
    let location = parse(folder.path().to_str().unwrap());
    (folder, location)
}

#[test]
fn listing_follows_links_and_survives_loops() {
    let (folder, root) = folder();
    put(&root.join("a/file"), "data", Any).unwrap();
    for (link, target) in [("b", "a"), ("a/up", ".."), ("self", "self"), ("broken", "absent")] {
        symlink(target, folder.path().join(link)).unwrap();
    }
    let files = listing(&root, |_| true).unwrap();
    assert_eq!(Vec::from_iter(files.keys()), ["a/file", "b/file", "broken"]);
    assert_eq!(kind(root.join("broken").open(files["broken"])), ErrorKind::NotFound);
}

#[test]
fn large_folder_is_listed_whole() {
    let (folder, root) = folder();
    (0..2048).for_each(|name| fs::write(folder.path().join(name.to_string()), "").unwrap());
    assert_eq!(names(&root).len(), 2048);
}

#[test]
#[cfg(target_os = "linux")]
fn name_that_is_not_utf8_is_an_error() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let (folder, root) = folder();
    fs::write(folder.path().join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    assert!(listing(&root, |_| true).unwrap_err().to_string().contains("caf"));
}

#[test]
fn file_changed_in_place_is_noticed() {
    let (folder, root) = folder();
    let file = root.join("file");
    let open = file.open(put(&file, "0123456789", Any).unwrap()).unwrap();
    for new in ["abcdefghij", "ab"] {
        fs::write(folder.path().join("file"), new).unwrap();
        assert_eq!(kind(open.read_at(4..8)), ErrorKind::Changed);
    }
}

#[test]
fn one_of_many_replacers_wins() {
    let (_folder, root) = folder();
    let file = root.join("file");
    for _ in 0..10 {
        let condition = Unchanged(put(&file, "0", Any).unwrap());
        let puts = (0..8).map(|_| file.put(vec!["1".into()], condition));
        assert_eq!(block_on(futures::future::join_all(puts)).iter().flatten().count(), 1);
    }
}

#[test]
fn replaced_file_keeps_its_permissions() {
    let (folder, root) = folder();
    let path = folder.path().join("file");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    put(&root.join("file"), "new", Any).unwrap();
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn only_regular_files_are_replaced() {
    let (folder, root) = folder();
    let _socket = UnixListener::bind(folder.path().join("socket")).unwrap();
    put(&root.join("folder/file"), "", Any).unwrap();
    assert_eq!(kind(put(&root.join("socket"), "", Any)), ErrorKind::Unsupported);
    assert_eq!(kind(put(&root.join("folder"), "", Any)), ErrorKind::Invalid);
    assert_eq!(kind(put(&root.join("folder/file/below"), "", Any)), ErrorKind::Invalid);
    assert_eq!(names(&root), ["folder/file"]);
}

#[test]
fn unfinished_file_has_a_temporary_name() {
    let (_folder, root) = folder();
    let mut upload = root.join("file").upload(Any);
    // The second write waits for the first.
    (0..2).for_each(|_| block_on(upload.write(noise(1, 1 << 20))).unwrap());
    assert!(matches!(&names(&root)[..], [name] if is_temporary(name) && name.starts_with('.')));
    assert!(!is_temporary(".hidden.tmp"));
    block_on(upload.abort());
}
