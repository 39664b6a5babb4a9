//! One action on a server, for the Python tests that set up faults or credentials around it.

use serde_json::{Value, json};
use shardmill_store::Condition::{Absent, Unchanged};

use super::*;

/// Prints what came of the action in `STORE_ACTION`. Written bytes count 0 to 250, over and over.
#[test]
#[ignore = "needs a server"]
fn act() {
    let action = std::env::var("STORE_ACTION").unwrap();
    let location = served().map(|location| location.with_attempts(3));
    let retries = || location.as_ref().map_or(0, Location::retries);
    let outcome = match location.clone().and_then(|location| perform(&location, &action)) {
        Ok(value) => json!({"value": value, "retries": retries()}),
        Err(error) => json!({"kind": format!("{:?}", error.kind()), "error": error.to_string()}),
    };
    println!("\noutcome {outcome}");
}

fn perform(location: &Location, action: &str) -> Result<Value> {
    let (verb, size) = action.split_once(' ').unwrap_or((action, "0"));
    let size: usize = size.parse().unwrap();
    let bytes = Bytes::from(Vec::from_iter(0..251).repeat(size.div_ceil(251))).slice(..size);
    Ok(match verb {
        "create" => put(location, bytes, Absent)?.size.into(),
        "replace" => put(location, bytes, Unchanged(stat(location).unwrap()))?.size.into(),
        "upload" => upload(location, &bytes, Absent)?.size.into(),
        "read" => text(location, block_on(location.stat())?.expect("no such file"))?,
        "read-all" => {
            let read = |(name, stat): (String, Stat)| {
                assert_eq!(block_on(location.join(&name).read())?.1, stat);
                Ok((name.clone(), text(&location.join(&name), stat)?))
            };
            Value::Object(
                listing(location, |_| true)?.into_iter().map(read).collect::<Result<_>>()?,
            )
        }
        "list" => listing(location, |_| true)?.into_keys().collect(),
        _ => panic!("unknown action {action}"),
    })
}

fn text(file: &Location, stat: Stat) -> Result<Value> {
    let mut reader = file.open(stat)?.reader(0..stat.size, 0);
    let mut bytes = Vec::new();
    while reader.position() < stat.size {
        bytes.extend(reader.next_bytes(10_000)?);
    }
    Ok(String::from_utf8(bytes).unwrap().into())
}
