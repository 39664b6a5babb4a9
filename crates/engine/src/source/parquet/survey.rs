//! Which columns hold nulls, going by a footer's statistics.

use arrow_schema::Schema;
use parquet::file::metadata::ColumnChunkMetaData;
use shardmill_mds::is_media;
use shardmill_values::indices_by_name;

use super::footer::Footer;
use crate::source::{InputFile, Survey};

pub(super) fn survey(footer: &Footer, file: &InputFile, schema: &Schema) -> Survey {
    let share = file.share_of(file.live_rows(footer.rows()));
    let mut survey = Survey { rows: share.end - share.start, ..Survey::default() };
    let (fields, descriptor) = (footer.schema().fields(), footer.arrow.parquet_schema());
    let (held, selected) = (indices_by_name(fields), indices_by_name(schema.fields()));
    let index = footer.range_index();
    let is_held = |name: &str| held.contains_key(name) || index.iter().any(|it| it.name == name);
    let absent = selected.keys().filter(|name| survey.rows > 0 && !is_held(name));
    survey.with_nulls = absent.map(|name| name.to_string()).collect();

    for (leaf, column) in descriptor.columns().iter().enumerate() {
        let field = &fields[descriptor.get_column_root_idx(leaf)];
        if !selected.contains_key(&**field.name()) {
            continue;
        }
        let is_path = is_media(field.data_type()) && column.name() == "path";
        let suffix = if is_path { ".path" } else { "" };
        for group in footer.metadata().row_groups().iter().filter(|group| group.num_rows() > 0) {
            match holds_null(group.column(leaf)).or(field.data_type().is_null().then_some(true)) {
                None => survey.unsure = true,
                Some(false) => {}
                Some(true) => _ = survey.with_nulls.insert(format!("{}{suffix}", field.name())),
            }
        }
    }
    survey
}

fn holds_null(chunk: &ColumnChunkMetaData) -> Option<bool> {
    let column = chunk.column_descr();
    let counted = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
    if column.max_def_level() == column.max_rep_level() || counted == Some(0) {
        return Some(false);
    }
    if column.max_rep_level() == 0 {
        return counted.map(|_| true);
    }
    // A list's null count includes its empty lists. They stop one level short of the items.
    let levels = chunk.definition_level_histogram()?.values();
    let harmless = [column.repeated_ancestor_def_level() - 1, column.max_def_level()];
    Some((0..).zip(levels).any(|(level, &count)| count > 0 && !harmless.contains(&level)))
}
