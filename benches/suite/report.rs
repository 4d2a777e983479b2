//! The Markdown tables, a row at a time.

use crate::Result;
use crate::measure::Cost;

const MIB: f64 = 1024.0 * 1024.0;

pub fn heading(suite: &str) {
    println!("\n## {suite}\n\n| What | Ours | Peer | Ratio |\n|---|--:|--:|--:|");
}

/// A row of times in seconds, with our time as a multiple of the peer's.
pub fn times(what: &str, ours: &Result<f64>, name: &str, peer: &Result<f64>) {
    row(what, ours, name, peer, show_time, multiple);
}

/// A row like those of [`times`], with the CPU time that was taken, and by whom.
pub fn costs(what: &str, ours: &Result<Cost>, name: &str, peer: &Result<Cost>) {
    let show = |cost: &Result<Cost>| match cost {
        Ok(Cost { seconds, own_cpu, server_cpu }) => {
            let [time, own, server] = [seconds, own_cpu, server_cpu].map(|time| show_time(*time));
            format!("{time} (CPU {own}, Fluss's {server})")
        }
        Err(error) => cell(what, &Err(error.to_string().into()), show_time),
    };
    let ratio = match (ours, peer) {
        (Ok(ours), Ok(peer)) => multiple(ours.seconds, peer.seconds),
        _ => String::new(),
    };
    println!("| {what} | {} | {name}: {} | {ratio} |", show(ours), show(peer));
}

/// A row of times in seconds, with our speed as a multiple of the peer's.
pub fn speeds(what: &str, ours: &Result<f64>, name: &str, peer: &Result<f64>) {
    row(what, ours, name, peer, show_time, |ours, peer| format!("{:.2}× as fast", peer / ours));
}

/// A row of sizes in bytes, with our size as a multiple of the peer's.
pub fn sizes(what: &str, ours: &Result<f64>, name: &str, peer: &Result<f64>) {
    row(what, ours, name, peer, show_size, multiple);
}

/// A row with one time in seconds, and no peer.
pub fn time(what: &str, ours: &Result<f64>) {
    println!("| {what} | {} | | |", cell(what, ours, show_time));
}

/// A row with one size in bytes, and no peer.
pub fn size(what: &str, ours: &Result<f64>) {
    println!("| {what} | {} | | |", cell(what, ours, show_size));
}

/// Separates the two figures of one measurement. If it failed, both get its error.
pub fn separate<A, B>(both: Result<(A, B)>) -> (Result<A>, Result<B>) {
    match both {
        Ok((first, second)) => (Ok(first), Ok(second)),
        Err(error) => (Err(error.to_string().into()), Err(error)),
    }
}

fn row(
    what: &str,
    ours: &Result<f64>,
    name: &str,
    peer: &Result<f64>,
    unit: fn(f64) -> String,
    ratio: fn(f64, f64) -> String,
) {
    let ratio = match (ours, peer) {
        (Ok(ours), Ok(peer)) => ratio(*ours, *peer),
        _ => String::new(),
    };
    let (ours, peer) = (cell(what, ours, unit), cell(what, peer, unit));
    println!("| {what} | {ours} | {name}: {peer} | {ratio} |");
}

/// The text of a figure. The cause of a failure goes to stderr.
fn cell(what: &str, figure: &Result<f64>, unit: fn(f64) -> String) -> String {
    match figure {
        Ok(figure) => unit(*figure),
        Err(error) => {
            eprintln!("{what}: {error}");
            "FAILED".to_owned()
        }
    }
}

fn multiple(ours: f64, peer: f64) -> String {
    format!("{:.3}×", ours / peer)
}

fn show_time(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        0.01.. => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{:.2} ms", seconds * 1e3),
    }
}

fn show_size(bytes: f64) -> String {
    format!("{:.1} MiB", bytes / MIB)
}
