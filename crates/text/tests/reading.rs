//! Files go in as bytes and come out as typed JSON, which shows both the values and their types.

use std::io::Read;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, Schema};
use shardmill_message::Message;
use shardmill_text::*;
use shardmill_values::json::{Dialect, json_renderer, write_string};
use shardmill_values::{is_json, type_name};

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    types: String,
    rows: Vec<String>,
    skipped: Vec<u64>,
    blank_rows: u64,
    notes: Vec<String>,
}

fn csv() -> Options {
    csv_with(|_| ())
}

fn csv_with(change: impl FnOnce(&mut CsvOptions)) -> Options {
    let mut options = CsvOptions::default();
    change(&mut options);
    Options::new(Format::Csv(options))
}

fn json() -> Options {
    Options::new(Format::Json)
}

fn rendered(batch: RecordBatch) -> Vec<String> {
    let array: ArrayRef = Arc::new(StructArray::from(batch));
    let field = Field::new("", array.data_type().clone(), true);
    let mut render = json_renderer(&field, &array, Dialect::Compact).unwrap();
    let row = |row| {
        let mut text = Vec::new();
        render(row, &mut text).unwrap();
        String::from_utf8(text).unwrap()
    };
    (0..array.len()).map(row).collect()
}

fn worded(message: Message) -> String {
    message.worded(|setting| format!("{setting:?}"))
}

fn said(error: Error) -> String {
    match error {
        Error::Fault(fault) => worded(fault.message()),
        Error::Io(error) => error.to_string(),
    }
}

fn read_with(
    text: impl AsRef<[u8]>,
    options: &Options,
    change: impl FnOnce(&mut Columns),
) -> Result<Outcome> {
    let mut source = Chunks::open(text.as_ref(), options)?;
    let chunks = source.by_ref().collect::<Result<Vec<_>>>()?;
    let mut inference = Inference::default();
    chunks.iter().filter_map(|chunk| chunk.infer().ok()).for_each(|part| inference.merge(part));
    let mut columns = Columns::all(inference.schema().unwrap().into());
    change(&mut columns);
    let name = |f: &Field| if is_json(f) { "json".into() } else { type_name(f.data_type()) };
    let types: Vec<_> = columns.schema.fields().iter().map(|field| name(field)).collect();
    let mut outcome = Outcome { types: types.join(" "), ..Outcome::default() };
    outcome.notes.extend(source.take_notes().into_iter().map(worded));
    outcome.notes.extend(inference.notes().map(|(_, note)| worded(note)));
    for mut next in chunks.into_iter().map(Some) {
        while let Some(chunk) = next {
            let parsed = chunk.parse(&columns)?;
            outcome.rows.extend(rendered(parsed.batch));
            outcome.skipped.extend(parsed.causes.iter().map(|fault| fault.line));
            outcome.blank_rows += parsed.blank_rows;
            outcome.notes.extend(parsed.notes.into_iter().map(worded));
            next = parsed.rest;
        }
    }
    Ok(outcome)
}

fn read(text: impl AsRef<[u8]>, options: &Options) -> Outcome {
    read_with(text, options, |_| ()).unwrap()
}

fn error(text: impl AsRef<[u8]>, options: &Options) -> String {
    read_with(text, options, |_| ()).map_err(said).unwrap_err()
}

fn skipping(columns: &mut Columns) {
    columns.bad_rows = BadRows::Skip;
}

fn typed(data_type: DataType) -> impl FnOnce(&mut Columns) {
    |columns| columns.schema = Schema::new(vec![Field::new("x", data_type, true)]).into()
}

fn random_text(random: &mut fastrand::Rng) -> String {
    let pieces = ["a", "é", "\"", ",", "\n", "\r\n", " ", "\\", "{", "]", "}", "😀", ";"];
    (0..random.usize(..40)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    write_string(text.as_bytes(), Dialect::Compact, &mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn every_cut_gives_the_rows_that_were_written() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let texts: Vec<_> = (0..30).map(|_| random_text(&mut random)).collect();
        let row = |(id, text): (usize, &String)| format!(r#"{{"id":{id},"t":{}}}"#, quoted(text));
        let rows: Vec<_> = texts.iter().enumerate().map(row).collect();
        let table = |escape: &dyn Fn(&str) -> String| {
            let lines =
                texts.iter().enumerate().map(|(id, t)| format!("{id},\"{}\"\r\n", escape(t)));
            format!("id,t\r\n{}", lines.collect::<String>())
        };
        for (text, options) in [
            (table(&|text| text.replace('"', "\"\"")), csv()),
            (
                table(&|text| text.replace('\\', "\\\\").replace('"', "\\\"")),
                csv_with(|csv| csv.escape = Some(b'\\')),
            ),
            (rows.join("\n"), json()),
            (format!("[\n{}\n]\n", rows.join(",\n")), json()),
            (rows.join("\n").replace("{\"id", "{\n\"id"), json()),
        ] {
            for chunk_bytes in [1, random.usize(2..200), 1 << 20] {
                assert_eq!(read(&text, &Options { chunk_bytes, ..options.clone() }).rows, rows);
            }
        }
    }
}

#[test]
fn any_cut_of_any_csv_equals_a_serial_parse() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let options = csv_with(|csv| {
            csv.escape = random.bool().then_some(b'\\');
            csv.comment = random.bool().then_some(b';');
        });
        let text = format!("a,{}b\n{}", [" ", ""][random.usize(..2)], random_text(&mut random));
        let outcome = |chunk_bytes| {
            let outcome = read_with(&text, &Options { chunk_bytes, ..options.clone() }, skipping);
            outcome.map(|outcome| outcome.rows).map_err(said)
        };
        assert_eq!(outcome(random.usize(1..9)), outcome(1 << 20), "{text:?}");
    }
}

#[test]
fn a_column_takes_the_narrowest_type_that_is_exact() {
    for (values, in_csv, in_json) in [
        ("1 2 0.7", "float64", "float64"),
        ("1 9007199254740993", "int64", "int64"),
        ("1 9007199254740993 18446744073709551615", "uint64", "uint64"),
        ("-1 18446744073709551615", "decimal(38, 0)", "decimal(38, 0)"),
        ("0.5 9007199254740993", "string", "json"),
        ("1 1e999", "string", "json"),
        ("1 NaN", "float64", "float64"),
        ("true 1", "string", "json"),
        ("true false", "bool", "bool"),
    ] {
        let lines = |line: fn(&str) -> String| values.split(' ').map(line).collect::<String>();
        assert_eq!(read(format!("x\n{}", lines(|v| format!("{v}\n"))), &csv()).types, in_csv);
        assert_eq!(read(lines(|v| format!("{{\"x\":{v}}}\n")), &json()).types, in_json);
    }
}

#[test]
fn codes_and_ambiguous_dates_stay_text() {
    let text =
        "a,b,c,d,e,f\n007,+4930,01/02/2024,2024-02-01,2024-02-01 10:00,2024-02-01T10:00:00Z\n";
    let types = "string string string date timestamp[µs] timestamp[µs, UTC]";
    assert_eq!(read(text, &csv()).types, types);
    assert_eq!(read("a\n9999-12-31\n2024-02-01 10:00:00.000000001\n", &csv()).types, "string");
}

#[test]
fn nested_values_are_typed_unless_they_are_mixed_empty_or_sparse() {
    let text = r#"{"a":[],"b":{"x":1},"c":[1],"d":{},"e":null}
        {"a":[[1.5]],"b":{"y":"z"},"c":{"k":2},"d":{}}"#;
    let outcome = read(text, &json());
    assert_eq!(outcome.types, "list<list<float64>> struct<x: int64, y: string> json json null");
    assert_eq!(
        outcome.rows[1],
        r#"{"a":[[1.5]],"b":{"x":null,"y":"z"},"c":{"k":2},"d":{},"e":null}"#
    );
    let sparse: String = (0..200).map(|key| format!("{{\"a\":{{\"k{key}\":1}}}}\n")).collect();
    assert_eq!(read(sparse, &json()).types, "json");
}

#[test]
fn a_value_that_does_not_fit_names_line_column_value_and_remedy() {
    for (text, options, start) in [
        ("x\n1\n\n1.9\n", csv(), r#"line 4, column "x": 1.9 does not fit int64"#),
        ("x\n1\n007\n", csv(), r#"line 3, column "x": "007" would lose"#),
        ("x,y\n1,2\n", csv(), r#"line 2, column "y": the column is not in the schema"#),
        ("{\"x\":1}\n{\"x\":\"n/a\"}", json(), r#"line 2, column "x": "n/a" does not fit"#),
        ("{\"x\":1}\n{\"y\":1}", json(), r#"line 2: the key "y" is not in the schema"#),
        ("[{\"x\":1},\n\n{\"x\":1.9}]", json(), r#"line 3, column "x": 1.9 does not fit"#),
    ] {
        let options = Options { chunk_bytes: 1, ..options };
        let message = read_with(text, &options, typed(DataType::Int64)).map_err(said).unwrap_err();
        assert!(message.starts_with(start) && message.contains("InferAll"), "{message}");
    }
}

#[test]
fn a_declared_type_takes_codes_and_a_selection_passes_over_the_rest() {
    let declare = |columns: &mut Columns| {
        typed(DataType::Int8)(columns);
        (columns.declared, columns.selected) = (["x".into()].into(), true);
    };
    assert_eq!(read_with("y,x\na,007\n", &csv(), declare).unwrap().rows, [r#"{"x":7}"#]);
    assert_eq!(read_with(r#"{"y":[1],"x":7}"#, &json(), declare).unwrap().rows, [r#"{"x":7}"#]);
}

#[test]
fn skipped_rows_leave_no_trace_in_their_neighbours() {
    let text = b"{\"a\":\"\xc3\xa9\",\"b\":[1]}\n{\"a\":\"x\",\"b\":[2,\n{\"a\":\"\xff\"}\n{\"a\":\"\\ud800\"}\n{\"b\":[3]}";
    let outcome = read_with(text, &json(), skipping).unwrap();
    assert_eq!(outcome.rows, [r#"{"a":"é","b":[1]}"#, r#"{"a":null,"b":[3]}"#]);
    assert_eq!(outcome.skipped, [2, 3, 4]);
    let outcome = read_with("a,b\n1,2\n3\n\"4\"x,5\n6,7,8\n9,10\n", &csv(), skipping).unwrap();
    assert_eq!((outcome.rows.len(), outcome.skipped), (2, vec![3, 4, 5]));
}

#[test]
fn an_unclosed_quote_is_an_error_even_when_skipping() {
    for text in ["a,b\n1,2\n3,\"x\n4,5\n", "a,b\n1,2\n3,\"x\n4,\"y\"\n"] {
        let message = read_with(text, &csv(), skipping).map_err(said).unwrap_err();
        assert!(message.starts_with("line 3: the quote that opens"), "{message}");
    }
}

#[test]
fn broken_json_is_an_error_with_its_line() {
    for (text, start) in [
        ("[{\"a\":1},\n{\"a\":2}", "line 2: the file ends before"),
        ("[{\"a\":1}\n{\"a\":2}]", "line 2: invalid JSON: expected a comma"),
        ("[{\"a\":1}]\n[{\"a\":2}]", "line 2: \"[{"),
        ("[1]", "line 1: a row must be a JSON object"),
        ("{\"a\":1} {\"a\":2}", "line 1: invalid JSON"),
        ("{\"a\":1,\"a\":2}", "line 1, column \"a\": the key appears twice"),
    ] {
        assert!(error(text, &json()).starts_with(start), "{}", error(text, &json()));
    }
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    let clean = "id,name,price\n1,Zoë,1.5\n2,\"a b\",20.25\n";
    let semicolons = clean.replace(',', ";");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let mut saved: Vec<Vec<u8>> = vec![
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(clean, u16::to_be_bytes),
        clean.chars().map(|char| char as u8).collect(),
    ];
    saved.extend(
        [
            format!("\u{feff}{clean}"),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r\r\n"),
            clean.replace('\n', "\r"),
            clean.replace('\n', "\n\n  \n,,\n"),
            clean.replace('\n', ",\n"),
            clean.replace(',', "\t"),
            clean.replace(',', ", "),
            clean.replace("name", " name "),
            clean.trim_end().into(),
            semicolons.replace('.', ","),
            format!("sep=;\n{semicolons}"),
            format!("Sales, 2024\n{semicolons}"),
            format!("Sales\n{clean}"),
            format!("Sales,,\n,,\n{clean}"),
            format!("Exported,2024-01-01\nBy,me\n\n{clean}"),
        ]
        .map(String::into_bytes),
    );
    for text in saved {
        assert_eq!(read(&text, &csv()).rows, read(clean, &csv()).rows, "{}", text.escape_ascii());
    }
}

#[test]
fn guesses_are_told() {
    for (text, note) in [
        (&b"a,b\n\xe9,1\n"[..], "Windows-1252"),
        (b"Sales\na,b\n1,2\n", "\"Sales\""),
        (b"1,2\n3,4\n", "NoHeader"),
        (b"a,b\n1,2\n1,2\nn/a,2\n", "\"n/a\""),
    ] {
        assert!(read(text, &csv()).notes.concat().contains(note), "{note}");
    }
    assert_eq!(read("a,b\n,\n1,2\n", &csv()).blank_rows, 1);
    assert_eq!(read("a,b\n,\n1,2\n", &csv_with(|csv| csv.keep_blank_rows = true)).rows.len(), 2);
}

#[test]
fn a_first_row_like_the_others_is_doubted_as_a_header() {
    let is_doubted = |text: &str| read(text, &csv()).notes.concat().contains("NoHeader");
    for text in [
        "a dog\thttp://x.test/1\na cat\thttp://x.test/2\n",
        "img/1.jpg,cat\nimg/2.jpg,dog\n",
        "ham,ok\nspam,win\nham,fine\n",
        "Ann,31,0.5\nBob,-2,1.5\n",
        "Go.\tVa !\nRun.\tCours !\n",
        "a1b2c3,x\nd4e5f6,y\n",
    ] {
        assert!(is_doubted(text), "{text}");
    }
    for text in [
        "name,city\nAnn,Rome\n",
        "url,caption\nhttp://x.test/1,a dog on the grass\n",
        "id,2023\n1,5\n2,6\n",
        "country,2023\nPeru,0.5\n",
        "a,b\nx,y\na,b\n",
    ] {
        assert!(!is_doubted(text), "{text}");
    }
}

#[test]
fn quotes_that_swallow_rows_are_told() {
    let is_told = |text: &str| read(text, &csv()).notes.concat().contains("NoQuote");
    assert!(is_told("a\tb\tc\n1\t\"x\t2\n3\ty\t4\n5\tz\"\t6\n"));
    assert!(is_told("a|b\r\n1|\"x\r\n2|z\"\r\n"));
    assert!(!is_told("a\tb\tc\n1\t\"x\ny\"\t2\n"));
    assert!(!is_told("a,b\n1,\"one\ntwo, three\"\n"));
}

#[test]
fn a_point_may_separate_thousands_beside_decimal_commas() {
    for (text, types) in [
        ("a\tb\n12,5\t3\n7,75\t1.500\n", "string string"),
        ("a,b\n\"1.340,25\",1.500\n", "string string"),
        ("a\tb\n12,5\t0.25\n7,75\t1.500\n", "string float64"),
        ("a\tb\nx\t3\ny\t1.500\n", "string float64"),
    ] {
        assert_eq!(read(text, &csv()).types, types, "{text}");
    }
    let named = csv_with(|csv| csv.decimal_comma = Some(false));
    assert_eq!(read("a\tb\n12,5\t1.500\n", &named).types, "string float64");
}

#[test]
fn what_is_ambiguous_stays_text_or_is_refused() {
    assert_eq!(read("a;b\n1,234;1.234\n", &csv()).types, "string string");
    assert_eq!(read("a;b\n1,5;1.000\n", &csv()).types, "float64 string");
    assert_eq!(read("a\tb\n1,5\t2\n", &csv()).types, "string int64");
    assert!(error("text\nhello, you\ngood, bye\n", &csv()).contains("has 2 of 1 cells"));
    assert!(error("a,b\n1,2,3\n4,5,6\n", &csv()).contains("has 3 of 2 cells"));
    let russian = b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n";
    assert!(error(russian, &csv()).starts_with("line 2: the byte 0xcf"));
    let named = Options { encoding: Encoding::named("cp1251"), ..csv() };
    assert_eq!(read(russian, &named).rows, [r#"{"a":"Привет"}"#]);
}

#[test]
fn every_column_gets_a_name_of_its_own() {
    assert_eq!(
        read(",a,a,a_2\n1,2,3,4\n", &csv()).rows,
        [r#"{"column_1":1,"a":2,"a_3":3,"a_2":4}"#]
    );
    let bare = Options { skip_lines: Some(2), ..csv_with(|csv| csv.header = false) };
    assert_eq!(read("\"\nx\n1,2\n", &bare).rows, [r#"{"column_1":1,"column_2":2}"#]);
}

#[test]
fn only_a_bare_empty_cell_and_named_values_are_null() {
    let options = csv_with(|csv| csv.null_values = vec!["NA".into()]);
    let rows = read("a,b,c,d\n,\"\",NA,null\n", &options).rows;
    assert_eq!(rows, [r#"{"a":null,"b":"","c":null,"d":"null"}"#]);
}

#[test]
fn lines_keep_everything_but_their_end() {
    let rows = read(" a\rb \r\n\nc", &Options::new(Format::Lines)).rows;
    assert_eq!(rows, [r#"{"text":" a\rb "}"#, r#"{"text":""}"#, r#"{"text":"c"}"#]);
}

#[test]
fn rows_that_omit_most_columns_come_in_several_batches() {
    let fields: Vec<_> =
        (0..2048).map(|n| Field::new(n.to_string(), DataType::Null, true)).collect();
    let columns = Columns::all(Schema::new(fields).into());
    let text = format!("[{}{{}}]", "{},\n".repeat(599));
    let chunk = Chunks::open(text.as_bytes(), &json()).unwrap().next().unwrap().unwrap();
    let first = chunk.parse(&columns).unwrap();
    let second = first.rest.unwrap().parse(&columns).unwrap();
    assert_eq!((first.batch.num_rows(), second.batch.num_rows()), (512, 88));
}

#[test]
fn input_past_a_limit_is_refused() {
    let endless = b"a\n".chain(std::io::repeat(b'x'));
    let last = Chunks::open(endless, &Options::new(Format::Lines)).unwrap().last().unwrap();
    assert!(said(last.err().unwrap()).starts_with("line 2: the record is longer than 256"));
    assert!(error(format!("{{\"a\":{}", "[".repeat(100_000)), &json()).contains("nests deeper"));
    let wide = csv_with(|csv| csv.delimiter = Some(b','));
    assert!(error("a,".repeat(MAX_COLUMNS + 9), &wide).contains("more than 100000 columns"));
}

#[test]
fn a_cutter_gives_the_chunks_of_a_serial_cut_and_guesses_their_ends() {
    let mut random = fastrand::Rng::with_seed(3);
    let texts: Vec<_> = (0..20_000).map(|_| random_text(&mut random) + ".").collect();
    let file = |header: &str, row: &dyn Fn(&str) -> String| {
        String::from(header) + &texts.iter().map(|text| row(text)).collect::<String>()
    };
    for (text, options) in [
        (file("id,t\r\n", &|text| format!("7,\"{}\"\r\n", text.replace('"', "\"\""))), csv()),
        (file("id,t\n", &|text| format!("7,{}\n", text.len())), csv()),
        (file("\u{feff}", &|text| format!("{{\"t\":{}}}\n", quoted(text))), json()),
    ] {
        let options = Options { chunk_bytes: random.usize(10_000..30_000), ..options };
        let text = bytes::Bytes::from(text);
        let (mut chunks, mut compared) = (Chunks::open(&text[..], &options).unwrap(), 0);
        chunks.next().unwrap().unwrap();
        while let Some((cutter, _)) = chunks.cutter() {
            let start = chunks.source_bytes() as usize;
            let (serial, end) = (chunks.next().unwrap().unwrap(), start + cutter.window_bytes());
            if end < text.len() {
                let cut = cutter.cut(text.slice(start..end)).unwrap();
                assert_eq!((cut.bytes(), cut.lines()), (serial.bytes(), serial.lines()));
                let tail = |length: usize| Ok::<_, ()>(text.slice(end - length..end));
                assert_eq!(cutter.guess(tail), Ok(Some(serial.bytes())));
                compared += 1;
            }
        }
        assert!(compared >= 2);
        assert_eq!(chunks.source_bytes(), text.len() as u64);
    }
}
