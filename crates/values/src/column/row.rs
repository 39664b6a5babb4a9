//! Named columns filled from JSON objects.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::Fields;

use super::ColumnBuilder;
use crate::json::{Dialect, Scanner, write_string};
use crate::{Result, ValueError, excerpt};

/// Builds the columns of a struct or of a record batch.
pub struct RowBuilder {
    columns: Vec<ColumnBuilder>,
    /// Each `"name":`. Keys nearly always come in the last row's order, so one comparison finds them.
    leads: Vec<Vec<u8>>,
    by_name: HashMap<Vec<u8>, usize>,
    key: Vec<u8>,
    rows: usize,
    skip_unknown: bool,
    culprit: Option<usize>,
    /// Whether an object has lacked a key.
    has_gaps: bool,
}

impl RowBuilder {
    pub fn new(fields: &Fields) -> Result<Self> {
        let names = || fields.iter().map(|field| field.name().as_bytes());
        let lead = |name| {
            let mut lead = Vec::new();
            write_string(name, Dialect::Compact, &mut lead);
            lead.push(b':');
            lead
        };
        Ok(Self {
            columns: fields.iter().map(|field| ColumnBuilder::new(field)).collect::<Result<_>>()?,
            leads: names().map(lead).collect(),
            by_name: names().map(<[u8]>::to_vec).zip(0..).collect(),
            key: Vec::new(),
            rows: 0,
            skip_unknown: false,
            culprit: None,
            has_gaps: false,
        })
    }

    /// Passes over keys without a column, for a caller who has selected the columns.
    pub fn skipping_unknown_keys(self) -> Self {
        Self { skip_unknown: true, ..self }
    }

    /// For a column whose type the user gave: `7` may then be text, and `"7"` a number.
    pub fn declare(&mut self, name: &str) {
        if let Some(&index) = self.by_name.get(name.as_bytes()) {
            self.columns[index].lenient = true;
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The column in which the last [`Self::push_object`] failed.
    pub fn culprit(&self) -> Option<usize> {
        self.culprit
    }

    /// The columns for which [`ColumnBuilder::has_altered`] holds.
    pub fn altered_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&index| self.columns[index].has_altered())
    }

    pub(super) fn has_altered(&self) -> bool {
        self.has_gaps || self.columns.iter().any(|it| it.has_widened || it.has_altered())
    }

    /// Appends an object; absent keys give nulls. After an error, [`Self::truncate`] undoes the row.
    pub fn push_object(&mut self, scanner: &mut Scanner) -> Result<()> {
        let (mut next, mut filled) = (0, 0);
        self.culprit = None;
        scanner.members(|scanner| {
            if !self.leads.get(next).is_some_and(|lead| scanner.eat_exact(lead)) {
                self.key.clear();
                scanner.string(&mut self.key)?;
                scanner.colon()?;
                match self.by_name.get(&self.key) {
                    Some(&index) => next = index,
                    None if self.skip_unknown => return scanner.raw().map(drop),
                    None => {
                        let cause =
                            format!("the key {:?} is not in the schema", excerpt(&self.key));
                        return Err(ValueError { new_key: true, ..ValueError::misfit(cause) });
                    }
                }
            }
            let column = &mut self.columns[next];
            let pushed = match column.len() == self.rows {
                true => column.push_json(scanner),
                false => Err(ValueError::new("the key appears twice in one object")),
            };
            pushed.inspect_err(|_| self.culprit = Some(next))?;
            next += 1;
            filled += 1;
            Ok(())
        })?;
        if filled < self.columns.len() {
            self.has_gaps = true;
            self.columns.iter_mut().filter(|c| c.len() == self.rows).for_each(|c| c.push_null());
        }
        self.rows += 1;
        Ok(())
    }

    pub(super) fn push_nulls(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuilder::push_null);
        self.rows += 1;
    }

    /// Appends a JSON array that holds one value for each column.
    pub(super) fn push_tuple(&mut self, scanner: &mut Scanner) -> Result<()> {
        let mismatch = || ValueError::new("a map entry must be a key and a value");
        let mut columns = self.columns.iter_mut();
        scanner.items(|scanner| columns.next().ok_or_else(mismatch)?.push_json(scanner))?;
        self.rows += 1;
        columns.next().map_or(Ok(()), |_| Err(mismatch()))
    }

    /// Appends one `key: value` of an object to the two columns of a map.
    pub(super) fn push_member(&mut self, scanner: &mut Scanner) -> Result<()> {
        self.key.clear();
        scanner.string(&mut self.key)?;
        scanner.colon()?;
        self.columns[0].push_text(&self.key)?;
        self.columns[1].push_json(scanner)?;
        self.rows += 1;
        Ok(())
    }

    pub fn reserve_times(&mut self, factor: f64) {
        self.columns.iter_mut().for_each(|column| column.reserve_times(factor));
    }

    pub fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        self.rows = rows;
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.columns.into_iter().map(ColumnBuilder::finish).collect()
    }
}
