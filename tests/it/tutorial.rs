//! Follows `docs/tutorial.md` with the real binary, and compares the outputs that the page shows.
//!
//! The language of a fenced block says what the test does with it:
//!
//! | Block | Meaning |
//! |---|---|
//! | `sql` | Statements for `fluss-sql` |
//! | `sh` | One shell command. A command that starts a stream is left running |
//! | `text` | All that the last `sql` or `sh` block printed |
//! | `csv` | The next lines that the running stream prints |
//! | `hocon` | A job file, whose first line is a comment with its name |
//! | `sh,no_run` | Starts or stops the local cluster. The tests' cluster stands in for it |

use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::{cluster, fluss_sql, within};

const PAGE: &str = include_str!("../../docs/tutorial.md");

/// A command as the reader would type it in `dir`, with `fluss-sql` on the path.
fn typed(language: &str, text: &str, dir: &Path, servers: &str) -> Command {
    let mut command =
        if language == "sql" { Command::from(fluss_sql()) } else { Command::new("sh") };
    // With `exec`, killing the child kills the command and not only its shell.
    let prefix = if language == "sql" { "" } else { "exec " };
    command.arg("-c").arg(format!("{prefix}{text}"));
    let bin = Path::new(env!("CARGO_BIN_EXE_fluss-sql")).parent().unwrap();
    let path = format!("{}:{}", bin.display(), env::var("PATH").unwrap());
    command.env("PATH", path).env_remove("FLUSS_PASSWORD");
    command.current_dir(dir).env("FLUSS_BOOTSTRAP_SERVERS", servers);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

#[tokio::test]
async fn tutorial_prints_what_its_page_shows() {
    let (servers, dir) = (cluster().bootstrap_servers(), tempfile::tempdir().unwrap());
    let page = PAGE.replace("127.0.0.1:9123", &servers);
    let (mut last_command, mut printed, mut compared) = ("", String::new(), 0);
    let mut stream: Option<(Child, Lines<BufReader<ChildStdout>>)> = None;
    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        match language {
            "sh" if text.contains("stop => 'never'") || text.contains("'streaming'") => {
                let mut command = typed(language, text, dir.path(), &servers);
                let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
                let lines = BufReader::new(child.stdout.take().unwrap()).lines();
                stream = Some((child, lines));
            }
            "sql" | "sh" => {
                let mut command = typed(language, text, dir.path(), &servers);
                let output = within(text, command.output()).await.unwrap();
                let errors = String::from_utf8_lossy(&output.stderr);
                assert!(output.status.success(), "{text}{errors}");
                (last_command, printed) = (text, String::from_utf8(output.stdout).unwrap());
            }
            "text" => {
                assert!(printed == text, "{last_command}printed\n{printed}and not\n{text}");
                compared += 1;
            }
            "csv" => {
                let (_, lines) = stream.as_mut().expect("no stream is running");
                for expected in text.lines() {
                    let line = within(expected, lines.next_line()).await.unwrap();
                    assert_eq!(line.as_deref(), Some(expected), "the stream's next line");
                }
            }
            "hocon" => {
                let name = text.lines().next().and_then(|line| line.strip_prefix("# "));
                fs::write(dir.path().join(name.expect("the file has no name")), text).unwrap();
            }
            "sh,no_run" => {}
            _ => panic!("the test cannot follow a block marked '{language}'"),
        }
    }
    assert!(compared > 0 && stream.is_some(), "the page shows no output, or no stream");
}
