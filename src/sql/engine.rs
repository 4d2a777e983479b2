//! The state that a session, its clones and its statements share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::execution::context::{SessionConfig, SessionContext};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::Prepare;
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use fluss_client::FlussConnection;
use fluss_client::meta::Client;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_functions::Dialect;
use fluss_live::Settings;
use parking_lot::Mutex;

use crate::access::Access;
use crate::command::Command;
use crate::flink::FlinkRelations;
use crate::grammar::Scope;
use crate::hints::Hints;
use crate::parse::{Parsed, parse};
use crate::table_spec::TableSpec;
use crate::{FLINK_CATALOG, FLUSS, spellings, unnest};

/// A session, turned to one of its Fluss catalogs.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) context: SessionContext,
    pub(crate) cluster: Cluster,
    pub(crate) access: Access,
    pub(crate) rules: Rules,
    /// The statements named by SQL's `PREPARE`.
    pub(crate) prepared: Arc<Mutex<HashMap<String, Prepare>>>,
    pub(crate) settings: Arc<Mutex<Settings>>,
    /// `None` until one is chosen: DataFusion's, but Flink's for a materialized table.
    pub(crate) dialect: Arc<Mutex<Option<Dialect>>>,
    pub(crate) first_dialect: Option<Dialect>,
    pub(crate) clusters: Arc<Mutex<Vec<Cluster>>>,
    /// The catalogs that were dropped.
    pub(crate) dropped: Arc<Mutex<Vec<String>>>,
    pub(crate) temporaries: Arc<Mutex<Vec<Temporary>>>,
    /// When a statement last ended that may have changed a table, or what a name means.
    pub(crate) redefined: Arc<Mutex<Instant>>,
}

/// A catalog that is a Fluss cluster.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) catalog: String,
    pub(crate) connection: FlussConnection,
    /// The database that `USE CATALOG` chooses.
    pub(crate) database: String,
}

/// The names of a session's planner rules. One that an application has added may decide anew for each
/// query, as one that hides rows does, so plans are kept only under those that the session was made with.
#[derive(Clone, PartialEq)]
pub(crate) struct Rules(Arc<[String]>);

impl Rules {
    pub(crate) fn of(state: &SessionState) -> Self {
        let analyzers = state.analyzer().rules.iter().map(|rule| rule.name());
        let logical = analyzers.chain(state.optimizers().iter().map(|rule| rule.name()));
        let names = logical.chain(state.physical_optimizers().iter().map(|rule| rule.name()));
        Self(names.map(str::to_owned).collect())
    }
}

/// A temporary table, for as long as it exists, and what it was made from.
pub(crate) type Temporary = (Weak<dyn TableProvider>, TableSpec);

impl Engine {
    pub(crate) fn new(
        connection: FlussConnection,
        mut config: SessionConfig,
        runtime: Arc<RuntimeEnv>,
        access: Access,
        dialect: Option<Dialect>,
    ) -> Result<Self> {
        if config.options().catalog.default_catalog != FLUSS {
            config = config.with_default_catalog_and_schema(FLUSS, FLUSS);
        }
        let config =
            config.with_create_default_catalog_and_schema(false).with_information_schema(true);
        let context = SessionContext::new_with_config_rt(config, runtime);
        if access.external {
            fluss_files::install(&context, !access.read_only)?;
            fluss_provider::install(&context, &connection)?;
        } else {
            fluss_provider::install_fluss(&context, &connection)?;
        }
        fluss_functions::install(&mut *context.state_ref().write())?;
        context.register_udf(fluss_live::tables::proctime());
        context.register_relation_planner(Arc::new(FlinkRelations))?;
        unnest::install(&context)?;
        let cluster = Cluster { catalog: FLUSS.to_owned(), connection, database: FLUSS.to_owned() };
        let engine = Self {
            rules: Rules::of(&context.state_ref().read()),
            context,
            clusters: Arc::new(Mutex::new(vec![cluster.clone()])),
            cluster,
            access,
            prepared: Arc::default(),
            settings: Arc::default(),
            dialect: Arc::new(Mutex::new(dialect)),
            first_dialect: dialect,
            dropped: Arc::default(),
            temporaries: Arc::default(),
            redefined: Arc::new(Mutex::new(Instant::now())),
        };
        engine.context.register_relation_planner(Arc::new(engine.hints()))?;
        Ok(engine)
    }

    /// The same session, turned to the cluster that is `catalog`.
    pub(crate) fn at(&self, catalog: &str) -> Result<Self> {
        let clusters = self.clusters.lock();
        if let Some(cluster) = clusters.iter().find(|cluster| cluster.catalog == catalog) {
            return Ok(Self { cluster: cluster.clone(), ..self.clone() });
        }
        let names: Vec<_> = clusters.iter().map(|cluster| cluster.catalog.as_str()).collect();
        let problem = match self.catalog_names().iter().find(|known| *known == catalog) {
            _ if catalog == FLINK_CATALOG => "holds only tables that have a 'connector'",
            Some(_) => "is no Fluss cluster",
            None => "does not exist",
        };
        Err(Error::not_found(format!(
            "the catalog {catalog} {problem}. Use {}, or CREATE CATALOG.{}",
            names.join(" or "),
            did_you_mean(catalog, names.iter().copied())
        )))
    }

    pub(crate) fn catalog_names(&self) -> Vec<String> {
        let (mut names, dropped) = (self.context.catalog_names(), self.dropped.lock());
        names.retain(|name| !dropped.contains(name));
        names
    }

    pub(crate) fn parse(&self, state: &SessionState, tokens: Vec<TokenWithSpan>) -> Result<Parsed> {
        let scope = Scope {
            config: state.config_options(),
            clusters: self.clusters.lock().iter().map(|it| it.catalog.clone()).collect(),
            dialect: self.dialect.lock().unwrap_or_default(),
            is_streaming: self.settings.lock().is_streaming,
        };
        let mut parsed = parse(tokens, &scope)?;
        if let Parsed::Planned(statement, ..) = &mut parsed
            && let Ast::Statement(statement) = &mut **statement
            && let Some(view) = spellings::take_optional_view(statement)
        {
            let normalizes = scope.config.sql_parser.enable_ident_normalization;
            if self.context.table_exist(object_name_to_table_reference(view, normalizes)?)? {
                return Ok(Parsed::Command(Command::Nothing));
            }
        }
        Ok(parsed)
    }

    pub(crate) fn hints(&self) -> Hints {
        Hints { access: self.access, settings: Arc::clone(&self.settings) }
    }

    pub(crate) fn client(&self) -> &Client {
        self.cluster.connection.client()
    }
}
