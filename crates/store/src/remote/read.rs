//! Downloads that continue where they were cut, and never mix two versions.

use std::ops::Range;

use bytes::{Buf, Bytes};
use futures::TryStreamExt;

use super::Remote;
use super::backend::{Download, Head};
use super::retry::Backoff;
use crate::error::{Attempt, Fault};
use crate::{ErrorKind, Stat, buffer};

type Sink<'a> = &'a mut (dyn FnMut(&[u8]) + Send);

impl Remote {
    pub(crate) async fn read(&self) -> Attempt<(Bytes, Head)> {
        let target = self.target();
        if target.is_empty() {
            return Err(Fault::not_found());
        }
        let mut backoff = Backoff::new(self);
        loop {
            let download = self.retrying(0, || self.backend().get(&target, None)).await?;
            let (head, mut bytes) = (download.head.clone(), buffer(download.head.stat.size)?);
            let mut sink = |chunk: &[u8]| bytes.extend_from_slice(chunk);
            match self.transfer(head.stat, 0..head.stat.size, Some(download), &mut sink).await {
                Ok(()) => return Ok((bytes.into(), head)),
                // No version was asked for, so the new one will do.
                Err(fault) if fault.kind == ErrorKind::Changed => {
                    backoff.after(Fault::transient("it keeps changing")).await?;
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    pub(crate) async fn read_range(&self, stat: Stat, range: Range<u64>) -> Attempt<Bytes> {
        let mut bytes = buffer(range.end - range.start)?;
        self.transfer(stat, range, None, &mut |chunk| bytes.extend_from_slice(chunk)).await?;
        Ok(bytes.into())
    }

    /// Only a web server may answer a request for a range with the whole file.
    pub(crate) async fn has_ranges(&self) -> Attempt<bool> {
        let target = self.target();
        let probe = || self.backend().get(&target, Some(1..2));
        Ok(self.query.is_none() || self.retrying(0, probe).await?.start > 0)
    }

    /// Gives `sink` each byte of `range` once, in order. `begun` is a request for it already made.
    pub(super) async fn transfer(
        &self,
        stat: Stat,
        mut range: Range<u64>,
        mut begun: Option<Download>,
        sink: Sink<'_>,
    ) -> Attempt<()> {
        let mut backoff = Backoff::new(self);
        while !range.is_empty() {
            let start = range.start;
            if let Err(fault) = self.advance(stat, &mut range, begun.take(), sink).await {
                if range.start > start {
                    backoff.reset();
                }
                backoff.after(fault).await?;
            }
        }
        Ok(())
    }

    async fn advance(
        &self,
        stat: Stat,
        range: &mut Range<u64>,
        begun: Option<Download>,
        sink: Sink<'_>,
    ) -> Attempt<()> {
        let Download { head, start: mut offset, mut body } = match begun {
            Some(download) => download,
            None => self.once(0, self.backend().get(&self.target(), Some(range.clone()))).await?,
        };
        if !stat.admits(head.stat) {
            return Err(Fault::changed());
        }
        if offset > range.start {
            return Err(Fault::transient("the store sent another range than was asked for"));
        }
        while !range.is_empty() {
            let chunk = self.once(0, body.try_next()).await?;
            let mut chunk = chunk.ok_or_else(|| Fault::transient("the download ended early"))?;
            let unwanted = (range.start - offset).min(chunk.len() as u64);
            offset += chunk.len() as u64;
            chunk.advance(unwanted as usize);
            chunk.truncate((range.end - range.start) as usize);
            range.start += chunk.len() as u64;
            sink(&chunk);
        }
        Ok(())
    }
}
