//! The state that a session, its clones and its statements share.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::execution::context::{SessionConfig, SessionContext};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::Prepare;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use fluss_client::FlussConnection;
use fluss_client::meta::Client;
use fluss_core::error::Result;
use fluss_functions::Dialect;
use fluss_live::Settings;
use parking_lot::Mutex;

use crate::FLUSS;
use crate::access::Access;
use crate::flink::FlinkRelations;
use crate::parse::{Parsed, parse};

pub(crate) struct Engine {
    pub(crate) context: SessionContext,
    pub(crate) connection: FlussConnection,
    pub(crate) access: Access,
    /// The statements named by SQL's `PREPARE`.
    pub(crate) prepared: Mutex<HashMap<String, Prepare>>,
    pub(crate) settings: Mutex<Settings>,
    pub(crate) dialect: Mutex<Dialect>,
}

impl Engine {
    pub(crate) fn new(
        connection: FlussConnection,
        mut config: SessionConfig,
        runtime: Arc<RuntimeEnv>,
        access: Access,
    ) -> Result<Self> {
        if config.options().catalog.default_catalog != FLUSS {
            config = config.with_default_catalog_and_schema(FLUSS, FLUSS);
        }
        let config =
            config.with_create_default_catalog_and_schema(false).with_information_schema(true);
        let mut context = SessionContext::new_with_config_rt(config, runtime);
        if access.external {
            context = context.enable_url_table();
            fluss_provider::install(&context, &connection)?;
        } else {
            fluss_provider::install_fluss(&context, &connection)?;
        }
        fluss_functions::install(&mut *context.state_ref().write())?;
        context.register_udf(fluss_live::tables::proctime());
        context.register_relation_planner(Arc::new(FlinkRelations))?;
        Ok(Self {
            context,
            connection,
            access,
            prepared: Mutex::default(),
            settings: Mutex::default(),
            dialect: Mutex::default(),
        })
    }

    /// Parses one statement in the session's dialect.
    pub(crate) fn parse(&self, state: &SessionState, tokens: Vec<TokenWithSpan>) -> Result<Parsed> {
        parse(tokens, state.config_options(), *self.dialect.lock())
    }

    pub(crate) fn client(&self) -> &Client {
        self.connection.client()
    }
}
