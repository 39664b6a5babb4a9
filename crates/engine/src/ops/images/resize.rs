//! `resize_images`: image files become smaller ones.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::builder::BinaryBuilder;
use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use shardmill_images::shrunk;

use super::column::ImageColumn;
use crate::ops::operator::{Context, Kernel, Needed, Operator, Properties, RowError};
use crate::ops::with_columns::replaced;
use crate::{Error, Message, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct ResizeImages {
    pub column: String,
    /// The shorter side.
    pub size: u32,
    pub quality: u32,
    /// Whether bad images are left out.
    #[serde(default)]
    pub skips: bool,
}

impl ResizeImages {
    fn apply(
        &self,
        batch: RecordBatch,
        warnings: &mut Vec<Message>,
    ) -> Result<RecordBatch, RowError> {
        let (images, name) = (ImageColumn::named(&batch, &self.column)?, &self.column);
        if images.is_raw() {
            let cause = format!("column {name:?} holds raw pixels, and no image files");
            return Err(Error::usage(format!("{cause}; shrink them with decode_images")).into());
        }
        let mut files = BinaryBuilder::new();
        let rows = images.good_rows(self.skips.then_some(warnings), |row| {
            let Some(own) = images.bytes(row) else {
                files.append_null();
                return Ok(());
            };
            let image = images.image(row)?;
            match shrunk(&image, self.size, self.quality as u8)? {
                Some(smaller) => files.append_value(smaller),
                None => image.check(self.skips).map(|()| files.append_value(own))?,
            }
            Ok(())
        })?;
        let column = ImageColumn::named(&rows, name)?.with_files(Arc::new(files.finish()))?;
        Ok(replaced(&rows, name, vec![column])?)
    }
}

impl Operator for ResizeImages {
    fn properties(&self) -> Properties {
        Properties { is_row_for_row: !self.skips, skips_rows: self.skips, ..Properties::native() }
    }

    fn describe(&self) -> (&'static str, String) {
        ("resize_images", format!("{}, size={}, quality={}", self.column, self.size, self.quality))
    }

    fn check(&self) -> Result<()> {
        Err(Error::usage(match self.quality {
            _ if self.size == 0 => "the size is 0; pass the shorter side, in pixels".into(),
            1..=100 => return Ok(()),
            quality => format!("quality is {quality}; pass one from 1 to 100"),
        }))
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(self.apply(RecordBatch::new_empty(input), &mut Vec::new()).map_err(|it| it.0)?.schema())
    }

    fn needs(&self, mut wanted: Needed, _: &Schema) -> Needed {
        wanted.as_mut()?.insert(self.column.clone());
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let resize = self.clone();
        Kernel::Map(Box::new(move |batch, warnings| resize.apply(batch, warnings)))
    }
}
