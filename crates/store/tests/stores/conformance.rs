//! What every store that can be written must do.

use std::io::{BufRead, Read};

use futures::{StreamExt, TryStreamExt, stream};
use shardmill_store::Condition::{Absent, Any, Unchanged};
use shardmill_store::flaky::FlakyStore;

use super::*;

macro_rules! on_every_store {
    ($(fn $name:ident($root:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn check($root: &Location) $body

            #[test]
            fn local() {
                let folder = tempfile::tempdir().unwrap();
                check(&parse(folder.path().to_str().unwrap()).join("new"));
            }

            #[test]
            fn flaky() {
                for seed in 0..2 {
                    let store = FlakyStore::new(seed);
                    store.set_fault_rate(0.1);
                    check(&store.location().with_attempts(30).join("new"));
                }
            }

            #[test]
            #[ignore = "needs a server"]
            fn server() {
                check(&served().unwrap().join(stringify!($name)));
            }
        }
    )*};
}

on_every_store! {
    fn every_call_agrees_on_bytes_and_version(root) {
        for size in [0, 1, 300_000] {
            let (file, bytes) = (root.join(&format!("a/b/{size}")), noise(1, size));
            let parts = vec![bytes.slice(..size / 3), Bytes::new(), bytes.slice(size / 3..)];
            let written = block_on(file.put(parts, Any)).unwrap();
            assert_eq!(written.size, size as u64);
            assert_eq!(block_on(file.read()).unwrap(), (bytes, written));
            assert_eq!(stat(&file), Some(written));
            assert_eq!(listing(root, |_| true).unwrap()[&format!("a/b/{size}")], written);
        }
    }

    fn names_stay_as_typed(root) {
        let mut typed = ["a b", "100%", "%41", "#1", "a+b=c&d", "[x]{y}", "é日本", "a?b", "x y#/z%20"];
        typed.sort();
        for name in typed {
            put(&root.join(name), name, Absent).unwrap();
            let again = root.rebase(&root.join(name).url()).unwrap();
            assert_eq!(read(&again), name);
        }
        assert_eq!(names(root), typed);
        assert_eq!(names(&root.join("x y#")), ["z%20"]);
        typed.iter().for_each(|name| block_on(root.join(name).delete()).unwrap());
        assert!(names(root).is_empty());
    }

    fn what_is_missing_is_not_a_failure(root) {
        let file = root.join("absent/file");
        assert_eq!(stat(&file), None);
        assert_eq!(kind(block_on(file.read())), ErrorKind::NotFound);
        assert!(names(root).is_empty());
        block_on(file.delete()).unwrap();
        block_on(root.remove_folder()).unwrap();
    }

    fn folder_is_no_file_and_goes_only_when_empty(root) {
        let (folder, file) = (root.join("folder"), root.join("folder/file"));
        put(&file, "kept", Any).unwrap();
        assert_eq!(stat(&folder), None);
        assert_eq!(kind(block_on(folder.read())), ErrorKind::NotFound);
        assert!(names(&file).is_empty());
        block_on(folder.remove_folder()).unwrap();
        assert_eq!(read(&file), "kept");
        block_on(file.delete()).unwrap();
        block_on(folder.remove_folder()).unwrap();
        put(&folder, "now a file", Absent).unwrap();
    }

    fn conditions_protect_other_writers(root) {
        let file = root.join("file");
        let first = put(&file, "first", Absent).unwrap();
        assert_eq!(kind(put(&file, "other", Absent)), ErrorKind::Exists);
        let second = put(&file, "second", Unchanged(first)).unwrap();
        assert_eq!(kind(put(&file, "stale", Unchanged(first))), ErrorKind::Changed);
        assert_eq!(read(&file), "second");
        block_on(file.delete()).unwrap();
        assert_eq!(kind(put(&file, "gone", Unchanged(second))), ErrorKind::Changed);
        assert!(names(root).is_empty());
    }

    fn one_of_many_creators_wins(root) {
        let file = root.join("claim");
        let claim = |writer: u64| file.put(vec![noise(writer, 64)], Absent);
        let outcomes = block_on(futures::future::join_all((0..8).map(claim)));
        let winners: Vec<_> = (0..8).filter(|writer| outcomes[*writer].is_ok()).collect();
        assert_eq!(winners.len(), 1, "{outcomes:?}");
        assert_eq!(read(&file), noise(winners[0] as u64, 64));
    }

    fn reads_never_mix_versions(root) {
        let file = root.join("file");
        let old = put(&file, "0123456789", Any).unwrap();
        assert_eq!(block_on(file.read_range(old, 2..5)).unwrap(), "234");
        assert_eq!(block_on(file.read_range(old, 10..10)).unwrap(), "");
        assert_eq!(kind(block_on(file.read_range(old, 8..11))), ErrorKind::Invalid);
        for new in ["abcdefghijk", "ab"] {
            put(&file, new, Any).unwrap();
            assert_eq!(kind(block_on(file.read_range(old, 4..8))), ErrorKind::Changed);
        }
        block_on(file.delete()).unwrap();
        let error = file.open(old).and_then(|open| open.read_at(0..1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(error.to_string().starts_with(&file.to_string()), "{error}");
    }

    fn reader_gives_the_range_however_it_is_asked(root) {
        let (file, bytes) = (root.join("file"), noise(2, 700_000));
        let file = file.open(put(&file, bytes.clone(), Any).unwrap()).unwrap();
        let mut random = fastrand::Rng::with_seed(3);
        for ahead in [0, 200_000, 8 << 20] {
            let mut at = random.usize(..1000);
            let mut reader = file.reader(at as u64..u64::MAX, ahead);
            while at < bytes.len() {
                let most = 1 << random.u32(4..19);
                let mut piece = vec![0; random.usize(1..most)];
                let length = piece.len().min(bytes.len() - at);
                match random.u8(..3) {
                    0 => piece = reader.next_bytes(piece.len()).unwrap().into(),
                    1 => reader.read_exact(&mut piece[..length]).unwrap(),
                    _ => {
                        piece.clear();
                        (&mut reader).take(length as u64).read_until(0, &mut piece).unwrap();
                    }
                }
                piece.truncate(length);
                assert!(!piece.is_empty() && bytes[at..].starts_with(&piece));
                at += piece.len();
                assert_eq!(reader.position(), at as u64);
            }
            assert!(reader.next_bytes(1).unwrap().is_empty());
            assert!(reader.fill_buf().unwrap().is_empty());
        }
        assert_eq!(file.reader(5..9, 0).next_bytes(100).unwrap(), bytes.slice(5..9));
    }

    fn listing_prunes_stops_and_keeps_to_its_folder(root) {
        for name in ["in/a", "in/skip/b", "in/x/c", "in/x/skip/d", "in-law/e", "input"] {
            put(&root.join(name), "", Any).unwrap();
        }
        let pruned = listing(&root.join("in"), |folder| !folder.ends_with("skip")).unwrap();
        assert_eq!(Vec::from_iter(pruned.keys()), ["a", "x/c"]);
        let mut visits = 0;
        block_on(root.list(&|_| true, &mut |_, _| {
            visits += 1;
            ControlFlow::Break(())
        }))
        .unwrap();
        assert_eq!(visits, 1);
    }

    fn listing_of_many_folders_misses_nothing(root) {
        let mut all: Vec<_> = (0..130).map(|part| format!("{part:03}/shard")).collect();
        all.extend(["007/skip/deep", "009/x/deep", "index"].map(String::from));
        all.sort();
        let puts = stream::iter(&all).map(|name| async { root.join(name).put(vec![], Any).await });
        block_on(puts.buffer_unordered(8).try_collect::<Vec<_>>()).unwrap();
        assert_eq!(names(root), all);
        all.retain(|name| !name.contains("skip"));
        let pruned = listing(root, |folder| folder != "007/skip").unwrap();
        assert_eq!(Vec::from_iter(pruned.into_keys()), all);
    }

    fn upload_of_any_size_keeps_its_condition(root) {
        for size in [0, 1000, LARGE] {
            let (file, bytes) = (root.join(&size.to_string()), noise(4, size));
            let first = put(&file, "first", Any).unwrap();
            assert_eq!(kind(upload(&file, &bytes, Absent)), ErrorKind::Exists);
            let second = upload(&file, &bytes, Unchanged(first)).unwrap();
            assert!(block_on(file.read()).unwrap() == (bytes, second));
            assert_eq!(listing(root, |_| true).unwrap()[file.name()], second);
            block_on(file.delete()).unwrap();
        }
        assert!(names(root).is_empty());
    }

    fn unfinished_upload_leaves_the_old_file(root) {
        let file = root.join("file");
        put(&file, "old", Any).unwrap();
        let mut upload = file.upload(Any);
        block_on(upload.write(noise(5, LARGE / 2 + 1))).unwrap();
        assert_eq!(read(&file), "old");
        block_on(upload.abort());
        assert_eq!((read(&file), names(root)), ("old".into(), vec!["file".to_owned()]));
    }

    fn mirror_gets_what_the_store_gets(root) {
        let folder = tempfile::tempdir().unwrap();
        let local = parse(folder.path().to_str().unwrap());
        let both = Location::mirrored(&local, root);
        put(&local.join("a"), "stale", Any).unwrap();
        put(&both.join("a"), "put", Absent).unwrap();
        upload(&both.join("b/c"), &"upload".into(), Absent).unwrap();
        assert_eq!(kind(put(&both.join("a"), "refused", Absent)), ErrorKind::Exists);
        for side in [&local, root] {
            assert_eq!([read(&side.join("a")), read(&side.join("b/c"))], ["put", "upload"]);
        }
        block_on(both.join("a").delete()).unwrap();
        assert_eq!([names(&local), names(root)], [["b/c"], ["b/c"]]);
    }

    fn location_works_on_both_sides_of_a_fork(root) {
        let file = root.join("file");
        put(&file, "parent", Any).unwrap();
        assert!(succeeds_in_child(|| read(&file) == "parent" && put(&root.join("new"), "", Any).is_ok()));
        assert_eq!(read(&file), "parent");
    }
}

#[allow(unsafe_code)]
fn succeeds_in_child(work: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child only runs `work` and exits, and the alarm ends it if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(120);
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            libc::_exit(i32::from(!passed.unwrap_or(false)));
        }
        libc::waitpid(child, &mut status, 0);
    }
    status == 0
}
