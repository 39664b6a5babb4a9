//! Image files in a folder for each class, a row each.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use shardmill_images::{Format, Image, ImageError};
use shardmill_mds::PREFERRED_ENCODING_KEY;

use super::binary::check_size;
use super::{BadRows, Block, InputFile, Manifest, ReadOptions, Reader, Survey, Wanted, lfs, steps};
use crate::classes::with_class_names;
use crate::exec::{Split, Step};
use crate::{Error, Result, Setting, message};

pub(crate) const IMAGE: &str = "image";
const LABEL: &str = "label";

/// The first folder of a path.
pub(super) fn class_of(path: &str) -> Option<&str> {
    path.split_once('/').map(|(class, _)| class)
}

#[derive(Clone)]
pub(crate) struct Images {
    schema: SchemaRef,
    /// The first file of each run of one class, and its label.
    runs: Arc<[(usize, i64)]>,
    pub skips: bool,
}

impl Images {
    pub(super) fn of(manifest: &Manifest, options: &ReadOptions) -> Self {
        let (mut runs, mut are_png) = (Vec::<(usize, &str)>::new(), true);
        for index in 0..manifest.count() {
            let name = manifest.listed_name(index).unwrap_or_default();
            are_png = are_png && name.to_ascii_lowercase().ends_with(".png");
            let is_new = |class: &&str| runs.last().is_none_or(|last| last.1 != *class);
            let new = class_of(name).filter(is_new);
            runs.extend(new.map(|class| (index, class)));
        }
        let empty = options.empty_classes.iter().map(String::as_str);
        let classes = Vec::from_iter(BTreeSet::from_iter(runs.iter().map(|it| it.1).chain(empty)));
        let label = |class| classes.binary_search(&class).unwrap_or_default() as i64;

        let image = Field::new(IMAGE, DataType::Binary, true)
            .with_metadata([(PREFERRED_ENCODING_KEY, if are_png { "png" } else { "jpeg" })]);
        let labels = with_class_names(Field::new(LABEL, DataType::Int64, true), &classes);
        let path = Field::new("path", DataType::Utf8, true);
        let fields = [Some(image), (!runs.is_empty()).then_some(labels), Some(path)];
        Self {
            schema: Schema::new(Vec::from_iter(fields.into_iter().flatten())).into(),
            runs: runs.into_iter().map(|(first, class)| (first, label(class))).collect(),
            skips: options.bad_rows == BadRows::Skip,
        }
    }

    pub fn label(&self, file: usize) -> i64 {
        self.runs[..self.runs.partition_point(|run| run.0 <= file)].last().map_or(0, |run| run.1)
    }

    /// The columns of `wanted`, in their own types. Any that is not the reader's is a file column.
    /// `content` has the files' bytes end to end, if those are wanted.
    pub fn rows(
        &self,
        files: &[InputFile],
        content: Bytes,
        wanted: &Schema,
    ) -> Result<RecordBatch> {
        let column = |field: &FieldRef| -> Result<(FieldRef, ArrayRef)> {
            let own = self.schema.fields().find(field.name()).map(|(_, own)| own.clone());
            let array: ArrayRef = match own.as_ref().map(|own| &own.name()[..]) {
                Some(IMAGE) => {
                    check_size(content.len() as u64)?;
                    let sizes = files.iter().map(|file| file.stat.size as usize);
                    let offsets = OffsetBuffer::from_lengths(sizes);
                    Arc::new(BinaryArray::try_new(offsets, content.clone().into(), None)?)
                }
                Some(LABEL) => Arc::new(Int64Array::from_iter_values(
                    files.iter().map(|it| self.label(it.index)),
                )),
                _ => {
                    let paths = files.iter().map(|file| file.location.to_string());
                    Arc::new(StringArray::from_iter_values(paths))
                }
            };
            let added = || Field::new(field.name(), DataType::Utf8, true).into();
            Ok((own.unwrap_or_else(added), array))
        };
        let (fields, arrays): (Vec<_>, _) =
            wanted.fields().iter().map(column).collect::<Result<_>>()?;
        let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(files.len()));
        Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)?)
    }

    /// A file that is to be skipped if it is bad is decoded, so that no bad one reaches a trainer.
    fn check(&self, file: &[u8]) -> Result<(), ImageError> {
        match Format::of(file) {
            Some(Format::Other(_)) if !self.skips => Ok(()),
            None if lfs::is_pointer(file) => Err(ImageError(lfs::MESSAGE.into())),
            _ => Image::open(file)?.check(self.skips),
        }
    }

    fn block(&self, file: InputFile, wanted: &Schema) -> Result<Block> {
        let (size, mut content, mut checked) = (file.stat.size, Bytes::new(), Ok(()));
        if self.skips || wanted.fields().find(IMAGE).is_some() {
            check_size(size)?;
            content = file.open()?.read_at(0..size)?;
            checked = self.check(&content);
        }
        match checked {
            Ok(()) => Ok(Block::new(self.rows(&[file], content, wanted)?, size)),
            Err(ImageError(cause)) if self.skips => {
                let mut block = Block::new(self.rows(&[], Bytes::new(), wanted)?, size);
                (block.tally.skipped, block.tally.warnings) =
                    (1, vec![message!["skipped: {cause}"]]);
                Ok(block)
            }
            Err(ImageError(cause)) => Err(Error::data(message![
                "{cause}; replace the file, or pass ",
                Setting::SkipBadRows
            ])),
        }
    }

    /// Leaves out a declared column that no image has, which then is null.
    fn own_columns(&self, wanted: &Schema) -> Schema {
        let is_own = |field: &&FieldRef| self.schema.fields().find(field.name()).is_some();
        Schema::new(Vec::from_iter(wanted.fields().iter().filter(is_own).cloned()))
    }
}

impl Reader for Images {
    fn schema(&self, _: &InputFile) -> Result<SchemaRef> {
        Ok(self.schema.clone())
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Box<dyn Split<Block>> {
        let (footprint, own) = (file.stat.size as usize, self.own_columns(&wanted.schema));
        let mut work = (file.share.start == 0).then(|| (self.clone(), file, own));
        steps::from_fn(footprint, move |_| {
            let Some((images, file, own)) = work.take() else { return Ok(Step::Done) };
            Ok(Step::work(move || images.block(file, &own)))
        })
    }

    fn survey(&self, file: &InputFile, _: &SchemaRef) -> Result<Option<Survey>> {
        let rows = (file.share.start == 0).into();
        Ok((!self.skips).then(|| Survey { rows, ..Survey::default() }))
    }
}
