//! Whose meaning a job file has where ours and SeaTunnel's differ.

use std::collections::HashSet;
use std::sync::Arc;

use fluss_sql::Dialect;
use parking_lot::Mutex;

#[derive(Debug, Clone, Default)]
pub(crate) struct Meaning {
    dialect: Option<Dialect>,
    warned: Arc<Mutex<HashSet<String>>>,
}

impl Meaning {
    pub(crate) fn new(dialect: Option<Dialect>) -> Self {
        Self { dialect, ..Self::default() }
    }

    pub(crate) fn is_seatunnel(&self) -> bool {
        self.dialect == Some(Dialect::SeaTunnel)
    }

    /// Warns once of a `difference`, unless the user has chosen a dialect.
    pub(crate) fn warn(&self, difference: String) {
        if self.dialect.is_none() && self.warned.lock().insert(difference.clone()) {
            log::warn!("{difference}. Choose with --dialect seatunnel or --dialect datafusion.");
        }
    }
}
