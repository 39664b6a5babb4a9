//! Tries on a destination each kind of request that a job makes, and leaves nothing behind.

use std::ops::ControlFlow;

use bytes::Bytes;
use serde::Serialize;

use crate::error::Fault;
use crate::local::temporary_name;
use crate::place::Place;
use crate::{Condition, ErrorKind, Location, Result, StoreError};

/// A user is waiting, and would sooner hear of a store that stumbles.
const ATTEMPTS: u32 = 3;
const CONTENT: Bytes = Bytes::from_static(b"shardmill check\n");
const NAMES: [&str; 6] = ["list", "write", "read back", "conditional write", "multipart", "delete"];
const ONE_WRITER: &str = "jobs work, but run only one at a time on a destination";

#[derive(Debug, Serialize)]
pub struct CheckReport {
    /// The kind of credential, never its value.
    pub credential: String,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub result: Finding,
    /// The cause and the remedy, unless all is well.
    pub detail: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    Ok,
    /// Jobs work, within a limit.
    Limited,
    Failed,
    Skipped,
}

/// `Some` names a limit within which it works.
type Outcome = Result<Option<String>>;

impl CheckReport {
    fn note(&mut self, name: &str, outcome: Outcome) -> bool {
        let is_ok = outcome.is_ok();
        if let Some(check) = self.checks.iter_mut().find(|check| check.name == name) {
            (check.result, check.detail) = match outcome {
                Ok(None) => (Finding::Ok, None),
                Ok(limit) => (Finding::Limited, limit),
                Err(error) => (Finding::Failed, Some(error.to_string())),
            };
        }
        is_ok
    }

    fn skip_the_rest(&mut self, reason: &str) {
        for check in self.checks.iter_mut().filter(|check| check.result == Finding::Skipped) {
            check.detail = Some(reason.into());
        }
    }
}

/// Must run to its end, or it leaves its file behind.
pub async fn check(folder: &Location) -> CheckReport {
    let checks = NAMES.map(|name| Check { name, result: Finding::Skipped, detail: None });
    let mut report = CheckReport { credential: String::new(), checks: checks.into() };
    try_requests(&folder.clone().with_attempts(ATTEMPTS), &mut report).await;
    report.credential = match folder.place() {
        Place::Local(_) => "this user's file permissions".into(),
        Place::Remote(remote) => remote.backend().credential(),
    };
    report
}

async fn try_requests(folder: &Location, report: &mut CheckReport) {
    let listed = folder.list(&|_| false, &mut |_, _| ControlFlow::Break(())).await;
    let may_go_on = listed.as_ref().err().is_none_or(StoreError::lacks_permission);
    report.note("list", listed.map(|()| None).map_err(|error| error.needing("list it")));
    if !may_go_on {
        return report.skip_the_rest("the store cannot be used");
    }
    let lineage = || std::iter::successors(Some(folder.clone()), Location::parent);
    let missing: Vec<_> =
        lineage().take_while(|it| it.local_path().is_some_and(|path| !path.exists())).collect();
    // A volume keeps the folders that a write makes, and its root has the same permissions.
    let root = match folder.place() {
        Place::Remote(remote) if remote.backend().abilities().is_volume => lineage().last(),
        _ => None,
    };
    let file = root.as_ref().unwrap_or(folder).join(&temporary_name());
    let delete = async || {
        file.delete()
            .await
            .map_err(|error| error.needing("delete files there, and to list, write and read them"))
    };
    if let Err(error) = delete().await {
        let (name, reason) = match error.kind() {
            ErrorKind::Unsupported => ("write", "no file could be written"),
            _ => ("delete", "nothing is written where it cannot be deleted"),
        };
        report.note(name, Err(error));
        return report.skip_the_rest(reason);
    }

    let written = file.put(vec![CONTENT], Condition::Any).await;
    let written = written.map_err(|error| error.needing("write files there, and read them"));
    if report.note("write", written.map(|_| None)) {
        report.note("read back", read_back(&file).await);
        report.note("conditional write", write_on_conditions(&file).await);
        report.note("multipart", upload_in_parts(&file).await);
    }
    report.skip_the_rest("no file could be written");
    let tidy = async {
        delete().await?;
        // Where reading is denied, the store's word for the delete must do.
        if let Ok(Some(_)) = file.stat().await {
            let cause = "the store keeps the file after deleting it; check its retention rules";
            return file.here(Err(Fault::new(ErrorKind::Failed, cause)));
        }
        for folder in missing {
            folder.remove_folder().await?;
        }
        Ok(None)
    };
    report.note("delete", tidy.await);
}

async fn read_back(file: &Location) -> Outcome {
    let (whole, stat) = file.read().await.map_err(|error| error.needing("read files there"))?;
    if whole == CONTENT && file.read_range(stat, 2..9).await? == CONTENT[2..9] {
        return Ok(None);
    }
    let cause = "it differs from what was written; check the store, and any cache in front of it";
    file.here(Err(Fault::new(ErrorKind::Failed, cause)))
}

async fn write_on_conditions(file: &Location) -> Outcome {
    let is_refused = match file.place() {
        Place::Remote(remote) => {
            let is_refused = file.here(remote.refuses_unmet_conditions().await)?;
            if !remote.backend().abilities().conditions {
                return Ok(Some(format!(
                    "conditions are only checked before a write; {ONE_WRITER}"
                )));
            }
            is_refused
        }
        Place::Local(_) => match file.put(vec![CONTENT], Condition::Absent).await {
            Err(error) if error.kind() == ErrorKind::Exists => true,
            written => written.map(|_| false)?,
        },
    };
    let cause = "the store ignores the condition of a write; pass the storage option \
                 conditional_put=disabled, and run only one job at a time on a destination";
    file.here(if is_refused { Ok(None) } else { Err(Fault::new(ErrorKind::Unsupported, cause)) })
}

async fn upload_in_parts(file: &Location) -> Outcome {
    let Place::Remote(remote) = file.place() else {
        let mut upload = file.upload(Condition::Any);
        upload.write(CONTENT).await?;
        return upload.finish().await.map(|_| None);
    };
    match remote.try_upload_in_parts().await {
        Err(fault) if fault.kind == ErrorKind::Unsupported => Ok(Some(
            "there is no upload in parts that this machine can reach; jobs work, but each file \
             waits in memory and can have 5 GiB at most"
                .into(),
        )),
        Ok(true) => Ok(Some(
            "the store's ETags are no checksums; jobs work, but read back what they upload in parts"
                .into(),
        )),
        tried => file.here(tried).map(|_| None).map_err(|error| error.needing("upload in parts")),
    }
}
