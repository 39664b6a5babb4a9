//! What one process needs to run one epoch.

use std::sync::Arc;

use super::warnings::Warnings;
use super::{LoaderOptions, State, Topology};
use crate::exec::Pool;

pub(super) struct Epoch {
    pub options: LoaderOptions,
    pub topology: Topology,
    pub state: State,
    pub pool: Pool,
    pub warnings: Arc<Warnings>,
}
