//! Finds out what a store really does, by writing a small file.

use bytes::Bytes;

use super::Remote;
use super::backend::{Content, Guard};
use crate::error::{Attempt, Fault};
use crate::local::temporary_name;
use crate::{ErrorKind, child};

const CONTENT: Bytes = Bytes::from_static(b"shardmill wrote this to try the store\n");

impl Remote {
    /// Stores this file by an upload in parts, and reads it back. Tells whether the store reported
    /// another MD5 for the part than its own. `Unsupported` if there is no such upload.
    pub(crate) async fn try_upload_in_parts(&self) -> Attempt<bool> {
        let (backend, key) = (self.backend(), &self.key);
        let content = Content::new(vec![CONTENT], true).await?;
        let id = self.retrying(0, || backend.start_upload(key)).await?;
        let id =
            id.ok_or(Fault::new(ErrorKind::Unsupported, "the store has no upload in parts"))?;
        let upload = async {
            let parts = [self.retrying(0, || backend.put_part(key, &id, 0, &content)).await?];
            self.retrying(0, || backend.finish_upload(key, &id, &parts, &Guard::Any)).await?;
            Ok(parts[0].md5.is_some_and(|md5| Some(md5) != content.md5))
        };
        let misreported: Attempt<bool> = upload.await;
        if misreported.is_err() {
            self.abort_upload(&id).await;
        } else if self.read().await?.0 != CONTENT {
            let cause = "the store accepted a part and kept other bytes; check the store";
            return Err(Fault::new(ErrorKind::Failed, cause));
        }
        misreported
    }

    /// Whether the store gives sound parts an ETag that only looks like an MD5.
    pub(super) async fn misreports_parts(&self) -> bool {
        let trial = self.with_key(child(self.split().0, &temporary_name()));
        let misreported = trial.try_upload_in_parts().await;
        let _ = trial.delete().await;
        misreported.unwrap_or(false)
    }

    /// Replaces this file twice, each time against a condition. Tells whether both were refused.
    pub(crate) async fn refuses_unmet_conditions(&self) -> Attempt<bool> {
        let stale = self.head().await?.ok_or_else(Fault::not_found)?;
        let content = Content::new(vec![CONTENT], true).await?;
        let put = async |guard| {
            self.retrying(0, || self.backend().put(&self.key, &content, &guard)).await
        };
        put(Guard::Any).await?;
        for guard in [Guard::Absent, Guard::Matches(stale)] {
            match put(guard).await {
                Ok(_) => return Ok(false),
                Err(fault) if matches!(fault.kind, ErrorKind::Exists | ErrorKind::Changed) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(true)
    }
}
