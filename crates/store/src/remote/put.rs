//! Writes a file in one request, and believes it only once the store is seen to hold it.

use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::backend::{Content, Guard, Head};
use super::retry::Backoff;
use super::{Remote, found};
use crate::error::{Attempt, Fault, Retry};
use crate::{Condition, ErrorKind, Stat};

/// Where the store reports no checksum, files up to this size are read back.
const READ_BACK: u64 = 8 << 20;

/// How what the store holds compares with what was sent.
#[derive(Clone, Copy, PartialEq)]
enum ContentMatch {
    Same,
    /// Cut short, or with one wrong byte: no other writer would have made that.
    Damaged,
    Other,
}

impl Remote {
    pub(crate) async fn put(&self, parts: Vec<Bytes>, condition: Condition) -> Attempt<Stat> {
        self.check_is_file()?;
        let hashing = Content::new(parts, self.backend().abilities().checksums);
        let (content, guard) = tokio::try_join!(hashing, self.guard(condition))?;
        let mut put = Put { remote: self, content, guard, may_have_landed: false, damaged: None };
        let mut backoff = Backoff::new(self);
        loop {
            let fault = match put.attempt().await {
                Ok(stat) => return Ok(stat),
                Err(fault) => fault,
            };
            if let Err(fault) = backoff.after(fault).await {
                if let (Condition::Absent, Some(damaged)) = (condition, put.damaged) {
                    self.remove_version(damaged).await;
                }
                return Err(fault);
            }
        }
    }

    /// A `Stat` holds only a hash, so the store's own name for that version must be asked for.
    pub(super) async fn guard(&self, condition: Condition) -> Attempt<Guard> {
        Ok(match condition {
            Condition::Any => Guard::Any,
            Condition::Absent => Guard::Absent,
            Condition::Unchanged(stat) => {
                let head = self.head().await?.filter(|head| head.stat == stat);
                Guard::Matches(head.ok_or_else(Fault::changed)?)
            }
        })
    }

    /// Tidies up after a failure, which is the error to report whatever happens here.
    pub(super) async fn remove_version(&self, stat: Stat) {
        if matches!(self.head().await, Ok(Some(head)) if head.stat == stat) {
            let _ = self.delete().await;
        }
    }
}

struct Put<'a> {
    remote: &'a Remote,
    content: Content,
    guard: Guard,
    /// A guard that fails from now on may be failing on our own earlier write.
    may_have_landed: bool,
    /// Our own write, which the store kept wrongly.
    damaged: Option<Stat>,
}

impl Put<'_> {
    async fn attempt(&mut self) -> Attempt<Stat> {
        let remote = self.remote;
        let request = remote.backend().put(&remote.key, &self.content, &self.guard);
        match remote.once(self.content.size, request).await {
            Ok(version) => {
                self.may_have_landed = true;
                self.verify(version).await
            }
            Err(fault)
                if self.may_have_landed
                    && matches!(fault.kind, ErrorKind::Exists | ErrorKind::Changed) =>
            {
                self.recognise().await?.ok_or(fault)
            }
            Err(fault) => {
                self.may_have_landed |= fault.retry != Retry::Never;
                Err(fault)
            }
        }
    }

    /// The stored file, if it is the one that we sent. An equal size is no proof of that.
    async fn recognise(&self) -> Attempt<Option<Stat>> {
        let head = self.remote.head().await?.filter(|head| head.stat.size == self.content.size);
        let Some(head) = head else { return Ok(None) };
        let same = self.md5_agrees(&head) || self.compare(head.stat).await? == ContentMatch::Same;
        Ok(same.then_some(head.stat))
    }

    /// Checks a write that the store accepted, and aims the next attempt if it is not there.
    async fn verify(&mut self, version: Option<u64>) -> Attempt<Stat> {
        let size = self.content.size;
        let Some((head, content_match)) = self.inspect().await? else {
            if let (Guard::Matches(_), None) = (&self.guard, self.damaged) {
                return Err(Fault::changed());
            }
            return Err(Fault::transient("the store accepted the file and did not keep it"));
        };
        if content_match == ContentMatch::Same {
            return Ok(head.stat);
        }
        let fault = Fault::transient(match head.stat.size {
            kept if kept == size => format!("the store accepted {size} bytes and kept other ones"),
            kept => format!("the store accepted {size} bytes and kept {kept}"),
        });
        let is_ours = version == Some(head.stat.version) || content_match == ContentMatch::Damaged;
        match &self.guard {
            Guard::Any => {}
            // The write had no effect, or made a version that looks like the one before.
            Guard::Matches(before) if before.stat == head.stat => self.guard = Guard::Matches(head),
            _ if is_ours => {
                self.damaged = Some(head.stat);
                self.guard = Guard::Matches(head);
            }
            _ => return Err(Fault::changed()),
        }
        Err(fault)
    }

    async fn inspect(&self) -> Attempt<Option<(Head, ContentMatch)>> {
        let (remote, size) = (self.remote, self.content.size);
        if self.content.md5.is_none() && size <= READ_BACK {
            // One request serves for both the size and the bytes.
            return Ok(found(remote.read().await)?.map(|(bytes, head)| {
                let mut comparison = Comparison::new(&self.content);
                comparison.add(&bytes);
                (head, comparison.content_match())
            }));
        }
        let Some(head) = remote.head().await? else { return Ok(None) };
        let misreports = &remote.store.misreports_md5;
        let has_md5 =
            head.md5.is_some() && self.content.md5.is_some() && !misreports.load(Ordering::Relaxed);
        if head.stat.size == size && (self.md5_agrees(&head) || !has_md5 && size > READ_BACK) {
            return Ok(Some((head, ContentMatch::Same)));
        }
        // Some stores make ETags that only look like an MD5, so the bytes have the last word.
        let content_match = self.compare(head.stat).await?;
        if has_md5 && content_match == ContentMatch::Same {
            misreports.store(true, Ordering::Relaxed);
        }
        Ok(Some((head, content_match)))
    }

    fn md5_agrees(&self, head: &Head) -> bool {
        head.md5.is_some() && head.md5 == self.content.md5
    }

    async fn compare(&self, stat: Stat) -> Attempt<ContentMatch> {
        if stat.size > self.content.size {
            return Ok(ContentMatch::Other);
        }
        let mut comparison = Comparison::new(&self.content);
        self.remote.transfer(stat, 0..stat.size, None, &mut |chunk| comparison.add(chunk)).await?;
        Ok(comparison.content_match())
    }
}

/// Compares a download with the parts that were sent, without holding it.
struct Comparison<'a> {
    current: &'a [u8],
    following: std::slice::Iter<'a, Bytes>,
    wrong: usize,
    too_long: bool,
}

impl<'a> Comparison<'a> {
    fn new(content: &'a Content) -> Self {
        Self { current: &[], following: content.parts.iter(), wrong: 0, too_long: false }
    }

    fn add(&mut self, mut chunk: &[u8]) {
        while !chunk.is_empty() {
            if self.current.is_empty() {
                let Some(part) = self.following.next() else {
                    self.too_long = true;
                    return;
                };
                self.current = part;
            }
            let length = chunk.len().min(self.current.len());
            self.wrong +=
                self.current.iter().zip(chunk).filter(|(sent, kept)| sent != kept).count();
            (self.current, chunk) = (&self.current[length..], &chunk[length..]);
        }
    }

    fn content_match(&self) -> ContentMatch {
        let too_short = !self.current.is_empty() || self.following.len() > 0;
        match (self.too_long, too_short, self.wrong) {
            (false, false, 0) => ContentMatch::Same,
            (false, true, 0) | (false, false, 1) => ContentMatch::Damaged,
            _ => ContentMatch::Other,
        }
    }
}
