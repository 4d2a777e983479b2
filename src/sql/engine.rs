//! The state that a session, its clones and its statements share.

use std::collections::HashMap;

use datafusion::execution::context::SessionContext;
use datafusion::logical_expr::Prepare;
use fluss_client::FlussConnection;
use fluss_client::meta::Client;
use parking_lot::Mutex;

use crate::access::Access;

pub(crate) struct Engine {
    pub(crate) context: SessionContext,
    pub(crate) connection: FlussConnection,
    pub(crate) access: Access,
    /// The statements named by SQL's `PREPARE`.
    pub(crate) prepared: Mutex<HashMap<String, Prepare>>,
}

impl Engine {
    pub(crate) fn client(&self) -> &Client {
        self.connection.client()
    }
}
