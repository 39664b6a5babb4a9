//! What a plan's operators let its scan leave unread: columns, files and row groups.

use arrow_schema::Schema;

use super::definition::Plan;
use crate::ops::{Filter, Op, WithColumns};
use crate::source::{BadRows, Pruning, Scan};
use crate::{Monitor, Resources, Result};

/// The scan without the columns that neither an operator nor the consumer needs.
pub(super) fn narrowed(
    scan: &Scan,
    plan: &Plan,
    resources: &Resources,
    monitor: &dyn Monitor,
) -> Result<Scan> {
    if plan.ops.is_empty() {
        return Ok(scan.clone());
    }
    let stored = scan.schema(resources, monitor)?;
    // A wrong name is reported before any work, and beside all the columns.
    let mut checked = plan.ops.iter().take_while(|op| op.properties().has_schema());
    checked.try_fold(stored.clone(), |schema, op| op.schema(schema))?;
    // Which rows are bad depends on the columns that are read.
    if scan.files.options.bad_rows == BadRows::Skip {
        return Ok(scan.clone());
    }
    let needed = plan.ops.iter().rfold(None, |wanted, op| op.needs(wanted, &stored));
    let names = stored.fields().iter().map(|field| field.name());
    let kept =
        Vec::from_iter(names.filter(|name| needed.as_ref().is_none_or(|it| it.contains(*name))));
    let is_narrower = (1..stored.fields().len()).contains(&kept.len());
    let columns = is_narrower.then(|| kept.into_iter().cloned().collect());
    Ok(Scan { columns: columns.or_else(|| scan.columns.clone()), ..scan.clone() })
}

/// The filters before any operator that counts rows or may change their number.
pub(super) fn pruning(
    scan: &Scan,
    plan: &Plan,
    resources: &Resources,
    monitor: &dyn Monitor,
) -> Result<Option<Pruning>> {
    let (mut conditions, mut computed) = (Vec::new(), Vec::new());
    for op in &plan.ops {
        match op {
            Op::Filter(Filter(sql)) => conditions.push(sql.0.clone()),
            Op::WithColumns(WithColumns(new)) => computed.extend(new.iter().map(|(name, _)| name)),
            Op::Select(_) | Op::Indexed(_) => {}
            _ => break,
        }
    }
    if conditions.is_empty() {
        return Ok(None);
    }
    let stored = scan.schema(resources, monitor)?;
    let unchanged = stored
        .fields()
        .iter()
        .filter(|field| !computed.iter().any(|it| it.eq_ignore_ascii_case(field.name())));
    Ok(Some(Pruning {
        conditions,
        columns: Schema::new(Vec::from_iter(unchanged.cloned())).into(),
        constants: None,
    }))
}
