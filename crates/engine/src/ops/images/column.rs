//! A column of images: files as bytes, Hugging Face's structs, or MDS's raw pixels.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field};
use shardmill_images::{Format, Image, ImageError};
use shardmill_mds::{ENCODING_KEY, PREFERRED_ENCODING_KEY, is_media};
use shardmill_values::{ByteRows, is_binary, plain_type, type_name};

use crate::ops::operator::RowError;
use crate::source::column_indices;
use crate::{Error, Message, Result, Setting, message};

/// The columns that tell a person which image a row holds.
const NAMING_COLUMNS: [&str; 2] = ["__key__", "path"];

pub(crate) struct ImageColumn<'a> {
    batch: &'a RecordBatch,
    pub field: &'a Field,
    array: &'a ArrayRef,
    cells: ByteRows,
    nulls: Option<NullBuffer>,
}

fn marked_encoding(field: &Field) -> Option<&str> {
    field.metadata().get(ENCODING_KEY).map(|text| &text[..])
}

impl<'a> ImageColumn<'a> {
    /// `None` if its type cannot hold an image.
    pub fn at(batch: &'a RecordBatch, index: usize) -> Option<Self> {
        let (field, array) = (batch.schema_ref().field(index), batch.column(index));
        let files = match is_media(array.data_type()) {
            true => array.as_struct().column_by_name("bytes")?,
            false => array,
        };
        let plain = match plain_type(files.data_type()) {
            DataType::Null => &DataType::Binary,
            plain => plain,
        };
        let is_other = |name| !["jpeg", "png", "pil", "bytes"].contains(&name);
        (is_binary(plain) && !marked_encoding(field).is_some_and(is_other)).then_some(())?;
        let cells = ByteRows::of(&arrow_cast::cast(files, plain).ok()?)?;
        let nulls = NullBuffer::union(array.nulls(), files.logical_nulls().as_ref());
        Some(Self { batch, field, array, cells, nulls })
    }

    pub(super) fn named(batch: &'a RecordBatch, name: &str) -> Result<Self> {
        let remedy = || message!["name the one with images in ", Setting::ImageColumn];
        let index = column_indices(batch.schema_ref(), &[name.into()])
            .map_err(|error| error.with_remedy(remedy()))?[0];
        Self::at(batch, index).ok_or_else(|| {
            let field = batch.schema_ref().field(index);
            let kind = marked_encoding(field).map_or(type_name(field.data_type()), String::from);
            Error::usage(message!["column {name:?} holds {kind}, not image files; ", remedy()])
        })
    }

    pub fn is_raw(&self) -> bool {
        marked_encoding(self.field) == Some("pil")
    }

    pub fn bytes(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.cells.get(row))
    }

    pub fn image(&self, row: usize) -> Result<Image<'_>, ImageError> {
        let null = match self.array.is_valid(row) && is_media(self.array.data_type()) {
            true => "it holds only the image's path",
            false => "it is null",
        };
        let bytes = self.bytes(row).ok_or_else(|| ImageError(null.into()))?;
        if self.is_raw() { Image::of_format(bytes, Format::Pil) } else { Image::open(bytes) }
    }

    /// The same column with other files, most of which are JPEG.
    pub(super) fn with_files(&self, files: ArrayRef) -> Result<(Field, ArrayRef)> {
        let array = match self.array.as_struct_opt().cloned().map(StructArray::into_parts) {
            Some((fields, mut members, nulls)) => {
                let at = usize::from(fields[0].name() != "bytes");
                members[at] = arrow_cast::cast(&files, members[at].data_type())?;
                Arc::new(StructArray::try_new(fields, members, nulls)?)
            }
            None => files,
        };
        let mut field = self.field.clone().with_data_type(array.data_type().clone());
        if field.metadata().contains_key(PREFERRED_ENCODING_KEY) {
            field.metadata_mut().insert(PREFERRED_ENCODING_KEY.to_owned(), "jpeg".to_owned());
        }
        Ok((field, array))
    }

    fn cause(&self, row: usize, ImageError(cause): ImageError) -> String {
        let name = |column| {
            let names = self.batch.column_by_name(column)?;
            let names = ByteRows::of(names).filter(|_| names.is_valid(row))?;
            Some(format!(" of {:?}", String::from_utf8_lossy(names.get(row))))
        };
        let name = NAMING_COLUMNS.into_iter().find_map(name).unwrap_or_default();
        format!("column {:?}{name}: {cause}", self.field.name())
    }

    /// Calls `each` for all rows, and gives those for which it has succeeded. With `skipped`, a bad
    /// image is a warning there, and no error.
    pub(super) fn good_rows(
        &self,
        mut skipped: Option<&mut Vec<Message>>,
        mut each: impl FnMut(usize) -> Result<(), ImageError>,
    ) -> Result<RecordBatch, RowError> {
        let mut is_good = vec![true; self.batch.num_rows()];
        for (row, is_good) in is_good.iter_mut().enumerate() {
            let Err(error) = each(row) else { continue };
            let cause = self.cause(row, error);
            let Some(warnings) = &mut skipped else {
                let remedy =
                    message!["replace it, or convert the data with ", Setting::SkipBadRows];
                return Err(RowError(Error::data(message!["{cause}; ", remedy]), Some(row)));
            };
            warnings.push(message!["skipped a row, {cause}"]);
            *is_good = false;
        }
        Ok(arrow_select::filter::filter_record_batch(self.batch, &is_good.into())?)
    }
}
