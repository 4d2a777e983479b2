//! The connections of a job's Fluss sources and sinks.

use fluss_client::{ClientOptions, FlussConnection};
use fluss_core::error::Result;
use parking_lot::Mutex;

use crate::plugin::Plugin;

/// Makes connections, and remembers them so that the job can close them.
#[derive(Default)]
pub(crate) struct Clients {
    /// Client options that win over the file's.
    overrides: Vec<(String, String)>,
    /// Each with whether it is a sink's.
    made: Mutex<Vec<(FlussConnection, bool)>>,
}

impl Clients {
    pub(crate) fn new(overrides: &[(String, String)]) -> Self {
        Self { overrides: overrides.to_vec(), ..Self::default() }
    }

    /// A source's connection, which is not yet open. Its options are the plugin's `client.config`,
    /// and any of `keys` that the plugin sets.
    pub(crate) fn connection(&self, plugin: &Plugin, keys: &[&str]) -> Result<FlussConnection> {
        let connection = FlussConnection::new(self.options(plugin, keys)?);
        self.made.lock().push((connection.clone(), false));
        Ok(connection)
    }

    /// Sinks with the same options share one, as a sink can stand for hundreds of tables.
    pub(crate) fn of_sink(&self, plugin: &Plugin) -> Result<FlussConnection> {
        let (options, mut made) = (self.options(plugin, &[])?, self.made.lock());
        if let Some((known, _)) =
            made.iter().find(|(known, is_sinks)| *is_sinks && *known.options() == options)
        {
            return Ok(known.clone());
        }
        let connection = FlussConnection::new(options);
        made.push((connection.clone(), true));
        Ok(connection)
    }

    fn options(&self, plugin: &Plugin, keys: &[&str]) -> Result<ClientOptions> {
        let mut options = ClientOptions::new(plugin.require("bootstrap.servers")?)?
            .with("auto.offset.reset", "earliest")?;
        for (key, value) in plugin.below("client.config.") {
            options = options.with(key, value).map_err(|e| e.context("client.config"))?;
        }
        for key in keys {
            if let Some(value) = plugin.get(key)? {
                options = options.with(key, value)?;
            }
        }
        self.overrides.iter().try_fold(options, |options, (key, value)| options.with(key, value))
    }

    pub(crate) async fn close(&self) {
        let made = std::mem::take(&mut *self.made.lock());
        for (connection, _) in made {
            connection.close().await;
        }
    }
}
