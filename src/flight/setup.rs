//! The scripts that run at the start of each session.

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_sql::{FlussSession, split_script};

/// Statements, each with the name of its script and its line.
#[derive(Default)]
pub(crate) struct Setup(Vec<(String, String)>);

impl Setup {
    pub(crate) fn of(scripts: &[(String, String)]) -> Result<Self> {
        let mut all = Vec::new();
        for (name, text) in scripts {
            for statement in split_script(text).map_err(|error| error.context(name))? {
                all.push((
                    format!("{name}, line {}", statement.line()),
                    statement.text().to_owned(),
                ));
            }
        }
        Ok(Self(all))
    }

    /// If `is_lenient`, a view is left out when its tables are gone or are not this user's to see.
    /// A setting never is, because queries would mean something else without it.
    pub(crate) async fn run(&self, session: &FlussSession, is_lenient: bool) -> Result<()> {
        for (place, sql) in &self.0 {
            let creates = sql.get(..6).is_some_and(|word| word.eq_ignore_ascii_case("CREATE"));
            let is_out_of_reach =
                |e: &Error| matches!(e.kind(), ErrorKind::Denied | ErrorKind::NotFound);
            match session.set_up(sql).await.map_err(|error| error.context(place)) {
                Err(error) if is_lenient && creates && is_out_of_reach(&error) => {
                    log::warn!("a session goes without {error}");
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
