//! What one process needs to run one epoch.

use std::sync::Arc;

use super::{LoaderOptions, State, Topology};
use crate::exec::{Pool, Warnings};

pub(super) struct Epoch {
    pub options: LoaderOptions,
    pub topology: Topology,
    pub state: State,
    pub pool: Pool,
    pub warnings: Arc<Warnings>,
}
