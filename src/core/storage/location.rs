//! Where a path points: this machine, or an object in a store.

use object_store::path::Path;

use super::access::{Access, Problem, explain};
use super::service::Service;
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Object {
    pub(super) service: Service,
    pub(super) scheme: String,
    /// All between `//` and the path: a bucket, an Azure container and host, or a name node.
    pub(super) bucket: String,
    pub(super) key: Path,
}

#[derive(Debug, PartialEq)]
pub(super) enum Location {
    Local(String),
    Object(Object),
}

impl Location {
    /// Paths are written as Hadoop prints them, without URI escapes, so `%`, `?` and `#` stand for
    /// themselves.
    pub(super) fn parse(path: &str, access: &dyn Access) -> Result<Self> {
        let (scheme, rest) = match path.split_once(':') {
            Some((scheme, rest)) if !scheme.contains('/') => (scheme, rest),
            _ => ("file", path),
        };
        let (authority, rest) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        if scheme.eq_ignore_ascii_case("file") {
            if !matches!(authority, "" | "localhost") || !rest.starts_with('/') {
                let cause = "not an absolute path on this machine";
                return Err(explain(access, Problem::NotAbsolute, cause));
            }
            return Ok(Self::Local(rest.to_owned()));
        }
        let Some(service) = Service::of(scheme) else {
            let cause = format!("files on '{scheme}' cannot be read");
            return Err(explain(access, Problem::UnknownScheme, cause));
        };
        if let Some(feature) = service.missing_feature() {
            return Err(Error::unsupported(format!(
                "this build cannot read files on '{scheme}'. Build datafusion-fluss with the \
                 cargo feature '{feature}'."
            )));
        }
        // `Path::from` would escape odd characters, and so name another object.
        let segments: Vec<_> = rest.split('/').filter(|segment| !segment.is_empty()).collect();
        let key = Path::parse(segments.join("/")).map_err(Error::storage)?;
        let (scheme, bucket) = (scheme.to_ascii_lowercase(), authority.to_owned());
        Ok(Self::Object(Object { service, scheme, bucket, key }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;
    use crate::storage::access::LocalOnly;

    #[test]
    fn other_schemes_are_refused_by_name() {
        let error = Location::parse("ftp://server/data/x", &LocalOnly).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("'ftp'"));
    }
}
