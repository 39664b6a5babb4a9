//! The index's file. It only gains entries, so datasets that share some files can share it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use shardmill_store::{Condition, Location, Stat};

use crate::exec::wait;
use crate::job::{Stored, read_record, write_record};
use crate::source::Position;
use crate::{Error, ErrorKind, Monitor, Result};

/// A row inside a large unit, and where a pass over that unit starts to give it first. The
/// position's file is counted from the unit's first.
pub(crate) type Cut = (u64, Position);

/// In a record, its columns are a place in [`IndexRecord::columns`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Count<C = Columns> {
    pub rows: u64,
    pub cuts: Vec<Cut>,
    pub columns: C,
}

/// What the count has seen of a unit's columns.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Columns {
    /// The narrowest that holds all that the user's code has given, as a base64 Arrow message.
    pub schema: Option<String>,
    /// The columns that were looked at, where that is not all, and those that hold a null.
    pub watched: BTreeSet<String>,
    pub with_nulls: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct IndexRecord {
    /// By the units' keys: their rows, and their places in `columns`.
    units: BTreeMap<u64, (u64, usize)>,
    cuts: BTreeMap<u64, Vec<Cut>>,
    pub columns: Vec<Columns>,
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

    /// A unit without rows is never computed, so nothing would show that other code gives some. Its
    /// count therefore holds only for the same `code`.
    pub fn count(&self, key: u64, code: u64) -> Option<Count<usize>> {
        let &(rows, columns) = self.units.get(&(key ^ code)).or(self.units.get(&key))?;
        let cuts = self.cuts.get(&key).filter(|_| rows > 0).cloned().unwrap_or_default();
        (columns < self.columns.len()).then_some(Count { rows, cuts, columns })
    }

    pub fn add(&mut self, key: u64, code: u64, Count { rows, cuts, mut columns }: Count) {
        if let Some(earlier) = self.count(key, code).map(|count| &self.columns[count.columns]) {
            columns.watched.extend(earlier.watched.iter().cloned());
            columns.with_nulls.extend(earlier.with_nulls.iter().cloned());
        }
        let place = self.columns.iter().position(|known| *known == columns);
        let place = place.unwrap_or(self.columns.len());
        self.columns.extend((place == self.columns.len()).then_some(columns));
        self.units.insert(if rows == 0 { key ^ code } else { key }, (rows, place));
        self.cuts.extend((!cuts.is_empty()).then_some((key, cuts)));
    }
}
