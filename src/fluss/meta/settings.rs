//! Reading and changing the cluster's settings.

use fluss_core::error::Result;

use super::client::Client;
use super::release::Release;
use crate::wire::messages::AlterProperty;
use crate::wire::operations::{AlterSettings, DescribeSettings};

/// A key that has one of these in it, punctuation aside, may hold a secret.
const SECRET_WORDS: [&str; 12] = [
    "password",
    "secret",
    "jaas",
    "token",
    "credential",
    "accesskey",
    "accountkey",
    "apikey",
    "privatekey",
    "servicekey",
    "header",
    "basicauth",
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub key: String,
    /// As [`shown_value`] gives it.
    pub value: Option<String>,
    pub source: String,
}

/// Its numbers are the protocol's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alteration {
    Set = 0,
    Reset = 1,
    Append = 2,
    Subtract = 3,
}

/// `value`, or asterisks if it may be a secret. Servers before 1.0 tell every user's password to
/// whoever may describe the cluster, and a session may be serving other people.
pub fn shown_value<'a>(key: &str, value: &'a str) -> &'a str {
    let letters = key.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let login = authority.and_then(|authority| authority.rsplit_once('@'));
    let is_secret = SECRET_WORDS.iter().any(|word| letters.contains(word))
        || letters.ends_with("authparams")
        || login.is_some_and(|(login, _)| login.contains(':'))
        || value.to_lowercase().contains("password=");
    if is_secret { "******" } else { value }
}

impl Client {
    /// The coordinator's settings, sorted by key. Those left at their defaults are not among them.
    pub async fn settings(&self) -> Result<Vec<Setting>> {
        self.require(vec![(Release::V0_8, "reading the cluster's settings".to_owned())]).await?;
        let mut settings = Vec::new();
        for told in self.command(&DescribeSettings {}).await?.settings {
            let value = told.value.map(|value| shown_value(&told.key, &value).to_owned());
            settings.push(Setting { key: told.key, value, source: told.source });
        }
        settings.sort();
        Ok(settings)
    }

    /// Changes all of the keys or none.
    pub async fn alter_settings(
        &self,
        how: Alteration,
        changes: &[(String, Option<String>)],
    ) -> Result<()> {
        let (release, feature) = match how {
            Alteration::Set | Alteration::Reset => (Release::V0_8, "changing a cluster's setting"),
            _ => (Release::V1_0, "changing single items of a cluster's setting"),
        };
        self.require(vec![(release, feature.to_owned())]).await?;
        let changes = changes.iter().cloned();
        let changes =
            changes.map(|(key, value)| AlterProperty { key, value, operation: how as i32 });
        self.command(&AlterSettings { changes: changes.collect() }).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_their_keys_or_their_forms() {
        for (key, value, is_shown) in [
            ("security.sasl.plain.jaas.config", "x", false),
            ("security.sasl.plain.credentials", "bob:x", false),
            ("s3.access-key", "x", false),
            ("fs.oss.accessKeyId", "x", false),
            ("datalake.iceberg.uri", "jdbc:mysql://db/lake?user=a&Password=x", false),
            ("datalake.iceberg.uri", "https://bob:x@catalog/lake", false),
            ("remote.data.dir", "abfs://container@account/dir", true),
            ("authorizer.enabled", "true", true),
        ] {
            assert_eq!(shown_value(key, value) == value, is_shown, "{key}: {value}");
        }
    }
}
