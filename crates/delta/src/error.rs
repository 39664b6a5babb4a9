//! Why a table cannot be read. The engine adds the table's name and the remedy.

use std::error::Error;

use delta_kernel::KernelError;
use shardmill_store::StoreError;

pub type Result<T, E = DeltaError> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum DeltaError {
    Store(StoreError),
    /// The table uses a feature, which the text names, that cannot be honoured.
    Unsupported(String),
    /// The log does not give the table's state.
    Log(String),
}

impl From<KernelError> for DeltaError {
    fn from(error: KernelError) -> Self {
        let first: &(dyn Error + 'static) = match &error {
            KernelError::ObjectStore(error) => error,
            other => other,
        };
        let mut causes = std::iter::successors(Some(first), |&cause| cause.source());
        if let Some(error) = causes.find_map(|cause| cause.downcast_ref::<StoreError>()) {
            return Self::Store(error.clone());
        }
        match error {
            KernelError::Backtraced { source, .. } => (*source).into(),
            KernelError::Unsupported(feature) => Self::Unsupported(feature),
            KernelError::MaxCatalogVersion(_) => {
                Self::Unsupported("the feature catalogManaged leaves commits to a catalog".into())
            }
            KernelError::Generic(cause) => Self::Log(cause),
            other => Self::Log(other.to_string().replace(crate::adapter::ROOT, "")),
        }
    }
}

impl From<arrow_schema::ArrowError> for DeltaError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Log(error.to_string())
    }
}
