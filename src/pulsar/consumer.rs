//! The options of a consumer that brokers show or act on.

use bytes::Bytes;
use fluss_core::error::{Error, Result};

use crate::messages::{Property, Subscribe};

#[derive(Debug, Clone, Default)]
pub(crate) struct ConsumerOptions {
    pub(crate) name: Option<String>,
    pub(crate) priority: Option<i32>,
    /// The most messages that are asked for ahead.
    pub(crate) queue_size: Option<usize>,
    /// Whether the subscription's position is replicated to other clusters.
    pub(crate) is_replicated: Option<bool>,
    properties: Vec<Property>,
}

impl ConsumerOptions {
    /// Takes properties of the form `key=value,key=value`.
    pub(crate) fn add_properties(&mut self, text: &str) -> Result<()> {
        for pair in text.split(',') {
            let (key, value) = pair
                .split_once(['=', ':'])
                .ok_or_else(|| Error::invalid(format!("'{pair}' is not of the form key=value")))?;
            self.add_property(key.trim(), value.trim());
        }
        Ok(())
    }

    pub(crate) fn add_property(&mut self, key: &str, value: &str) {
        let [key, value] = [key, value].map(|text| Bytes::from(text.to_owned()));
        self.properties.push(Property { key, value });
    }

    /// What every consumer of the read asks for.
    pub(crate) fn wish(&self) -> Subscribe {
        Subscribe {
            consumer_name: self.name.clone().unwrap_or_default(),
            properties: self.properties.clone(),
            ..Subscribe::default()
        }
    }
}
