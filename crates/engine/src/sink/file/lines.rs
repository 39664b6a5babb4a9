//! Joins rendered cells into lines of CSV or JSON.

use arrow_schema::Schema;
use shardmill_values::json::{Dialect, write_string};
use shardmill_values::{Render, ValueError};

/// Text up to this long is copied with the bytes that follow it, which the next overwrites.
pub(super) const SHORT_CELL: usize = 32;
/// So many rows of a table stay in the fastest caches as text.
const TILE_ROWS: usize = 256;

/// An error comes with the index of its column.
type Written = Result<(), (usize, ValueError)>;

/// What stands around the cells of every line.
pub(super) struct Lines {
    /// One for each column.
    before: Vec<Vec<u8>>,
    end: &'static [u8],
}

impl Lines {
    pub fn delimited(schema: &Schema, delimiter: u8) -> Self {
        let before = |index| if index == 0 { Vec::new() } else { vec![delimiter] };
        Self { before: (0..schema.fields().len()).map(before).collect(), end: b"\n" }
    }

    pub fn objects(schema: &Schema) -> Self {
        let before = schema.fields().iter().enumerate().map(|(index, field)| {
            let mut key = vec![if index == 0 { b'{' } else { b',' }];
            write_string(field.name().as_bytes(), Dialect::Compact, &mut key);
            key.push(b':');
            key
        });
        Self { before: before.collect(), end: b"}\n" }
    }

    pub fn columns(&self) -> usize {
        self.before.len()
    }

    /// The bytes of a line that are not its cells or its end.
    pub fn fixed_bytes(&self) -> usize {
        self.before.iter().map(Vec::len).sum()
    }

    /// Appends a line for each row.
    pub fn write_by_row(&self, cells: &mut [Render], rows: usize, out: &mut Vec<u8>) -> Written {
        for row in 0..rows {
            for (column, (cell, before)) in cells.iter_mut().zip(&self.before).enumerate() {
                out.extend_from_slice(before);
                cell(row, out).map_err(|error| (column, error.at(row)))?;
            }
            out.extend_from_slice(self.end);
        }
        Ok(())
    }

    /// The same lines, and faster where cells are short. It renders a few rows of one column at a
    /// time, since the processor does not fetch many columns ahead side by side.
    pub fn write_by_column(&self, cells: &mut [Render], rows: usize, out: &mut Vec<u8>) -> Written {
        let padded = |text: &Vec<u8>| {
            let mut padded = [0; SHORT_CELL];
            padded.get_mut(..text.len())?.copy_from_slice(text);
            Some((padded, text.len() as u8))
        };
        let Some(before) = self.before.iter().map(padded).collect::<Option<Vec<_>>>() else {
            return self.write_by_row(cells, rows, out);
        };
        let (mut tile, mut ends, start) = (Vec::new(), Vec::new(), out.len());
        for first in (0..rows).step_by(TILE_ROWS) {
            let count = TILE_ROWS.min(rows - first);
            tile.clear();
            ends.resize(1 + count * cells.len(), 0);
            let mut columns = cells.iter_mut().zip(ends[1..].chunks_mut(count));
            if !columns.all(|(cell, ends)| cell.render_rows(first, &mut tile, ends).is_ok()) {
                // Another column may fail in an earlier row.
                out.truncate(start);
                return self.write_by_row(cells, rows, out);
            }
            tile.extend_from_slice(&[0; SHORT_CELL]);
            let at = out.len();
            let around = count * (self.fixed_bytes() + self.end.len());
            out.resize(at + tile.len() + around + 2 * SHORT_CELL, 0);
            let length = self.join(&before, &tile, &ends, count, &mut out[at..]);
            out.truncate(at + length);
        }
        Ok(())
    }

    /// `tile` holds the cells column after column, between `ends`. Returns the length of the lines.
    #[inline(never)]
    fn join(
        &self,
        before: &[([u8; SHORT_CELL], u8)],
        tile: &[u8],
        ends: &[usize],
        rows: usize,
        out: &mut [u8],
    ) -> usize {
        let mut at = 0;
        for row in 0..rows {
            for ((text, length), cell) in before.iter().zip(ends[row..].windows(2).step_by(rows)) {
                let (start, end) = (cell[0], cell[1]);
                let length = usize::from(*length).min(SHORT_CELL);
                let room = &mut out[at..][..2 * SHORT_CELL];
                room[..SHORT_CELL].copy_from_slice(text);
                room[length..][..SHORT_CELL].copy_from_slice(&tile[start..][..SHORT_CELL]);
                if end - start > SHORT_CELL {
                    out[at + length..][..end - start].copy_from_slice(&tile[start..end]);
                }
                at += length + end - start;
            }
            for byte in self.end {
                out[at] = *byte;
                at += 1;
            }
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::{DataType, Field};

    use super::*;

    fn schema(names: impl Iterator<Item = String>) -> Schema {
        Schema::new(Vec::from_iter(names.map(|name| Field::new(name, DataType::Null, true))))
    }

    #[test]
    fn lines_are_the_same_by_column_and_by_row() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (columns, rows) = (random.usize(1..6), random.usize(..3 * TILE_ROWS));
            let schema = schema((0..columns).map(|_| "k".repeat(random.usize(..31))));
            let longest = [0, 5, 40, 100][random.usize(..4)];
            let cell = |column: usize| -> Render {
                Box::new(move |row, out| {
                    let mut random = fastrand::Rng::with_seed((row * 7 + column) as u64);
                    out.extend((0..random.usize(..=longest)).map(|_| random.u8(..)));
                    Ok(())
                })
            };
            let mut cells = Vec::from_iter((0..columns).map(cell));
            for lines in [Lines::delimited(&schema, b'\t'), Lines::objects(&schema)] {
                let (mut by_row, mut by_column) = (b"before".to_vec(), b"before".to_vec());
                lines.write_by_row(&mut cells, rows, &mut by_row).unwrap();
                lines.write_by_column(&mut cells, rows, &mut by_column).unwrap();
                assert!(by_column == by_row, "seed {seed}");
            }
        }
    }

    #[test]
    fn the_error_is_that_of_the_first_row_with_one() {
        let failing = |from: usize| -> Render {
            Box::new(move |row, _| if row < from { Ok(()) } else { Err(ValueError::new("bad")) })
        };
        let lines = Lines::objects(&schema(["a", "b"].map(String::from).into_iter()));
        let written =
            lines.write_by_column(&mut [failing(310), failing(300)], 400, &mut Vec::new());
        let (column, error) = written.unwrap_err();
        assert_eq!((column, error.row), (1, Some(300)));
    }
}
