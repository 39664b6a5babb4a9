//! What a plan's operators let its scan leave unread: columns, files and row groups.

use arrow_schema::Schema;

use super::definition::Plan;
use crate::ops::{Filter, Op, WithColumns};
use crate::source::{BadRows, Pruning, Scan};
use crate::{Monitor, Resources, Result};

/// The columns of `input` that the operators need, if that is not all.
pub(crate) fn needed_columns(ops: &[Op], input: &Schema) -> Option<Vec<String>> {
    let needed = ops.iter().rfold(None, |wanted, op| op.needs(wanted, input))?;
    let names = input.fields().iter().map(|field| field.name());
    let kept = Vec::from_iter(names.filter(|name| needed.contains(*name)).cloned());
    (1..input.fields().len()).contains(&kept.len()).then_some(kept)
}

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
    let columns = needed_columns(&plan.ops, &stored);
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
