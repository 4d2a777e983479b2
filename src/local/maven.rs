//! Gets jars from the release or through Maven, and keeps them in the user's cache directory.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fluss_core::error::{Error, Result};

use crate::files::{self, cannot};

/// The jars of `group:artifact:version[:jar:classifier]` coordinates, without their dependencies.
///
/// Each is fetched once through `mvn`, and kept in the user's cache directory.
#[doc(hidden)]
pub fn maven_jars(coordinates: &[&str]) -> Result<Vec<PathBuf>> {
    coordinates.iter().map(|artifact| maven_jar(artifact, &|_| {})).collect()
}

pub(crate) fn maven_jar(artifact: &str, progress: &dyn Fn(&str)) -> Result<PathBuf> {
    let (group, name) = jar_name(artifact)?;
    let Some(shipped) = shipped(&name) else {
        return cached(group, &name, artifact, progress, |draft| {
            fetch(artifact, &["dependency:copy", &format!("-Dartifact={artifact}")], draft, draft)
        });
    };
    // A cluster keeps running from the copy when the release is upgraded or removed.
    cached(group, &name, artifact, &|_| {}, |draft| {
        fs::copy(&shipped, draft.join(&name)).map(drop).map_err(cannot("copy", &shipped))
    })
}

/// The jar of this name that a release has installed beside its `bin` folder.
fn shipped(name: &str) -> Option<PathBuf> {
    let program = std::env::current_exe().and_then(fs::canonicalize).ok()?;
    let jar = program.parent()?.parent()?.join("share/datafusion-fluss/jars").join(name);
    jar.is_file().then_some(jar)
}

/// The jars of `group:artifact:version` coordinates and of all that they need, kept under `name`.
pub(crate) fn maven_closure(
    name: &str,
    artifacts: &[&str],
    progress: &dyn Fn(&str),
) -> Result<Vec<PathBuf>> {
    let dir = cached("sets", name, name, progress, |draft| {
        let dependency = |artifact: &&str| {
            let tags = ["groupId", "artifactId", "version"].into_iter().zip(artifact.split(':'));
            let tags: Vec<_> = tags.map(|(tag, text)| format!("<{tag}>{text}</{tag}>")).collect();
            format!("<dependency>{}</dependency>", tags.concat())
        };
        let pom = format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId>\
             <artifactId>jars</artifactId><version>0</version><dependencies>{}</dependencies></project>",
            artifacts.iter().map(dependency).collect::<Vec<_>>().concat()
        );
        fs::write(draft.join("pom.xml"), pom).map_err(cannot("write in", draft))?;
        let goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"];
        fetch(name, &goal, draft, &draft.join(name))
    })?;
    let entries = fs::read_dir(&dir).map_err(cannot("list", &dir))?;
    let mut jars: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    jars.sort();
    Ok(jars)
}

/// The file or folder `name` in a folder of the cache. If it is missing, `make` makes it in an empty
/// folder, so that Maven finds no other pom.xml, and so that no other process sees half of it.
fn cached(
    folder: &str,
    name: &str,
    shown: &str,
    progress: &dyn Fn(&str),
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let cache = dirs::cache_dir()
        .ok_or_else(|| Error::not_found("there is no cache directory for jars. Set HOME."))?;
    let dir = cache.join("datafusion-fluss/jars").join(folder);
    let path = dir.join(name);
    if path.exists() {
        return Ok(path);
    }
    fs::create_dir_all(&dir).map_err(cannot("create", &dir))?;
    progress(&format!("Fetching {shown} through Maven (first run only)"));
    let _lock = files::lock(&dir, || {})?;
    if path.exists() {
        return Ok(path);
    }
    let draft = dir.join(format!(".{}", uuid::Uuid::new_v4()));
    fs::create_dir(&draft).map_err(cannot("create", &draft))?;
    let made = make(&draft)
        .and_then(|()| fs::rename(draft.join(name), &path).map_err(cannot("write", &path)));
    let _ = fs::remove_dir_all(&draft);
    made.map(|()| path)
}

/// The group of an artifact, and the name that Maven gives its file.
fn jar_name(artifact: &str) -> Result<(&str, String)> {
    let plain = |part: &&str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
    };
    let parts: Vec<&str> = artifact.split(':').collect();
    let valid = parts.iter().all(plain);
    match parts[..] {
        [group, id, version] if valid => Ok((group, format!("{id}-{version}.jar"))),
        [group, id, version, "jar", classifier] if valid => {
            Ok((group, format!("{id}-{version}-{classifier}.jar")))
        }
        _ => Err(Error::invalid(format!(
            "'{artifact}' is not a Maven artifact. Write group:artifact:version."
        ))),
    }
}

/// Runs a goal of Maven in `dir`, which copies jars `into` a folder.
fn fetch(artifact: &str, goal: &[&str], dir: &Path, into: &Path) -> Result<()> {
    let mut destination = std::ffi::OsString::from("-DoutputDirectory=");
    destination.push(into);
    let output = Command::new("mvn")
        .args(["-B", "-q"])
        .args(goal)
        .arg(destination)
        .current_dir(dir)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| match error.kind() {
            NotFound => Error::not_found(format!(
                "fetching {artifact} needs Maven, but there is no 'mvn' on PATH. Install it (`apt \
                 install maven`, `brew install maven`), or set FLUSS_HOME to a Fluss distribution."
            )),
            _ => Error::other(format!("cannot run 'mvn': {error}")),
        })?;
    if output.status.success() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let cause = text.lines().find_map(|line| Some(line.split_once("[ERROR] ")?.1));
    let cause = cause.or(text.lines().next()).unwrap_or("it gave no reason");
    Err(Error::unavailable(format!(
        "Maven could not fetch {artifact}: {}. Check the version, the network and \
         ~/.m2/settings.xml, or set FLUSS_HOME to a Fluss distribution.",
        cause.trim_end_matches(" -> [Help 1]").trim_end_matches('.')
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coordinates_cannot_leave_the_cache() {
        assert_eq!(jar_name("a.b:c:1.0").unwrap(), ("a.b", "c-1.0.jar".to_owned()));
        for bad in ["..:c:1", "a:c:../1", "a:c", "a:c:", ""] {
            assert!(jar_name(bad).is_err(), "{bad}");
        }
    }
}
