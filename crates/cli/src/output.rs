//! Results, which go to standard output. A reader that has gone away is no error.

use std::io::{self, Write};

use shardmill::{ColumnInfo, Error, ErrorKind, Result};

use crate::terminal::{Terminal, harmless};

const MOST_SINGLE_PARTS: usize = 20;

/// Tells whether anyone is still reading.
pub fn bytes(terminal: &Terminal, bytes: &[u8]) -> Result<bool> {
    terminal.clear();
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::new(ErrorKind::Store, format!("standard output: {error}"))),
    }
}

pub fn line(terminal: &Terminal, text: &str) -> Result<()> {
    bytes(terminal, format!("{}\n", harmless(text)).as_bytes()).map(drop)
}

pub fn json(terminal: &Terminal, value: &impl serde::Serialize) -> Result<()> {
    bytes(terminal, format!("{}\n", serde_json::to_string(value)?).as_bytes()).map(drop)
}

pub fn table(terminal: &Terminal, rows: &[Vec<String>]) -> Result<()> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| harmless(cell)).collect()).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    bytes(terminal, text.as_bytes()).map(drop)
}

pub fn columns(terminal: &Terminal, columns: &[ColumnInfo]) -> Result<()> {
    let encoded = columns.iter().any(|column| column.encoding.is_some());
    let heading = ["column", "type", if encoded { "encoding" } else { "" }];
    let rows = columns
        .iter()
        .map(|column| [&column.name, &column.type_name, column.encoding.as_deref().unwrap_or("")]);
    table(
        terminal,
        &Vec::from_iter([heading].into_iter().chain(rows).map(|row| row.map(String::from).into())),
    )
}

/// `part 3 is`, `parts 1,4,5 are`. In a long list, neighbours are joined as Slurm takes them: `0-99`.
pub fn parts(numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| numbers.len() > MOST_SINGLE_PARTS && a + 1 == *b);
    let runs = Vec::from_iter(runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        single => single[0].to_string(),
    }));
    if numbers.len() == 1 {
        format!("part {} is", runs[0])
    } else {
        format!("parts {} are", runs.join(","))
    }
}
