//! The file that each column gives a sample. Its extension tells WebDataset how to decode it.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, Schema};
use shardmill_mds::{ENCODING_KEY, PREFERRED_ENCODING_KEY, is_media};
use shardmill_values::json::{Dialect, json_renderer};
use shardmill_values::{
    ByteRows, ColumnBuilder, Render, ValueError, is_as_written, is_binary, is_json, json_field,
    plain_type, text_renderer,
};

use crate::sink::file::types::in_column;
use crate::source::tar_columns::KEY;
use crate::{Error, Result};

const IMAGE_EXTENSIONS: [&str; 4] = ["jpg", "jpeg", "png", "webp"];

pub(super) struct Member {
    /// The column as it is read back.
    pub field: Field,
    /// All of the name after the key, in lower case as readers have it.
    pub extension: String,
    /// The index of its column, and of its part of a Hugging Face image.
    input: (usize, Option<usize>),
}

/// The extension that says how a column's values are written. Plain bytes need none.
fn kind(field: &Field) -> Option<&'static str> {
    let marked = |key| field.metadata().get(key).map(|text| &text[..]);
    Some(match plain_type(field.data_type()) {
        _ if is_json(field) => "json",
        plain if is_binary(plain) => {
            match marked(ENCODING_KEY).or(marked(PREFERRED_ENCODING_KEY))? {
                "jpeg" => "jpg",
                "png" => "png",
                _ => return None,
            }
        }
        plain if plain.is_integer() => "cls",
        plain if plain.is_nested() || plain.is_floating() || *plain == DataType::Boolean => "json",
        _ => "txt",
    })
}

impl Member {
    fn new(field: Field, input: (usize, Option<usize>)) -> Result<Self> {
        let field = if is_as_written(&field) { json_field(field.name()) } else { field };
        ColumnBuilder::new(&field).map_err(|error| in_column(error, &field, 0))?;
        let name = field.name().to_lowercase().replace(['/', '\0'], "_");
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_told =
            |kind| kind == last || [kind, last].iter().all(|it| IMAGE_EXTENSIONS.contains(it));
        let extension = match kind(&field) {
            Some(kind) if !is_told(kind) => format!("{name}.{kind}"),
            _ => name,
        };
        Ok(Self { field: field.with_nullable(true), extension, input })
    }

    pub fn all(schema: &Schema) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (at, field) in schema.fields().iter().enumerate().filter(|(_, it)| it.name() != KEY) {
            match field.data_type() {
                media @ DataType::Struct(parts) if is_media(media) => {
                    for (index, part) in parts.iter().enumerate() {
                        let suffix = if part.name() == "path" { ".path" } else { "" };
                        let named =
                            Field::clone(part).with_name(format!("{}{suffix}", field.name()));
                        all.push(Self::new(named, (at, Some(index)))?);
                    }
                }
                _ => all.push(Self::new(Field::clone(field), (at, None))?),
            }
        }
        let mut seen = HashMap::new();
        for Self { field, extension, .. } in &all {
            if let Some(other) = seen.insert(extension, field.name()) {
                let cause = format!(
                    "columns {other:?} and {:?} would both be .{extension} files",
                    field.name()
                );
                return Err(Error::data(format!("{cause}; rename one")));
            }
        }
        Ok(all)
    }

    pub fn is_binary(&self) -> bool {
        is_binary(plain_type(self.field.data_type()))
    }

    pub fn cells(&self, batch: &RecordBatch) -> Result<Cells, ValueError> {
        let (field, whole) = (batch.schema_ref().field(self.input.0), batch.column(self.input.0));
        let (field, array) = match self.input.1 {
            Some(part) => (&self.field, whole.as_struct().column(part)),
            None => (field, whole),
        };
        let nulls = NullBuffer::union(whole.nulls(), array.logical_nulls().as_ref());
        let content = match kind(&self.field) {
            Some("json") => Content::Rendered(json_renderer(field, array, Dialect::Compact)?),
            _ => match ByteRows::of(&arrow_cast::cast(array, plain_type(array.data_type()))?) {
                Some(bytes) => Content::Bytes(bytes),
                None => Content::Rendered(text_renderer(field, array)?),
            },
        };
        Ok(Cells { content, nulls })
    }
}

enum Content {
    Bytes(ByteRows),
    Rendered(Render),
}

pub(super) struct Cells {
    content: Content,
    nulls: Option<NullBuffer>,
}

impl Cells {
    /// `None` for a null.
    pub fn get<'a>(
        &'a mut self,
        row: usize,
        text: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>, ValueError> {
        text.clear();
        Ok(match &mut self.content {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => None,
            Content::Bytes(bytes) => Some(bytes.get(row)),
            Content::Rendered(render) => render(row, text).map(|()| Some(&text[..]))?,
        })
    }
}
