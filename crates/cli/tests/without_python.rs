//! The command as cargo installs it.

use std::process::Command;

#[test]
fn ray_is_refused_with_the_way_to_get_it() {
    let arguments = ["convert", "absent", "-o", "unwritten", "--executor", "ray"];
    let done = Command::new(env!("CARGO_BIN_EXE_shardmill")).args(arguments).output().unwrap();
    assert_eq!(done.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&done.stderr).contains("pip install 'shardmill[ray]'"));
}
