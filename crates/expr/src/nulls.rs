//! What follows for nulls from the form of an expression alone. A writer chooses encodings by it.

use crate::tree::{Comparison, Kind, Node};

pub fn may_give_null(node: &Node, with_nulls: &[&str]) -> bool {
    let may = |operand: &Node| may_give_null(operand, with_nulls);
    match &node.kind {
        Kind::Column(name) => with_nulls.iter().any(|column| name.may_be(column)),
        Kind::Literal(array) => array.logical_null_count() > 0,
        Kind::IsNull | Kind::Compare(Comparison::Distinct) | Kind::Call("concat") => false,
        Kind::Cast { gives_null: true, .. } => true,
        Kind::Coalesce => node.operands.iter().all(may),
        Kind::Case { has_subject } => {
            node.operands[usize::from(*has_subject)..].chunks(2).filter_map(<[_]>::last).any(may)
        }
        _ => node.operands.iter().any(may),
    }
}

/// Whether the node is null wherever the column is.
fn passes_null_on(node: &Node, column: &str) -> bool {
    let passes = |operand: &Node| passes_null_on(operand, column);
    match &node.kind {
        Kind::Column(name) => name.text == column,
        Kind::In | Kind::Between => passes(&node.operands[0]),
        Kind::And | Kind::Or | Kind::Coalesce | Kind::Case { .. } | Kind::IsNull => false,
        Kind::Compare(Comparison::Distinct) | Kind::Call("concat") => false,
        _ => node.operands.iter().any(passes),
    }
}

/// Whether the node cannot have this truth where the column is null.
pub fn rules_out_null(truth: bool, node: &Node, column: &str) -> bool {
    let rules_out = |operand: &Node| rules_out_null(truth, operand, column);
    match (&node.kind, truth) {
        (Kind::Not, _) => rules_out_null(!truth, &node.operands[0], column),
        (Kind::And, true) | (Kind::Or, false) => node.operands.iter().any(rules_out),
        (Kind::And, false) | (Kind::Or, true) => node.operands.iter().all(rules_out),
        (Kind::IsNull, false) => node.operands[0]
            .path()
            .is_some_and(|path| matches!(path[..], [name] if name.text == column)),
        _ => passes_null_on(node, column),
    }
}
