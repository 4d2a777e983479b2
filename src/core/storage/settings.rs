//! The options of one service, in any of their spellings and from several origins.

use std::collections::BTreeMap;

use super::service::Service;

/// Storage options from one origin, with keys such as `s3.endpoint`.
#[derive(Clone)]
pub struct Layer {
    options: BTreeMap<String, String>,
    is_users: bool,
}

impl Layer {
    /// Options that the user gave.
    pub fn own(options: BTreeMap<String, String>) -> Self {
        Self { options, is_users: true }
    }

    /// Options from a server. They cannot make this process use credentials that it finds on its
    /// machine.
    pub fn suggested(options: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { options: options.into_iter().collect(), is_users: false }
    }

    /// Whether `key` is meant for some object store.
    pub fn takes(key: &str) -> bool {
        split_key(key).is_some()
    }
}

/// The service that an option is meant for, and the rest of its key.
fn split_key(key: &str) -> Option<(Service, &str)> {
    // Iceberg's name for the region of every AWS client.
    if key == "client.region" {
        return Some((Service::S3, "region"));
    }
    let key = key.trim_start_matches("hadoop.").trim_start_matches("fs.");
    let (scheme, name) = key.split_once('.')?;
    Some((Service::of(scheme)?, name))
}

/// How to reach one service. It has no `Debug`, as it holds secrets.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) endpoint: Option<String>,
    pub(super) region: Option<String>,
    pub(super) path_style: bool,
    pub(super) plain_http: bool,
    pub(super) keys: Keys,
    /// Hadoop's own options, for HDFS.
    pub(super) hadoop: BTreeMap<String, String>,
}

/// What proves who asks. All of it comes from one origin.
#[derive(Default, PartialEq)]
pub(super) struct Keys {
    pub(super) access_key: Option<String>,
    /// For Azure, the account's key.
    pub(super) secret_key: Option<String>,
    /// Beside a pair of keys, a session token. Alone, an OAuth token.
    pub(super) token: Option<String>,
    pub(super) sas_token: Option<String>,
    pub(super) key_file: Option<String>,
    pub(super) profile: Option<String>,
    /// Whether to look for credentials where the service's own tools do.
    pub(super) from_environment: bool,
}

impl Settings {
    /// The settings of `service`. A later layer overrides an earlier one.
    pub(super) fn new<'a>(service: Service, layers: impl IntoIterator<Item = &'a Layer>) -> Self {
        let mut settings = Self::default();
        for Layer { options, is_users } in layers {
            let earlier = std::mem::take(&mut settings.keys);
            for (key, value) in options.iter().filter(|(_, value)| !value.is_empty()) {
                if let Some((_, name)) = split_key(key).filter(|(of, _)| *of == service)
                    && !settings.set(service, name, value, *is_users)
                    && *is_users
                {
                    log::warn!("the file system option '{key}' has no effect in this client");
                }
            }
            if settings.keys == Keys::default() {
                settings.keys = earlier;
            }
        }
        settings
    }

    /// Takes one option, such as `access-key` or Hadoop's `access.key`. False if it is unknown.
    fn set(&mut self, service: Service, name: &str, value: &str, is_users: bool) -> bool {
        if service == Service::Hdfs {
            self.hadoop.insert(name.to_owned(), value.to_owned());
            return true;
        }
        let (keys, text) = (&mut self.keys, Some(value.to_owned()));
        let name = name.replace(['.', '-', '_'], "").to_ascii_lowercase();
        match name.trim_start_matches("userinfo").trim_start_matches("bucket") {
            "endpoint" | "endpointsuffix" | "servicehost" => self.endpoint = text,
            "region" | "endpointregion" => self.region = text,
            "pathstyleaccess" => self.path_style = value.eq_ignore_ascii_case("true"),
            "connectionsslenabled" | "connectionsecureenabled" => {
                self.plain_http = value.eq_ignore_ascii_case("false");
            }
            "accesskey" | "accesskeyid" | "secretid" => keys.access_key = text,
            "secretkey" | "secretaccesskey" | "accesskeysecret" => keys.secret_key = text,
            "sessiontoken" | "securitytoken" | "token" | "oauth2token" => keys.token = text,
            // These two may end in the account's host name.
            name if name.starts_with("accountkey") => keys.secret_key = text,
            name if name.starts_with("sastoken") && !name.contains("expires") => {
                keys.sas_token = text;
            }
            "serviceaccountfile" | "authserviceaccountjsonkeyfile" if is_users => {
                keys.key_file = text;
            }
            "profile" if is_users => (keys.profile, keys.from_environment) = (text, true),
            "credentials" if is_users && value.trim().eq_ignore_ascii_case("environment") => {
                keys.from_environment = true;
            }
            _ => return false,
        }
        true
    }

    /// Takes the secrets out of `text`, because stores and proxies may echo a request.
    pub(super) fn redact(&self, text: String) -> String {
        let Keys { token, secret_key, sas_token, .. } = &self.keys;
        // An error quotes the URL, in which a shared access signature is spelled anew.
        let text = match text.split_once("sig=").filter(|_| sas_token.is_some()) {
            Some((before, after)) => {
                format!("{before}sig=***{}", after.trim_start_matches(|c| c != '&' && c != ' '))
            }
            None => text,
        };
        let secrets = [token, secret_key, sas_token].into_iter().flatten();
        secrets.fold(text, |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
pub(super) fn options(list: &str) -> BTreeMap<String, String> {
    let pairs = list.split(',').filter_map(|option| option.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_two_origins_are_never_mixed() {
        let lent = "s3.access-key-id=a,s3.secret-access-key=b,s3.session-token=t,client.region=eu";
        let layers = [
            Layer::suggested(options(lent)),
            Layer::own(options("fs.s3a.access.key=c,s3.secret-key=d")),
            Layer::own(options("s3.endpoint=store.test,oss.accessKeyId=other")),
        ];
        let Settings { keys, region, .. } = Settings::new(Service::S3, &layers);
        assert_eq!((keys.access_key.as_deref(), keys.token), (Some("c"), None));
        assert_eq!(region.as_deref(), Some("eu"));
    }

    #[test]
    fn only_the_user_can_ask_for_the_machines_credentials() {
        for (service, option) in [
            (Service::S3, "s3.credentials=environment"),
            (Service::S3, "s3.profile=admin"),
            (Service::Gcs, "gs.service-account-file=/key.json"),
        ] {
            let keys = |layer| Settings::new(service, [&layer]).keys;
            assert!(keys(Layer::suggested(options(option))) == Keys::default(), "{option}");
            assert!(keys(Layer::own(options(option))) != Keys::default(), "{option}");
        }
    }

    #[test]
    fn signature_in_a_url_is_redacted() {
        let layer = Layer::own(BTreeMap::from([("azure.sas-token".into(), "sv=1&sig=a/b".into())]));
        let text = Settings::new(Service::Azure, [&layer]).redact("GET /x?sig=a%2Fb&sv=1".into());
        assert_eq!(text, "GET /x?sig=***&sv=1");
    }
}
