//! A plan, and what follows from it without a look at any data.

use std::ops::Range;
use std::sync::Arc;

use crate::ops::{Apply, Function, Indexed, Limit, Op, Properties, Units};
use crate::source::{BadRows, Pipe, Scan};

#[derive(Clone)]
pub enum Source {
    Files(Scan),
    /// Files that the user's function reads.
    ReadFiles(Scan, Arc<dyn Function>),
    Pipe(Arc<Pipe>),
    /// A function that gives all the rows.
    Function(Arc<dyn Function>),
}

#[derive(Clone)]
pub struct Plan {
    pub source: Source,
    pub ops: Vec<Op>,
}

impl Plan {
    /// The files beneath all operators.
    pub fn scan(&self) -> Option<&Scan> {
        match &self.source {
            Source::Files(scan) | Source::ReadFiles(scan, _) => Some(scan),
            Source::Pipe(_) | Source::Function(_) => None,
        }
    }

    /// The operators that make this plan again from its [`Self::scan`], or from its source.
    pub fn steps(&self) -> Vec<Op> {
        let reader = match &self.source {
            Source::ReadFiles(_, function) => Some(Op::Apply(Apply(function.clone()))),
            _ => None,
        };
        reader.into_iter().chain(self.ops.iter().cloned()).collect()
    }

    /// The source and so many operators.
    pub(crate) fn first(&self, ops: usize) -> Self {
        Self { source: self.source.clone(), ops: self.ops[..ops].to_vec() }
    }

    pub(crate) fn first_shuffle(&self) -> Option<usize> {
        self.ops.iter().position(|op| matches!(op, Op::Shuffle(_)))
    }

    /// Whether a second pass gives the same rows.
    pub(crate) fn is_repeatable(&self) -> bool {
        self.fingerprint().is_some() && !self.properties().shares_state
    }

    /// Those that the input is read with.
    pub fn storage_options(&self) -> shardmill_store::Options {
        self.scan().map(|scan| scan.files.options.storage_options.clone()).unwrap_or_default()
    }

    /// Whether the user has asked for bad rows to be left out.
    pub(super) fn skips_bad_rows(&self) -> bool {
        let policy = match &self.source {
            Source::Pipe(pipe) => Some(pipe.bad_rows()),
            _ => self.scan().map(|scan| scan.files.options.bad_rows),
        };
        policy == Some(BadRows::Skip)
    }

    pub fn has_exchange(&self) -> bool {
        self.ops.iter().any(|op| op.exchange().is_some())
    }

    /// The same operators on other bytes of the same files.
    pub(super) fn with_span(self, span: Range<u64>) -> Self {
        self.with_scan(|scan| scan.span = span)
    }

    pub(super) fn with_scan(mut self, change: impl FnOnce(&mut Scan)) -> Self {
        if let Source::Files(scan) | Source::ReadFiles(scan, _) = &mut self.source {
            change(scan);
        }
        self
    }

    /// What holds for the source and all operators together.
    pub(crate) fn properties(&self) -> Properties {
        let is_stored = matches!(self.source, Source::Files(_));
        let source = Properties {
            kept_rows: is_stored.then_some(0..u64::MAX),
            keeps_values: is_stored,
            is_divisible: self.scan().is_some(),
            is_native: is_stored,
            ..Properties::default()
        };
        let each = self.ops.iter().map(|op| (op.properties(), matches!(op, Op::Shuffle(_))));
        each.fold(source, |all, (next, is_shuffle)| Properties {
            kept_rows: all.kept_rows.zip(next.kept_rows).map(|(outer, inner)| within(outer, inner)),
            is_row_for_row: false,
            skips_rows: false,
            added_bytes: all.added_bytes + next.added_bytes,
            keeps_values: all.keeps_values && next.keeps_values,
            // A shuffle's runs can be divided, however they came about.
            is_divisible: next.is_divisible
                && (all.is_divisible || is_shuffle && self.scan().is_some()),
            is_native: all.is_native && next.is_native,
            shares_state: all.shares_state || next.shares_state,
            replays: all.replays || next.replays,
            needs_chunks: all.needs_chunks || next.needs_chunks,
            makes_tokens: all.makes_tokens || next.makes_tokens,
            is_counted: all.is_counted || next.is_counted,
        })
    }

    /// Whether the rows come from files through none of the user's code. Then every block has the
    /// plan's schema, and reading twice has no side effect.
    pub fn is_native(&self) -> bool {
        self.properties().is_native
    }

    /// Whether parts can be read without reading past the rows before them.
    pub fn is_divisible(&self) -> bool {
        self.properties().is_divisible
    }

    /// The last `indexed`, with its place among the operators.
    pub(crate) fn marker(&self) -> Option<(usize, &Indexed)> {
        self.ops.iter().enumerate().rev().find_map(|(at, op)| match op {
            Op::Indexed(indexed) => Some((at, indexed)),
            _ => None,
        })
    }

    /// The number of operators before those at the end that only take a range of rows, or make each
    /// row from one.
    pub(crate) fn counted_ops(&self) -> usize {
        let is_known = |it: Properties| it.is_row_for_row || it.kept_rows.is_some();
        self.ops.iter().rposition(|op| !is_known(op.properties())).map_or(0, |last| last + 1)
    }

    /// Which rows of the [`Self::counted_ops`] the plan keeps.
    pub(crate) fn window(&self) -> Range<u64> {
        let later = self.ops[self.counted_ops()..].iter();
        later.filter_map(|op| op.properties().kept_rows).fold(0..u64::MAX, within)
    }

    /// What the index of this plan counts, up to its `indexed` if it has one.
    pub(crate) fn units(&self) -> Units {
        let marked = self.first(self.marker().map_or(self.ops.len(), |(at, _)| at));
        let counted = marked.first(marked.counted_ops());
        match counted.properties() {
            all if !all.is_divisible || counted.has_exchange() => Units::Whole,
            all if all.needs_chunks || all.replays => Units::Chunks,
            _ => Units::Portions,
        }
    }

    /// Equal for plans that give the same rows. `None` for a source that cannot be read again, and
    /// for a function without a version. Credentials, threads and memory are no part of it.
    pub(crate) fn fingerprint(&self) -> Option<String> {
        let scan = self.scan()?;
        let steps = Vec::from_iter(self.steps().iter().map(Op::identity));
        let versions = scan.files.store_versions().map(|digest| digest.to_string());
        serde_json::to_string(&(scan.fingerprint()?, versions, steps)).ok()
    }

    /// The fingerprint as the first release wrote it, for the plans that it could resume.
    pub(crate) fn first_release_fingerprint(&self) -> Option<String> {
        self.steps().iter().try_fold(self.scan()?.fingerprint()?, |text, op| match op {
            Op::Limit(Limit(rows)) | Op::PartLimit(Limit(rows)) => {
                Some(format!("{text} limit {rows}"))
            }
            _ => None,
        })
    }
}

/// The rows of `outer` that have the numbers `inner` within it.
fn within(outer: Range<u64>, inner: Range<u64>) -> Range<u64> {
    let row = |offset: u64| outer.start.saturating_add(offset).min(outer.end);
    row(inner.start)..row(inner.end)
}
