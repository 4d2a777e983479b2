//! Whose meaning a name has.

/// Whose meaning a name has where DataFusion and another system differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// DataFusion's.
    #[default]
    DataFusion,
    /// Flink's.
    Flink,
    /// SeaTunnel's, for its job files alone.
    SeaTunnel,
}
