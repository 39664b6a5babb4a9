//! What kinds of value each column has held, and the narrowest type that holds them all exactly.
//!
//! Merging is a union, so the types do not depend on how the data was cut into chunks and files.

use std::collections::HashMap;
use std::ops::BitOr;

use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use shardmill_message::{Message, Setting, message};
use shardmill_values::{json_field, parse_float};

use crate::MAX_COLUMNS;

/// Arrow's own readers and writers refuse much deeper types.
const MAX_TYPE_DEPTH: usize = 24;
/// Past this many keys, objects that each use few of them are a lookup table, not a record.
const MAX_SPARSE_KEYS: usize = 128;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Seen(u32);

impl Seen {
    pub const BOOL: Self = Self(1);
    const INTEGER: Self = Self(1 << 1);
    const NEGATIVE: Self = Self(1 << 2);
    const PAST_INT64: Self = Self(1 << 3);
    const PAST_64_BITS: Self = Self(1 << 4);
    /// An integer that a float would round.
    const PRECISE: Self = Self(1 << 5);
    pub const FLOAT: Self = Self(1 << 6);
    /// A float such as `1.500`, whose point might separate thousands.
    pub const GROUPED: Self = Self(1 << 16);
    /// What only its own text can hold.
    pub const OPAQUE: Self = Self(1 << 7);
    pub const STRING: Self = Self(1 << 8);
    pub const DATE: Self = Self(1 << 9);
    pub const TIMESTAMP: Self = Self(1 << 10);
    pub const INSTANT: Self = Self(1 << 11);
    pub const NANOSECONDS: Self = Self(1 << 12);
    /// A time outside the centuries that nanoseconds can count.
    pub const DISTANT: Self = Self(1 << 15);
    pub const LIST: Self = Self(1 << 13);
    pub const OBJECT: Self = Self(1 << 14);

    /// The kind of a well-formed number.
    pub fn number(text: &[u8]) -> Self {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        let sign = if digits.len() < text.len() { Self::NEGATIVE } else { Self::INTEGER };
        if !digits.iter().all(u8::is_ascii_digit) {
            return if is_plain(digits) || parse_float(text).is_ok() {
                Self::FLOAT
            } else {
                Self::OPAQUE
            };
        }
        match digits.len() {
            ..=15 => return sign,
            39.. => return Self::OPAQUE,
            _ => {}
        }
        let size = digits.iter().fold(0, |size, digit| size * 10 + i128::from(digit - b'0'));
        let value = if sign == Self::NEGATIVE { -size } else { size };
        let range = match (i64::try_from(value), u64::try_from(value)) {
            (Ok(_), _) => sign,
            (_, Ok(_)) => Self::PAST_INT64,
            _ => Self::PAST_64_BITS,
        };
        if value as f64 as i128 == value { range } else { range | Self::PRECISE }
    }

    /// The same kind for a negative integer as for another.
    pub fn unsigned(self) -> Self {
        if self == Self::NEGATIVE { Self::INTEGER } else { self }
    }

    fn within(self, allowed: Self) -> bool {
        self.0 & !allowed.0 == 0
    }

    fn scalar_type(self) -> Option<DataType> {
        let small = Self::INTEGER | Self::NEGATIVE;
        let any_size = small | Self::PAST_INT64 | Self::PAST_64_BITS;
        let fine = Self::NANOSECONDS.within(self);
        let (unit, reach) = match fine {
            true => (TimeUnit::Nanosecond, Self::NANOSECONDS),
            false => (TimeUnit::Microsecond, Self::DISTANT),
        };
        let choices = [
            (Self::BOOL, DataType::Boolean),
            (Self::STRING, DataType::Utf8),
            (small | Self::PRECISE, DataType::Int64),
            (Self::INTEGER | Self::PAST_INT64 | Self::PRECISE, DataType::UInt64),
            (any_size | Self::PRECISE, DataType::Decimal128(38, 0)),
            (any_size | Self::FLOAT | Self::GROUPED, DataType::Float64),
            (Self::DATE | Self::DISTANT, DataType::Date32),
            (Self::DATE | Self::TIMESTAMP | reach, DataType::Timestamp(unit, None)),
            (Self::INSTANT | reach, DataType::Timestamp(unit, Some("UTC".into()))),
        ];
        choices.into_iter().find(|(allowed, _)| self.within(*allowed)).map(|(_, choice)| choice)
    }
}

/// Digits with at most one point, and too few of them to leave the range of a float.
pub(crate) fn is_plain(text: &[u8]) -> bool {
    let count =
        |wanted: fn(u8) -> bool| text.iter().map(|&byte| u8::from(wanted(byte))).sum::<u8>();
    text.len() < 256 && {
        let (digits, points) = (count(|byte| byte.is_ascii_digit()), count(|byte| byte == b'.'));
        digits > 0 && points <= 1 && usize::from(digits + points) == text.len()
    }
}

impl BitOr for Seen {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Shape {
    seen: Seen,
    /// How many values there were, and how many of them were strings.
    values: u64,
    strings: u64,
    /// The start of the first string, for a note.
    pub example: Option<String>,
    pub items: Option<Box<Shape>>,
    pub members: Members,
}

impl Shape {
    #[inline]
    pub fn note(&mut self, seen: Seen) {
        self.seen = self.seen | seen;
        self.values += 1;
        self.strings += u64::from(seen == Seen::STRING);
    }

    fn merge(&mut self, other: Self) {
        self.seen = self.seen | other.seen;
        self.values += other.values;
        self.strings += other.strings;
        self.example = self.example.take().or(other.example);
        if let Some(items) = other.items {
            self.items.get_or_insert_default().merge(*items);
        }
        self.members.merge(other.members);
    }

    fn is_record(&self) -> bool {
        let keys = self.members.list.len();
        let filled: u64 = self.members.list.iter().map(|(_, shape)| shape.values).sum();
        let sparse = keys > MAX_SPARSE_KEYS && filled / self.values < keys as u64 / 16;
        keys > 0 && !sparse && !self.members.is_overfull()
    }

    pub fn json_field(&self, name: &str, depth: usize) -> Field {
        let data_type = match self.seen {
            Seen(0) => Some(DataType::Null),
            Seen::LIST if depth < MAX_TYPE_DEPTH => {
                let item = self.items.as_ref().map(|items| items.json_field("item", depth + 1));
                item.map(|item| DataType::List(item.into()))
            }
            Seen::OBJECT if depth < MAX_TYPE_DEPTH && self.is_record() => {
                let member = |name: &str, shape: &Self| shape.json_field(name, depth + 1);
                Some(DataType::Struct(self.members.fields(member)))
            }
            seen => seen.scalar_type(),
        };
        data_type.map_or_else(|| json_field(name), |data_type| Field::new(name, data_type, true))
    }

    /// Whether no number shows that the points in the others are decimal ones.
    fn may_hold_thousands(&self) -> bool {
        Seen::GROUPED.within(self.seen) && !Seen::FLOAT.within(self.seen)
    }

    /// How many objects its lists hold.
    fn listed_objects(&self) -> u64 {
        self.items.as_ref().filter(|items| items.seen == Seen::OBJECT).map_or(0, |it| it.values)
    }

    fn cell_field(&self, name: &str, has_decimal_commas: bool) -> Field {
        let is_clear = self.values > 0 && !(has_decimal_commas && self.may_hold_thousands());
        let data_type = self.seen.scalar_type().filter(|_| is_clear);
        Field::new(name, data_type.unwrap_or(DataType::Utf8), true)
    }
}

/// Named shapes in the order of their first appearance.
#[derive(Clone, Default)]
pub(crate) struct Members {
    list: Vec<(Vec<u8>, Shape)>,
    by_name: HashMap<Vec<u8>, usize>,
    /// Keys nearly always come in the order of the last row.
    next: usize,
}

impl Members {
    /// Once there are too many names, the rest share the last entry.
    pub fn entry(&mut self, name: &[u8]) -> &mut Shape {
        let index = match self.list.get(self.next) {
            Some((expected, _)) if expected == name => self.next,
            _ => self.by_name.get(name).copied().unwrap_or(self.list.len().min(MAX_COLUMNS)),
        };
        if index == self.list.len() {
            self.list.push((name.to_vec(), Shape::default()));
            self.by_name.insert(name.to_vec(), index);
        }
        self.next = if index + 1 < self.list.len() { index + 1 } else { 0 };
        &mut self.list[index].1
    }

    pub fn is_overfull(&self) -> bool {
        self.list.len() > MAX_COLUMNS
    }

    /// Whether these members of one object look like a table: by id, by column, or further down.
    fn hold_rows(&self) -> bool {
        let all = |kind| self.list.len() > 1 && self.list.iter().all(|(_, it)| it.seen == kind);
        let holds = |shape: &Shape| shape.listed_objects() > 1 || shape.members.hold_rows();
        all(Seen::OBJECT) || all(Seen::LIST) || self.list.iter().any(|(_, shape)| holds(shape))
    }

    /// The number of objects in the longest list, its column, and the dotted keys that lead to it.
    fn longest_list(&self) -> Option<(u64, String, String)> {
        let lists = self.list.iter().rev().map(|(key, shape)| {
            let key = String::from_utf8_lossy(key).into_owned();
            match shape.members.longest_list() {
                Some((count @ 2.., _, below)) => (count, key.clone(), format!("{key}.{below}")),
                _ => (shape.listed_objects(), key.clone(), key),
            }
        });
        lists.max_by_key(|(count, ..)| *count)
    }

    /// For a file of one object that seems to hold rows: a column, and what to tell. The object
    /// lies under `field`, if that is given.
    pub fn wrapped_rows(&self, field: Option<&str>) -> Option<(String, Message)> {
        let (count, key, path) = self.longest_list().filter(|_| self.hold_rows())?;
        let path = field.map_or(path.clone(), |field| format!("{field}.{path}"));
        let remedy = match count {
            2.. => message![
                "if the {count} objects under {path:?} are the rows, pass ",
                Setting::Field(Some(path.clone()))
            ],
            _ => message![
                "if it holds rows by id or by column, save them as JSON Lines, or as a list under \
                 one key for ",
                Setting::Field(None)
            ],
        };
        Some((key, message!["it is one JSON object, and is read as one row; ", remedy]))
    }

    fn merge(&mut self, other: Self) {
        other.list.into_iter().for_each(|(name, shape)| self.entry(&name).merge(shape));
    }

    fn fields(&self, field: impl Fn(&str, &Shape) -> Field) -> Fields {
        self.list.iter().map(|(name, shape)| field(&String::from_utf8_lossy(name), shape)).collect()
    }
}

/// What some records say about the schema.
#[derive(Clone, Default)]
pub struct Inference {
    pub(crate) columns: Members,
    /// Cells are text to begin with, so they fall back on strings and not on JSON.
    pub(crate) from_cells: bool,
    /// Whether a cell that stays text looks like `12,5`.
    pub(crate) has_decimal_commas: bool,
    /// Whether the records were one JSON object, and the whole file.
    pub(crate) is_lone_object: bool,
    /// See [`Members::wrapped_rows`].
    wrapped_rows: Option<(String, Message)>,
}

impl Inference {
    /// Columns that only `later` has come last.
    pub fn merge(&mut self, later: Self) {
        self.columns.merge(later.columns);
        self.from_cells |= later.from_cells;
        self.has_decimal_commas |= later.has_decimal_commas;
        self.wrapped_rows = self.wrapped_rows.take().or(later.wrapped_rows);
    }

    /// Adds the note on a lone object, unless the file's name says that lines are rows.
    pub fn of_file(self, name: &str, is_lines: bool, field: Option<&str>) -> Self {
        let place = if name.is_empty() { String::new() } else { format!("{name}: ") };
        let note = (self.is_lone_object && !is_lines).then(|| self.columns.wrapped_rows(field));
        let note = note.flatten();
        Self { wrapped_rows: note.map(|(key, note)| (key, message![place, note])), ..self }
    }

    /// `None` if there are more than [`MAX_COLUMNS`].
    pub fn schema(&self) -> Option<Schema> {
        let field = |name: &str, shape: &Shape| match self.from_cells {
            true => shape.cell_field(name, self.has_decimal_commas),
            false => shape.json_field(name, 0),
        };
        (!self.columns.is_overfull()).then(|| Schema::new(self.columns.fields(field)))
    }

    /// What to tell about the types, each with the name of its column.
    pub fn notes(&self) -> impl Iterator<Item = (String, Message)> {
        let declare = message![Setting::Schema, " declares a type"];
        let (kept_as, remedy) = match self.from_cells {
            true => {
                ("text", message![Setting::NullValue, " names what stands for null, and ", declare])
            }
            false => (
                "JSON, in which text keeps its quotes,",
                declare.and(", and a declared string takes numbers too"),
            ),
        };
        let is_unclear = |shape: &Shape| {
            self.has_decimal_commas && shape.may_hold_thousands() && shape.strings == 0
        };
        let unclear = self.columns.list.iter().filter(move |(_, shape)| is_unclear(shape));
        let unclear = unclear.map(|(name, _)| {
            let name = String::from_utf8_lossy(name).into_owned();
            let note = message![
                "column {name:?} is read as text, because its points may separate thousands where \
                 other numbers have decimal commas; pass ",
                Setting::Decimal(Some('.')),
                " if they are decimal points"
            ];
            (name, note)
        });
        let mixed = self.columns.list.iter().filter_map(move |(name, shape)| {
            // A CSV column that is mostly words is plain text.
            let weight = if self.from_cells { 2 } else { 1 };
            let is_odd = weight * shape.strings < shape.values && !is_unclear(shape);
            let example = shape.example.as_ref().filter(|_| is_odd)?;
            let name = String::from_utf8_lossy(name).into_owned();
            let note = message![
                "column {name:?} is read as {kept_as} because of values such as {example:?}; ",
                remedy.clone()
            ];
            Some((name, note))
        });
        self.wrapped_rows.clone().into_iter().chain(unclear).chain(mixed)
    }
}
