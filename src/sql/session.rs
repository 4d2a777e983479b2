//! The session: a DataFusion context with the Fluss catalog, and its rules of access.

use std::fmt;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::context::{SessionConfig, SessionContext};
use datafusion::execution::runtime_env::RuntimeEnv;
use fluss_client::FlussConnection;
use fluss_client::meta::TableInfo;
use fluss_core::error::{Error, Result};
use fluss_functions::Dialect;
use fluss_live::{Insert, Settings};
use futures::future::BoxFuture;

use crate::access::Access;
use crate::engine::Engine;
use crate::load::InsertMode;
use crate::mistakes::locate;
use crate::output::Output;
use crate::points::{Shape, Shapes};
use crate::properties::Materialized;
use crate::statement::{Effect, Statement};

/// Runs SQL on a Fluss cluster: DataFusion's queries and writes, and Flink's DDL.
///
/// Clones share their settings, views and current database. The cluster is first contacted by a
/// statement that needs it.
///
/// ```no_run
/// # mod datafusion_fluss {
/// #     pub use datafusion_fluss_sql::*;
/// #     pub use fluss_client::FlussConnection;
/// #     pub use fluss_core::error::Error;
/// # }
/// use datafusion_fluss::{FlussConnection, FlussSession};
///
/// # async fn example() -> Result<(), datafusion_fluss::Error> {
/// let session = FlussSession::new(FlussConnection::connect("localhost:9123").await?)?;
/// session.sql("CREATE TABLE users (id INT PRIMARY KEY NOT ENFORCED, name STRING)").await?;
/// session.sql("INSERT INTO users VALUES (1, 'Ada')").await?.row_count().await?;
/// let batches = session.sql("SELECT * FROM users").await?.collect_batches().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct FlussSession {
    engine: Arc<Engine>,
    shapes: Arc<Shapes>,
}

/// Sets up a [`FlussSession`].
#[derive(Debug)]
#[must_use]
pub struct FlussSessionBuilder {
    connection: FlussConnection,
    config: SessionConfig,
    runtime: Option<Arc<RuntimeEnv>>,
    access: Access,
    dialect: Option<Dialect>,
}

impl FlussSessionBuilder {
    /// DataFusion's settings. The default catalog becomes `fluss`, and so does the default
    /// database unless `config` names one in that catalog. `information_schema` is turned on.
    pub fn config(mut self, config: SessionConfig) -> Self {
        self.config = config;
        self
    }

    /// The memory pool, disk manager and object stores, which sessions can share.
    pub fn runtime(mut self, runtime: Arc<RuntimeEnv>) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Whether to refuse every write and all DDL. Off by default.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.access.read_only = read_only;
        self
    }

    /// Whether statements may reach files, URLs and other clusters, and change the settings of
    /// the runtime. On by default.
    pub fn external_access(mut self, allowed: bool) -> Self {
        self.access.external = allowed;
        self
    }

    /// Whose meaning a name has where DataFusion and Flink differ. By default it is DataFusion's,
    /// but Flink's in the query of a materialized table. `SET 'table.sql-dialect'` changes it.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.dialect = Some(dialect);
        self
    }

    /// Makes the session, without connecting.
    pub fn build(self) -> Result<FlussSession> {
        let Self { connection, config, runtime, access, dialect } = self;
        if dialect == Some(Dialect::SeaTunnel) {
            return Err(Error::invalid(
                "SeaTunnel's dialect is for its job files, and for no other SQL",
            ));
        }
        let engine = Engine::new(connection, config, runtime.unwrap_or_default(), access, dialect)?;
        Ok(FlussSession { engine: Arc::new(engine), shapes: Arc::default() })
    }
}

impl FlussSession {
    /// A session with default settings.
    pub fn new(connection: FlussConnection) -> Result<Self> {
        Self::builder(connection).build()
    }

    /// Starts setting up a session.
    pub fn builder(connection: FlussConnection) -> FlussSessionBuilder {
        let access = Access { read_only: false, external: true };
        FlussSessionBuilder {
            connection,
            config: SessionConfig::new(),
            runtime: None,
            access,
            dialect: None,
        }
    }

    /// DataFusion's context, to register functions and tables in. Statements run on it directly
    /// bypass the session's DDL and its rules of access.
    pub fn context(&self) -> &SessionContext {
        &self.engine.context
    }

    /// The connection behind the catalog `fluss`.
    pub fn connection(&self) -> &FlussConnection {
        &self.engine.cluster.connection
    }

    /// Plans exactly one statement, and changes nothing.
    pub async fn prepare(&self, sql: &str) -> Result<Statement> {
        self.prepare_boxed(sql).await
    }

    /// Plans and starts exactly one statement. A write runs only as its output is read.
    pub async fn sql(&self, sql: &str) -> Result<Output> {
        self.sql_boxed(sql).await
    }

    /// Writes `rows` to a table as `INSERT` with a column list would, matching columns by name,
    /// and returns their count.
    pub async fn insert(
        &self,
        table: TableReference,
        rows: SendableRecordBatchStream,
        mode: InsertMode,
    ) -> Result<u64> {
        self.engine.insert_boxed(table, rows, mode).await
    }
}

/// What jobs and the shell need of a session.
#[doc(hidden)]
impl FlussSession {
    pub fn settings(&self) -> Settings {
        self.engine.settings.lock().clone()
    }

    /// [`FlussConnection::close`], for the connection of each catalog.
    pub async fn close(&self) {
        futures::future::join_all(self.engine.connections().iter().map(FlussConnection::close))
            .await;
    }

    /// Runs a statement that sets the session up, such as `CREATE VIEW`, even if the session is read-only.
    pub fn set_up<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let access = Access { read_only: false, ..self.engine.access };
            let engine = Arc::new(Engine { access, ..self.engine.as_ref().clone() });
            let state = engine.context.state();
            let statement = Statement::plan(&engine, &state, sql).await?;
            if statement.effect() != Effect::Session {
                return Err(Error::invalid(
                    "this runs again for each session, so it may only set the session up, as SET, USE and CREATE VIEW do",
                ));
            }
            statement.execute_in(&state, Vec::new()).await.map(drop)
        })
    }

    /// The `INSERT` that keeps a materialized table current, or with `once` brings it up to the present.
    pub fn refresh<'a>(
        &'a self,
        table: &'a TableInfo,
        definition: &'a Materialized,
        once: bool,
    ) -> BoxFuture<'a, Result<Insert>> {
        Box::pin(self.engine.refresh(table, definition, once))
    }
}

// These boxes keep calling crates from compiling the futures again and proving them `Send`.
impl FlussSession {
    fn prepare_boxed<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<Statement>> {
        Box::pin(async move {
            let state = self.engine.context.state();
            Statement::plan(&self.engine, &state, sql).await.map_err(|e| locate(&state, sql, e))
        })
    }

    fn sql_boxed<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            let is_streaming = self.engine.settings.lock().is_streaming;
            // A copy of the whole state would take about as long as a lookup.
            let config = Arc::clone(self.engine.context.state_ref().read().config_options());
            let shape =
                Shape::of(sql, &config, *self.engine.dialect.lock()).filter(|_| !is_streaming);
            if let Some(shape) = &shape
                && let Some(output) = self.shapes.run(&self.engine, shape).await?
            {
                return Ok(output);
            }
            let state = self.engine.context.state();
            let located = |error| locate(&state, sql, error);
            let statement = Statement::plan(&self.engine, &state, sql).await.map_err(located)?;
            let output = statement.execute_in(&state, Vec::new()).await.map_err(located)?;
            if let Some(shape) = shape {
                self.shapes.note(shape, &output);
            }
            Ok(output)
        })
    }
}

impl fmt::Debug for FlussSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlussSession")
            .field("connection", &self.engine.cluster.connection)
            .field("access", &self.engine.access)
            .finish_non_exhaustive()
    }
}
