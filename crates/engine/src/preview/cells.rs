//! A column's values as short texts, with thumbnails of images.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{Array, RecordBatch};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use shardmill_images::{Format, ImageError, tensor_thumbnail, thumbnail};
use shardmill_mds::{Number, fixed_shape};
use shardmill_values::{ByteRows, is_binary, text_renderer};

use crate::ops::ImageColumn;
use crate::{Result, Size};

#[derive(Clone, Copy)]
pub(super) struct Detail {
    pub characters: usize,
    pub has_pictures: bool,
}

#[derive(Clone, Serialize)]
pub(super) struct Cell {
    pub text: String,
    /// Whether the text tells of the value, and is not the value.
    is_note: bool,
    /// A `data:` URL.
    picture: Option<String>,
}

impl Cell {
    pub fn null() -> Self {
        Self::note("null".into())
    }

    fn note(text: String) -> Self {
        Self { text, is_note: true, picture: None }
    }

    fn value(text: &[u8], most: usize) -> Self {
        let text = String::from_utf8_lossy(text);
        let text = match text.char_indices().nth(most) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.into_owned(),
        };
        Self { text, is_note: false, picture: None }
    }

    fn with_picture(self, file: Option<Result<Vec<u8>, ImageError>>) -> Self {
        match file {
            None => self,
            Some(Err(ImageError(cause))) => Self::note(format!("{} {cause}", self.text)),
            Some(Ok(file)) => {
                let kind = if Format::of(&file) == Some(Format::Png) { "png" } else { "jpeg" };
                let url = format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(file));
                Self { picture: Some(url), ..self }
            }
        }
    }
}

/// `None` if the bytes are no image.
fn image(images: &ImageColumn, row: usize, detail: Detail) -> Option<Cell> {
    let bytes = images.bytes(row)?;
    let size = Size(bytes.len() as u64);
    Some(match (images.image(row), Format::of(bytes)) {
        (Ok(image), _) => Cell::note(format!("<{image}, {size}>"))
            .with_picture(detail.has_pictures.then(|| thumbnail(&image))),
        (_, Some(format @ Format::Other(_))) => Cell::note(format!("<{format}, {size}>")),
        (_, format) => Cell::note(format!("<damaged {}, {size}>", format?)),
    })
}

pub(super) fn of(
    batch: &RecordBatch,
    index: usize,
    classes: Option<&[String]>,
    detail: Detail,
) -> Result<Vec<Cell>> {
    let (field, array) = (batch.schema_ref().field(index), batch.column(index));
    let (mut render, nulls) = (text_renderer(field, array)?, array.logical_nulls());
    let blobs = ByteRows::of(array).filter(|_| is_binary(array.data_type()));
    let images = ImageColumn::at(batch, index);
    let planes = fixed_shape(field).and_then(|(number, shape)| match shape[..] {
        [3, height, width] if number == Number::UINT8 && field.extension_type_name().is_some() => {
            Some((width as u32, height as u32))
        }
        _ => None,
    });
    let cell = |row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(Cell::null());
        } else if let Some(cell) = images.as_ref().and_then(|images| image(images, row, detail)) {
            return Ok(cell);
        } else if let Some(blobs) = &blobs {
            return Ok(Cell::note(format!("<{}>", Size(blobs.get(row).len() as u64))));
        } else if let Some((width, height)) = planes.filter(|_| detail.has_pictures) {
            let tensor = array.as_fixed_size_list().value(row);
            let picture = tensor.as_primitive_opt::<UInt8Type>();
            return Ok(Cell::note(format!("<uint8, 3x{height}x{width}>"))
                .with_picture(picture.map(|it| tensor_thumbnail(it.values(), (width, height)))));
        }
        let mut text = Vec::new();
        render(row, &mut text)?;
        let class =
            |all: &[String]| all.get(str::from_utf8(&text).ok()?.parse::<usize>().ok()?).cloned();
        if let Some(name) = classes.and_then(class) {
            text.extend(format!(" ({name})").bytes());
        }
        Ok(Cell::value(&text, detail.characters))
    };
    (0..batch.num_rows()).map(cell).collect()
}
