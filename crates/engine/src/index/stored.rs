//! The index's file. It only gains entries, so datasets that share some files can share it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use shardmill_mds::index::{decode_schema, encode_schema};
use shardmill_store::{Condition, Location, Stat};

use crate::exec::wait;
use crate::job::{Stored, read_record, write_record};
use crate::source::Position;
use crate::{Error, ErrorKind, Monitor, Result};

/// A row inside a large unit, and where a pass over that unit starts to give it first. The
/// position's file is counted from the unit's first.
pub(crate) type Cut = (u64, Position);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Count {
    pub rows: u64,
    pub cuts: Vec<Cut>,
}

/// What one pass has found for a run of units.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RunCounts {
    pub counts: Vec<Count>,
    pub schema: Option<String>,
    pub with_nulls: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct IndexRecord {
    /// Both by the units' keys.
    rows: BTreeMap<u64, u64>,
    cuts: BTreeMap<u64, Vec<Cut>>,
    /// The narrowest that holds all that the user's code has given, as a base64 Arrow message.
    pub schema: Option<String>,
    pub with_nulls: BTreeSet<String>,
    /// The version of the file that this was read from.
    #[serde(skip)]
    stat: Option<Stat>,
}

impl IndexRecord {
    /// A missing or damaged file is an empty index.
    pub fn read(file: &Location, monitor: &dyn Monitor) -> Result<Self> {
        match wait(monitor, read_record::<Self>(file.clone()))? {
            Ok(Stored::Sound(record, stat)) => Ok(Self { stat: Some(stat), ..record }),
            Ok(_) => Ok(Self::default()),
            Err(error) if error.kind() == ErrorKind::Usage => Err(Error::usage(format!(
                "{file} is an index of a later shardmill; upgrade, or delete it to count again"
            ))),
            Err(error) => Err(error),
        }
    }

    /// Reads the file again, if another process has written it.
    pub fn refresh(&mut self, file: &Location, monitor: &dyn Monitor) -> Result<()> {
        if wait(monitor, file.stat())?? != self.stat {
            *self = Self::read(file, monitor)?;
        }
        Ok(())
    }

    /// Is not interrupted, so that a count which is stopped keeps its work.
    pub fn save(&self, file: &Location) -> Result<()> {
        wait(&(), write_record(file, self, Condition::Any))?
    }

    pub fn rows(&self, key: u64) -> Option<u64> {
        self.rows.get(&key).copied()
    }

    pub fn count(&self, key: u64) -> Option<Count> {
        let cuts = self.cuts.get(&key).cloned().unwrap_or_default();
        Some(Count { rows: self.rows(key)?, cuts })
    }

    pub fn add(&mut self, keys: &[u64], mut run: RunCounts) -> Result<()> {
        self.schema = match (self.schema.as_deref(), run.schema) {
            (Some(own), Some(new)) if own != new => {
                let both = shardmill_values::unify(&decode_schema(own)?, &decode_schema(&new)?)?;
                Some(encode_schema(&both))
            }
            (_, new) => new.or(self.schema.take()),
        };
        self.with_nulls.append(&mut run.with_nulls);
        for (&key, Count { rows, cuts }) in keys.iter().zip(run.counts) {
            self.rows.insert(key, rows);
            self.cuts.extend((!cuts.is_empty()).then_some((key, cuts)));
        }
        Ok(())
    }
}
