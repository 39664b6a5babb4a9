//! What a footer tells a loader about each row group.

use arrow_schema::Schema;
use shardmill_delta::DeletedRows;
use shardmill_values::indices_by_name;
use xxhash_rust::xxh3::Xxh3Default;

use super::footer::Footer;
use super::groups::decoded_size;
use crate::source::GroupStats;

pub(super) fn row_groups(
    footer: &Footer,
    deleted: &DeletedRows,
    selected: &Schema,
) -> Vec<GroupStats> {
    let mut end = 0;
    let selected = indices_by_name(selected.fields());
    let groups = footer.metadata().row_groups().iter().map(|group| {
        let (mut digest, mut decoded) = (Xxh3Default::new(), 0u64);
        for chunk in group.columns() {
            digest.update(&chunk.compressed_size().to_le_bytes());
            let bounds = chunk.statistics().map(|s| [s.min_bytes_opt(), s.max_bytes_opt()]);
            bounds.into_iter().flatten().flatten().for_each(|bound| digest.update(bound));
            let root = chunk.column_path().parts().first();
            if root.is_some_and(|name| selected.contains_key(name.as_str())) {
                decoded = decoded.saturating_add(decoded_size(chunk));
            }
        }
        let bytes = group.total_byte_size().max(0) as u64;
        let before = deleted.live_before(end);
        end += group.num_rows() as u64;
        GroupStats {
            rows: deleted.live_before(end) - before,
            bytes,
            decoded,
            digest: digest.digest(),
        }
    });
    groups.collect()
}
