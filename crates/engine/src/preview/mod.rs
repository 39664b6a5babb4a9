//! The first rows of a dataset for a person to look at: as cells of text, or as HTML with pictures.

mod cells;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use minijinja::{Environment, context};

use crate::plan::RowOrder;
use crate::source::Consumer;
use crate::{ColumnInfo, Dataset, Error, ErrorKind, Monitor, Result};
use cells::{Cell, Detail};

const TEXT: Detail = Detail { characters: 40, has_pictures: false };
const HTML: Detail = Detail { characters: 2000, has_pictures: true };
const NOTEBOOK_ROWS: usize = 5;

pub struct Preview {
    detail: Detail,
    columns: Vec<ColumnInfo>,
    rows: Vec<Vec<Cell>>,
}

impl Preview {
    pub fn for_text(schema: &Schema) -> Self {
        let info = |field: &_| ColumnInfo::new(&crate::source::as_written::typed(field), None);
        let columns = schema.fields().iter().map(|field| info(field)).collect();
        Self { detail: TEXT, columns, rows: Vec::new() }
    }

    pub fn for_html(schema: &Schema) -> Self {
        Self { detail: HTML, ..Self::for_text(schema) }
    }

    /// A column that the batch lacks is null.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let column = |info: &ColumnInfo| match batch.schema_ref().index_of(&info.name) {
            Ok(at) => cells::of(batch, at, info.classes.as_deref(), self.detail),
            Err(_) => Ok(vec![Cell::null(); batch.num_rows()]),
        };
        let columns = self.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        let row = |row: usize| Vec::from_iter(columns.iter().map(|cells| cells[row].clone()));
        self.rows.extend((0..batch.num_rows()).map(row));
        Ok(())
    }

    /// The names, and then the rows.
    pub fn table(self) -> Vec<Vec<String>> {
        let names = self.columns.into_iter().map(|column| column.name).collect();
        let rows = self.rows.into_iter().map(|row| row.into_iter().map(|it| it.text).collect());
        [names].into_iter().chain(rows).collect()
    }

    /// A whole page, which loads nothing and runs nothing.
    pub fn page(&self, title: &str) -> Result<String> {
        self.html(title, true)
    }

    /// A table for a notebook, under `caption`. It takes no row away from a later pass.
    pub fn fragment(dataset: &Dataset, caption: &str, monitor: &dyn Monitor) -> Result<String> {
        let is_stored = dataset.scan().is_some() && dataset.plan().is_native();
        let dataset =
            if is_stored { dataset.as_written(Consumer::Values) } else { dataset.clone() };
        let mut preview = Self::for_html(&*dataset.schema(monitor)?);
        if dataset.plan().has_exchange() {
            let note = "No rows are shown, since the first would need a pass over all.";
            return preview.html(&format!("{caption}\n{note}"), false);
        }
        dataset.warn_of_file_order(RowOrder::Kept, monitor);
        for batch in dataset.peek(NOTEBOOK_ROWS, monitor)? {
            preview
                .add(&batch.slice(0, batch.num_rows().min(NOTEBOOK_ROWS - preview.rows.len())))?;
        }
        preview.html(caption, false)
    }

    /// The template's name makes minijinja escape all that is put into it.
    fn html(&self, title: &str, is_page: bool) -> Result<String> {
        let values = context! { title, is_page, columns => self.columns, rows => self.rows };
        Environment::new()
            .render_named_str("preview.html", include_str!("preview.html"), values)
            .map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))
    }
}
