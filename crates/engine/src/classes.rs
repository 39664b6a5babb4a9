//! The names that a column of labels stands for, which its field's metadata holds.

use arrow_schema::Field;

const KEY: &str = "shardmill:classes";

pub fn with_class_names(field: Field, names: &[&str]) -> Field {
    field.with_metadata([(KEY, serde_json::json!(names).to_string())])
}

pub fn class_names(field: &Field) -> Option<Vec<String>> {
    serde_json::from_str(field.metadata().get(KEY)?).ok()
}

/// Whether one number would mean two classes, if the columns were joined.
pub fn have_other_classes(a: &Field, b: &Field) -> bool {
    a.metadata().get(KEY).zip(b.metadata().get(KEY)).is_some_and(|(a, b)| a != b)
}
