//! Each chunk is read back by arrow-rs, and its statistics are held against arrow-rs' own writer.

use std::sync::Arc;

use arrow_array::{Float64Array, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow_schema::{Field, Schema, TimeUnit};
use arrow_select::concat::concat;
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::ZstdLevel;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;

use super::super::frame::{Group, ParquetFrame};
use super::*;
use crate::sink::file::encoder::Frame;

fn schema_of(array: &ArrayRef, nullable: bool) -> Arc<Schema> {
    Schema::new(vec![Field::new("a", array.data_type().clone(), nullable)]).into()
}

/// A file of one column, or `None` if that is left to arrow-rs.
fn ours(
    arrays: &[ArrayRef],
    nullable: bool,
    has_dictionary: bool,
    compression: Compression,
) -> Option<Bytes> {
    let schema = schema_of(&arrays[0], nullable);
    let columns = ArrowSchemaConverter::new().convert(&schema).unwrap();
    let flat = FlatColumn { column: columns.column(0), compression, has_dictionary, arrays };
    let (chunk, pages) = flat.encode().unwrap()?;
    let frame = ParquetFrame::new(&schema, columns.into()).unwrap();
    let body = [&frame.header().unwrap()[..], &pages.concat()].concat();
    let group = Group { rows: flat.rows() as i64, chunks: vec![chunk] };
    let footer = frame.footer(vec![(4, group)], body.len() as u64).unwrap();
    Some([&body[..], &footer].concat().into())
}

/// With pages of the same rows as ours.
fn theirs(array: &ArrayRef, nullable: bool) -> Bytes {
    let schema = schema_of(array, nullable);
    let properties = WriterProperties::builder().set_dictionary_enabled(false);
    let properties = properties.set_data_page_size_limit(1 << 30).set_write_batch_size(PAGE_ROWS);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()));
    for start in (0..array.len()).step_by(PAGE_ROWS) {
        let page = array.slice(start, PAGE_ROWS.min(array.len() - start));
        let batch = RecordBatch::try_new(schema.clone(), vec![page]).unwrap();
        writer.as_mut().unwrap().write(&batch).unwrap();
    }
    writer.unwrap().into_inner().unwrap().into()
}

fn metadata(file: &Bytes) -> ParquetMetaData {
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Required);
    reader.parse_and_finish(file).unwrap()
}

fn values(file: &Bytes) -> ArrayRef {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
    let mut batches = reader.with_batch_size(1 << 20).build().unwrap();
    batches.next().unwrap().unwrap().column(0).clone()
}

fn has_dictionary(file: &Bytes) -> bool {
    metadata(file).row_group(0).column(0).dictionary_page_offset().is_some()
}

fn assert_same_statistics(ours: &Bytes, theirs: &Bytes, case: &str) {
    let facts = |file: &Bytes| {
        let file = metadata(file);
        let (chunk, pages) = (file.row_group(0).column(0), file.page_index_for_row_group(0));
        let offsets = pages.offset_index(0).unwrap();
        (
            chunk.statistics().cloned(),
            chunk.definition_level_histogram().cloned(),
            chunk.unencoded_byte_array_data_bytes(),
            pages.column_index(0).cloned(),
            Vec::from_iter(offsets.page_locations.iter().map(|page| page.first_row_index)),
            offsets.unencoded_byte_array_data_bytes().cloned(),
        )
    };
    assert_eq!(facts(ours), facts(theirs), "{case}");
}

/// Distinct values of each type that is encoded here, from both ends of its range.
fn vocabularies(count: usize, random: &mut Rng) -> Vec<ArrayRef> {
    use DataType::*;
    let mut bits = |width: u32| {
        let mut numbers = Vec::from_iter((0..count).map(|_| random.i64(..) >> (64 - width)));
        numbers.sort_unstable();
        Int64Array::from(numbers)
    };
    let cast = |array: &dyn Array, to: DataType| arrow_cast::cast(array, &to).unwrap();
    let retyped = |array: ArrayRef, to: DataType| {
        arrow_array::make_array(array.into_data().into_builder().data_type(to).build().unwrap())
    };
    let [bytes, shorts, ints, longs] = [(8, Int8), (16, Int16), (32, Int32), (64, Int64)]
        .map(|(width, to)| cast(&bits(width), to));
    let specials = [f64::NEG_INFINITY, -0.0, 0.0, f64::INFINITY];
    let floats = bits(40).values().to_vec().into_iter().map(|number| number as f64 / 7.0);
    let floats = Float64Array::from_iter_values(specials.into_iter().chain(floats).take(count));
    let text = |number: &i64| "é".repeat(number.rem_euclid(9) as usize) + &number.to_string()[1..];
    let texts = StringArray::from_iter_values(bits(20).values().iter().map(text));
    let mut all = vec![
        retyped(bytes.clone(), UInt8),
        retyped(shorts.clone(), UInt16),
        retyped(ints.clone(), UInt32),
        retyped(longs.clone(), UInt64),
        retyped(ints.clone(), Date32),
        retyped(ints.clone(), Time32(TimeUnit::Millisecond)),
        retyped(longs.clone(), Time64(TimeUnit::Nanosecond)),
        retyped(longs.clone(), Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        retyped(longs.clone(), Duration(TimeUnit::Second)),
    ];
    all.extend([bytes, shorts, ints, longs]);
    all.extend([Float32, Float64].map(|to| cast(&floats, to)));
    all.extend([Utf8, LargeUtf8, Utf8View, Binary, BinaryView].map(|to| cast(&texts, to)));
    all
}

/// Places in a vocabulary: at random, in runs, rising or falling, and with nulls alone or in runs.
fn places(rows: usize, count: usize, nullable: bool, random: &mut Rng) -> UInt32Array {
    let (shape, longest) = (random.u8(..4), [1, 40, 30_000][random.usize(..3)]);
    let null_share = if nullable { [0.0, 0.01, 0.5, 1.0][random.usize(..4)] } else { 0.0 };
    let mut places = Vec::new();
    while places.len() < rows {
        let rising = places.len() * count / rows;
        let place = [rising, count - 1 - rising].get(usize::from(shape)).copied();
        let place = place.unwrap_or_else(|| random.usize(..count)) as u32;
        let place = Some(place).filter(|_| random.f64() >= null_share);
        places.resize(places.len() + random.usize(1..=longest), place);
    }
    places[..rows].iter().collect()
}

fn pieces(array: &ArrayRef, random: &mut Rng) -> Vec<ArrayRef> {
    let mut cuts = Vec::from_iter((0..random.usize(..6)).map(|_| random.usize(..=array.len())));
    cuts.extend([0, array.len()]);
    cuts.sort_unstable();
    cuts.windows(2).map(|cut| array.slice(cut[0], cut[1] - cut[0])).collect()
}

#[test]
fn any_column_reads_back_with_the_statistics_of_arrow_rs() {
    let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY];
    let codecs = [codecs[0], codecs[1], Compression::ZSTD(ZstdLevel::default())];
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let count = [1, 2, 5, 200, 300, 1000][seed as usize % 6];
        for vocabulary in vocabularies(count, &mut random) {
            let most = [40, 500, 500, 3 * PAGE_ROWS][random.usize(..4)];
            let (rows, nullable) = (random.usize(1..=most), random.u8(..4) > 0);
            let places = places(rows, count, nullable, &mut random);
            let array = arrow_select::take::take(&vocabulary, &places, None).unwrap();
            let has_dictionary = random.bool() || !array.data_type().is_primitive();
            let case = format!("seed {seed}, {}, dictionary: {has_dictionary}", array.data_type());
            let codec = codecs[random.usize(..3)];
            let file = ours(&pieces(&array, &mut random), nullable, has_dictionary, codec);
            let file = file.expect(&case);
            assert!(values(&file) == array.clone(), "{case}");
            assert_same_statistics(&file, &theirs(&array, nullable), &case);
        }
    }
}

#[test]
fn keys_of_every_width_read_back() {
    for width in 1..=16 {
        let (count, mut random) = ((1 << width) - 1, Rng::with_seed(width));
        let numbers = (0..count).chain((0..3 * count + 101).map(|_| random.u32(..count)));
        let array: ArrayRef = Arc::new(UInt32Array::from_iter_values(numbers));
        let file = ours(std::slice::from_ref(&array), true, true, Compression::SNAPPY).unwrap();
        assert!(has_dictionary(&file) && values(&file) == array, "width {width}");
    }
}

#[test]
fn pieces_whose_views_look_alike_keep_their_own_strings() {
    let piece = |end: &str| -> ArrayRef {
        let strings = StringArray::from(vec![format!("the same start, and {end}"); 50]);
        arrow_cast::cast(&strings, &DataType::Utf8View).unwrap()
    };
    let arrays = [piece("one"), piece("two"), piece("one")];
    let file = ours(&arrays, false, true, Compression::UNCOMPRESSED).unwrap();
    assert!(values(&file) == concat(&arrays.each_ref().map(|array| &**array)).unwrap());
}

#[test]
fn a_run_of_one_value_takes_a_few_bytes() {
    let array: ArrayRef = Arc::new(Int64Array::from_iter_values((0..60_000).map(|row| row / 7000)));
    let file = ours(&[array], true, true, Compression::UNCOMPRESSED).unwrap();
    assert!(metadata(&file).row_group(0).column(0).compressed_size() < 500);
}

#[test]
fn what_needs_other_bounds_or_a_larger_dictionary_is_left_to_arrow_rs() {
    let is_left = |array: ArrayRef, has_dictionary| {
        ours(&[array], true, has_dictionary, Compression::UNCOMPRESSED).is_none()
    };
    for nan in [f64::NAN, -f64::NAN] {
        let floats = || Arc::new(Float64Array::from(vec![1.0, nan, f64::INFINITY]));
        assert!(is_left(floats(), true) && is_left(floats(), false));
    }
    assert!(is_left(Arc::new(StringArray::from(vec!["a", &"b".repeat(65), "c"])), true));
    let ids = (0..600_000).map(|row| row % 70_000);
    assert!(is_left(Arc::new(Int64Array::from_iter_values(ids)), true));
    let wide = (0..100_000).map(|row| format!("{:060}", row % 20_000));
    assert!(is_left(Arc::new(StringArray::from_iter_values(wide)), true));
}

#[test]
fn numbers_that_repeat_too_seldom_are_written_without_a_dictionary() {
    let array: ArrayRef = Arc::new(Int64Array::from_iter_values((0..10_000).map(|row| row % 3000)));
    let file = ours(std::slice::from_ref(&array), true, true, Compression::SNAPPY).unwrap();
    assert!(!has_dictionary(&file) && values(&file) == array);
}
