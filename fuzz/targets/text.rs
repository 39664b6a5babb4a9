//! Any bytes parse without a panic, and the size of the chunks makes no difference.
#![no_main]

use shardmill_text::*;

fn options(choice: u8) -> Options {
    let bit = |at: u8| choice >> at & 1 == 1;
    let field = (choice & 3 == 1 && bit(2)).then(|| "a".into());
    let format = match choice & 3 {
        0 => Format::Lines,
        1 => Format::Json,
        _ => Format::Csv(CsvOptions {
            header: bit(0),
            escape: bit(2).then_some(b'\\'),
            comment: bit(3).then_some(b'#'),
            quote: bit(4).then_some(b'"'),
            keep_blank_rows: bit(5),
            ..CsvOptions::default()
        }),
    };
    Options { field, ..Options::new(format) }
}

fn advises_infer_all(fault: &Fault) -> bool {
    (fault.remedy)(fault).worded(|setting| format!("<{setting:?}>")).contains("<InferAll>")
}

fn read(text: &[u8], options: &Options) -> Option<impl PartialEq + std::fmt::Debug + use<>> {
    let chunks = Chunks::open(text, options).ok()?.collect::<Result<Vec<_>>>().ok()?;
    let mut inference = Inference::default();
    chunks.iter().filter_map(|chunk| chunk.infer().ok()).for_each(|part| inference.merge(part));
    let columns = Columns { bad_rows: BadRows::Skip, ..Columns::all(inference.schema()?.into()) };
    let parsed =
        chunks.iter().map(|chunk| chunk.parse(&columns).ok()).collect::<Option<Vec<_>>>()?;
    // A type inferred from all the data holds all of it.
    let mut causes = parsed.iter().flat_map(|part| &part.causes);
    assert_eq!(
        causes.find(|fault| advises_infer_all(fault) && fault.column.is_some()).map(|it| it.line),
        None
    );
    let skipped: u64 = parsed.iter().map(|part| part.skipped_rows).sum();
    let batches = parsed.iter().map(|part| &part.batch);
    Some((arrow_select::concat::concat_batches(&columns.schema, batches).unwrap(), skipped))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, size, text @ ..] = data else { return };
    let whole = options(*choice);
    let cut = Options { chunk_bytes: usize::from(*size), ..whole.clone() };
    assert_eq!(read(text, &cut), read(text, &whole));
});
