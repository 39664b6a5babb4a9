//! Uploads a file in parts, a few at a time, checking each part and then the whole.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use md5::{Digest, Md5};
use xxhash_rust::xxh3::Xxh3;

use super::Remote;
use super::backend::{Checksum, Content, Head, Part};
use super::retry::Backoff;
use crate::error::{Attempt, Fault, Retry};
use crate::process::Task;
use crate::{Condition, ErrorKind, Stat};

pub(crate) const FIRST_PART_SIZE: usize = 8 << 20;
const MOST_PARTS: usize = 10_000;
/// Doubling this often fits 8 TB in the parts that stores allow.
const PARTS_OF_ONE_SIZE: usize = 1000;
const BYTES_IN_FLIGHT: usize = 32 << 20;
const LARGEST_PUT: u64 = 5 << 30;
/// How often a volume's first part is sent before its storage counts as out of reach.
const ATTEMPTS_TO_REACH_STORAGE: u32 = 3;

pub(crate) struct Writer {
    remote: Remote,
    condition: Condition,
    state: State,
    sending: VecDeque<Task<Part>>,
    sent: Vec<Part>,
    size: u64,
    /// Of everything written, to recognise the file when nothing else can.
    hash: Xxh3,
    process: u32,
}

enum State {
    /// Not begun, or over.
    Idle,
    Open(String),
    /// The store has no multipart upload that this machine can use, so the file waits in memory.
    Holding(Vec<Bytes>),
}

impl Writer {
    pub(crate) fn new(remote: &Remote, condition: Condition) -> Self {
        Self {
            remote: remote.clone(),
            condition,
            state: State::Idle,
            sending: VecDeque::new(),
            sent: Vec::new(),
            size: 0,
            hash: Xxh3::new(),
            process: std::process::id(),
        }
    }

    /// The size of the next part, unless it is the last.
    pub(crate) fn part_size(&self) -> usize {
        let fixed = self.remote.backend().abilities().part_size;
        fixed.unwrap_or_else(|| part_size(self.sent.len() + self.sending.len()))
    }

    pub(crate) async fn write(&mut self, part: Vec<Bytes>) -> Attempt<()> {
        if let State::Idle = self.state {
            let remote = &self.remote;
            remote.check_is_file()?;
            let id = remote.retrying(0, || remote.backend().start_upload(&remote.key)).await?;
            self.state = id.map_or(State::Holding(Vec::new()), State::Open);
        }
        for bytes in &part {
            self.size += bytes.len() as u64;
            self.hash.update(bytes);
        }
        if self.try_storage(&part).await {
            return Ok(());
        }
        self.wait_until((BYTES_IN_FLIGHT / self.part_size()).max(2) - 1).await?;
        let index = self.sent.len() + self.sending.len();
        match &mut self.state {
            State::Open(_) if index == MOST_PARTS => {
                let cause = format!(
                    "the file needs more than the {MOST_PARTS} parts that a store allows; pass a \
                     larger storage option part_size_mib, or write several smaller files"
                );
                return Err(Fault::new(ErrorKind::Unsupported, cause));
            }
            State::Open(id) => {
                let (remote, id) = (self.remote.clone(), id.clone());
                self.sending.push_back(Task::spawn(send_part(remote, id, index, part)));
            }
            State::Holding(held) if self.size <= LARGEST_PUT => held.extend(part),
            _ => {
                let cause = "the store has no upload in parts that this machine can reach, and so \
                             takes no file over 5 GiB; write several smaller files";
                return Err(Fault::new(ErrorKind::Unsupported, cause));
            }
        }
        Ok(())
    }

    pub(crate) async fn finish(&mut self, rest: Vec<Bytes>) -> Attempt<Stat> {
        let id = match &mut self.state {
            State::Idle => return self.remote.put(rest, self.condition).await,
            State::Holding(held) => {
                held.extend(rest);
                return self.remote.put(std::mem::take(held), self.condition).await;
            }
            State::Open(id) => id.clone(),
        };
        self.write(rest).await?;
        self.wait_until(0).await?;
        let stat = self.complete(&id).await?;
        self.state = State::Idle;
        Ok(stat)
    }

    pub(crate) async fn abort(mut self) {
        if let Some(aborting) = self.begin_abort() {
            aborting.await;
        }
    }

    /// A volume's parts go to its cloud storage, which a firewall may block. So its first part is
    /// waited for, while the file can still go in one piece. Tells whether the part was sent.
    async fn try_storage(&mut self, part: &[Bytes]) -> bool {
        let Remote { store, attempts, .. } = &self.remote;
        let is_unproven =
            store.backend.abilities().is_volume && !store.takes_parts.load(Ordering::Relaxed);
        let State::Open(id) = &self.state else { return false };
        if !is_unproven || !self.sent.is_empty() || !self.sending.is_empty() {
            return false;
        }
        let attempts = ATTEMPTS_TO_REACH_STORAGE.min(*attempts);
        let remote = Remote { attempts, ..self.remote.clone() };
        match send_part(remote, id.clone(), 0, part.to_vec()).await {
            Ok(sent) => self.sent.push(sent),
            Err(fault) if fault.kind == ErrorKind::Unsupported => {
                if let Some(aborting) = self.begin_abort() {
                    aborting.await;
                }
                self.state = State::Holding(Vec::new());
            }
            Err(_) => {}
        }
        !self.sent.is_empty()
    }

    async fn wait_until(&mut self, in_flight: usize) -> Attempt<()> {
        while self.sending.len() > in_flight
            && let Some(oldest) = self.sending.pop_front()
        {
            self.sent.push(oldest.join().await?);
        }
        Ok(())
    }

    async fn complete(&self, id: &str) -> Attempt<Stat> {
        let remote = &self.remote;
        let guard = remote.guard(self.condition).await?;
        let mut backoff = Backoff::new(remote);
        let mut unanswered = false;
        loop {
            // Joining the parts can take a store minutes.
            let request = remote.backend().finish_upload(&remote.key, id, &self.sent, &guard);
            match remote.once(BYTES_IN_FLIGHT as u64, request).await {
                Ok(()) => return self.verify().await,
                Err(fault) if unanswered && fault.retry == Retry::Never => {
                    return match remote.head().await? {
                        Some(head) if self.is_whole(&head).await? => Ok(head.stat),
                        _ => Err(fault),
                    };
                }
                Err(fault) => backoff.after(fault).await?,
            }
            unanswered = true;
        }
    }

    /// The parts have left memory, so a file that is wrong now cannot be sent again.
    async fn verify(&self) -> Attempt<Stat> {
        let head = self.remote.head().await?;
        if let Some(head) = &head {
            let has_md5 = head.md5.is_some() && self.md5_of_parts().is_some();
            let is_in_doubt = has_md5 || self.remote.store.misreports_md5.load(Ordering::Relaxed);
            if (head.stat.size == self.size && !is_in_doubt) || self.is_whole(head).await? {
                return Ok(head.stat);
            }
            if self.condition == Condition::Absent {
                self.remote.remove_version(head.stat).await;
            }
        }
        let (size, kept) = (self.size, head.map_or(0, |head| head.stat.size));
        let cause = format!(
            "the store accepted {size} bytes and kept {kept} that differ; check the store and run again"
        );
        Err(Fault::new(ErrorKind::Failed, cause))
    }

    async fn is_whole(&self, head: &Head) -> Attempt<bool> {
        if head.stat.size != self.size {
            return Ok(false);
        }
        if head.md5.is_some() && head.md5 == self.md5_of_parts() {
            return Ok(true);
        }
        let mut hash = Box::new(Xxh3::new());
        self.remote
            .transfer(head.stat, 0..self.size, None, &mut |chunk| hash.update(chunk))
            .await?;
        Ok(hash.digest128() == self.hash.digest128())
    }

    fn md5_of_parts(&self) -> Option<Checksum> {
        let all =
            self.sent.iter().try_fold(Md5::new(), |all, part| Some(all.chain_update(part.md5?)));
        all.map(|all| all.finalize().into())
    }

    fn begin_abort(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        self.sending.clear();
        let State::Open(id) = std::mem::replace(&mut self.state, State::Idle) else { return None };
        let remote = self.remote.clone();
        Some(async move { remote.abort_upload(&id).await })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // After a fork the upload is still the parent's.
        if self.process == std::process::id()
            && let Some(aborting) = self.begin_abort()
        {
            crate::runtime().spawn(aborting);
        }
    }
}

fn part_size(index: usize) -> usize {
    FIRST_PART_SIZE << (index / PARTS_OF_ONE_SIZE).min(9)
}

async fn send_part(remote: Remote, id: String, index: usize, part: Vec<Bytes>) -> Attempt<Part> {
    // Even a store without checksums may keep its parts in one that has them.
    let content = Content::new(part, true).await?;
    let (misreports, mismatches) = (&remote.store.misreports_md5, AtomicU32::new(0));
    let send = || async {
        let mut part = remote.backend().put_part(&remote.key, &id, index, &content).await?;
        let differs = part.md5.is_some() && part.md5 != content.md5;
        // Completing a damaged upload would replace a sound file, so another file decides whether
        // it is the store's ETags that are wrong.
        if differs
            && !misreports.load(Ordering::Relaxed)
            && mismatches.fetch_add(1, Ordering::Relaxed) == 1
        {
            misreports.fetch_or(remote.misreports_parts().await, Ordering::Relaxed);
        }
        if misreports.load(Ordering::Relaxed) {
            part.md5 = None;
        } else if differs {
            let cause = format!("the store accepted part {} and kept other bytes", index + 1);
            return Err(Fault::transient(cause));
        }
        Ok(part)
    };
    let part = remote.retrying(content.size, send).await?;
    remote.store.takes_parts.store(true, Ordering::Relaxed);
    Ok(part)
}

#[cfg(test)]
mod tests {
    #[test]
    fn largest_object_fits_the_limits_on_parts() {
        let sizes = (0..super::MOST_PARTS).map(|index| super::part_size(index) as u64);
        assert!(sizes.clone().all(|size| (5 << 20..=5 << 30).contains(&size)));
        assert!(sizes.sum::<u64>() > 5 << 40);
    }
}
