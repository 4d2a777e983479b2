//! The kinds of object store.

/// A kind of object store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Service {
    S3,
    Oss,
    Cos,
    Obs,
    Gcs,
    Azure,
    Hdfs,
}

impl Service {
    /// The service that a URL's scheme, or the first word of an option, names.
    pub fn of(scheme: &str) -> Option<Self> {
        match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" | "s3n" => Some(Self::S3),
            "oss" => Some(Self::Oss),
            "cos" | "cosn" => Some(Self::Cos),
            "obs" => Some(Self::Obs),
            "gs" | "gcs" => Some(Self::Gcs),
            "azure" | "abfs" | "abfss" | "wasb" | "wasbs" | "adls" => Some(Self::Azure),
            "hdfs" | "viewfs" => Some(Self::Hdfs),
            _ => None,
        }
    }

    /// The options that give keys for the service, each after `prefix`, as advice to a user.
    pub fn key_options(self, prefix: &str) -> String {
        let pair = |name: &str| format!("{prefix}{name}.access-key and {prefix}{name}.secret-key");
        match self {
            Self::S3 => pair("s3"),
            Self::Oss => format!("{prefix}oss.accessKeyId and {prefix}oss.accessKeySecret"),
            Self::Cos => pair("cos"),
            Self::Obs => pair("obs"),
            Self::Gcs => format!("{prefix}gs.service-account-file or {prefix}gs.token"),
            Self::Azure => format!("{prefix}azure.account-key or {prefix}azure.sas-token"),
            Self::Hdfs => "HADOOP_USER_NAME".to_owned(),
        }
    }

    /// Whether it speaks S3's protocol, whose requests are signed with a pair of keys.
    pub fn is_like_s3(self) -> bool {
        matches!(self, Self::S3 | Self::Oss | Self::Cos | Self::Obs)
    }

    /// The cargo feature that this build would need in order to read the service.
    pub(super) fn missing_feature(self) -> Option<&'static str> {
        let (feature, is_built) = match self {
            Self::S3 | Self::Cos | Self::Obs => ("s3", cfg!(feature = "s3")),
            Self::Oss => ("oss", cfg!(feature = "oss")),
            Self::Gcs => ("gcs", cfg!(feature = "gcs")),
            Self::Azure => ("azure", cfg!(feature = "azure")),
            Self::Hdfs => ("hdfs", cfg!(feature = "hdfs")),
        };
        (!is_built).then_some(feature)
    }
}
