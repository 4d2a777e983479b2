//! What a session may do: whether it may write, and whether it may reach beyond its cluster.

use std::collections::BTreeMap;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};
use datafusion::sql::parser::Statement as Ast;
use fluss_client::FlussConnection;
use fluss_core::error::{Error, ErrorKind, Result};

use crate::command::Command;
use crate::flink::{AS_OF, WINDOWS};
use crate::relations::Relations;

/// The table functions known to reach nothing but the session's cluster.
const CONTAINED: [&str; 4] = ["fluss_scan", "generate_series", "range", "unnest"];

/// Prefixes of the settings that guard the whole process.
const SHARED: [&str; 2] = ["datafusion.runtime.", "datafusion.sql_parser.recursion_limit"];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Access {
    pub(crate) read_only: bool,
    pub(crate) external: bool,
}

impl Access {
    pub(crate) fn check_write(self) -> Result<()> {
        if self.read_only {
            return Err(Error::new(
                ErrorKind::Denied,
                "this session is read-only: it runs no writes and no DDL",
            ));
        }
        Ok(())
    }

    pub(crate) fn check_external(self, what: &str) -> Result<()> {
        if !self.external {
            return Err(Error::new(
                ErrorKind::Denied,
                format!("{what} is not allowed: external access is off for this session"),
            ));
        }
        Ok(())
    }

    /// `connection` with these client options. They can name servers, files and amounts of memory,
    /// so without external access they may not change it.
    pub(crate) fn derive(
        self,
        connection: &FlussConnection,
        options: &BTreeMap<&str, &str>,
    ) -> Result<FlussConnection> {
        let what = "a connection with other client options";
        // These are refused unseen, because setting one already touches its path.
        if options.keys().any(|key| key.trim().ends_with("-file") || key.trim().ends_with(".dir")) {
            self.check_external(what)?;
        }
        let derived = connection.derive(options)?;
        if !derived.is_same(connection) {
            self.check_external(what)?;
        }
        Ok(derived)
    }

    pub(crate) fn check_command(self, command: &Command) -> Result<()> {
        match command {
            Command::Ddl(_) | Command::DropTemporary { .. } => self.check_write(),
            Command::Call { call, .. } if call.reaches_beyond_cluster() => {
                self.check_write().and(self.check_external("changing the cluster's settings"))
            }
            Command::Call { call, .. } if call.changes_cluster() => self.check_write(),
            Command::CreateTemporary(_) => {
                self.check_external("CREATE TEMPORARY TABLE").and(self.check_write())
            }
            Command::Set(key, _) if key.ends_with(".dir") => {
                self.check_external(&format!("setting '{key}'"))
            }
            _ => Ok(()),
        }
    }

    /// Must run before planning, because planning already opens files and calls table functions.
    pub(crate) fn check_syntax(self, statement: &Ast, relations: &Relations) -> Result<()> {
        match statement {
            Ast::Explain(explain) => return self.check_syntax(&explain.statement, relations),
            Ast::CopyTo(_) => self.check_external("COPY")?,
            Ast::CreateExternalTable(_) => self.check_external("CREATE EXTERNAL TABLE")?,
            Ast::Statement(_) | Ast::Reset(_) => {}
        }
        let known = || CONTAINED.into_iter().chain(WINDOWS.map(|(name, _)| name)).chain([AS_OF]);
        let contained = |name: &str| known().any(|known| known.eq_ignore_ascii_case(name));
        if let Some(name) = relations.functions.iter().find(|name| !contained(name)) {
            self.check_external(&format!("the table function {name}"))?;
        }
        match relations
            .tables
            .iter()
            .flatten()
            .find(|part| part.value.contains(['.', '/', '\\', ':']))
        {
            Some(path) => self.check_external(&format!("reading the file or URL {path}")),
            None => Ok(()),
        }
    }

    pub(crate) fn check_plan(self, plan: &LogicalPlan) -> Result<()> {
        if self.external && !self.read_only {
            return Ok(());
        }
        plan.apply_with_subqueries(|node| {
            self.check_node(node)?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    fn check_node(self, node: &LogicalPlan) -> Result<()> {
        let setting = match node {
            LogicalPlan::Ddl(DdlStatement::CreateFunction(_)) => {
                return self.check_external("CREATE FUNCTION").and(self.check_write());
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => {
                return self.check_write();
            }
            LogicalPlan::Statement(Statement::SetVariable(set)) => {
                // DataFusion allocates memory in proportion to these settings, outside the pool.
                let name = set.variable.to_lowercase();
                for (suffix, most) in [("batch_size", 1_u64 << 20), ("target_partitions", 1024)] {
                    if name.ends_with(suffix) && set.value.parse::<u64>().is_ok_and(|n| n > most) {
                        self.check_external(&format!("setting {name} above {most}"))?;
                    }
                }
                &set.variable
            }
            LogicalPlan::Statement(Statement::ResetVariable(reset)) => &reset.variable,
            _ => return Ok(()),
        };
        if SHARED.iter().any(|prefix| setting.to_lowercase().starts_with(prefix)) {
            self.check_external(&format!("changing {setting}"))?;
        }
        Ok(())
    }
}
