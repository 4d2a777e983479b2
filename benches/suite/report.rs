//! The Markdown tables, a row at a time.

use crate::Result;

pub const MIB: f64 = 1024.0 * 1024.0;

/// What our figure must be, beside the peer's.
#[derive(Clone, Copy)]
pub enum Target {
    /// The peer takes at least this many times as long.
    Faster(f64),
    /// Ours is at most this many times the peer's.
    AtMost(f64),
    /// The row only informs.
    Unset,
}

/// "Does not grow", with room for the allocator's noise.
pub const FLAT: Target = Target::AtMost(1.1);

pub fn heading(suite: &str) {
    println!("\n## {suite}\n\n| What | Ours | Peer | Ratio | Target | Result |");
    println!("|---|--:|--:|--:|---|---|");
}

/// A row of times, in seconds.
pub fn times(what: &str, ours: &Result<f64>, name: &str, peer: &Result<f64>, target: Target) {
    row(what, ours, name, peer, target, |seconds| match seconds {
        1.0.. => format!("{seconds:.2} s"),
        0.01.. => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{:.2} ms", seconds * 1e3),
    });
}

/// A row of sizes, in bytes.
pub fn sizes(what: &str, ours: &Result<f64>, name: &str, peer: &Result<f64>, target: Target) {
    row(what, ours, name, peer, target, |bytes| format!("{:.1} MiB", bytes / MIB));
}

/// The two figures of one measurement, each with its failure.
pub fn split(both: Result<(f64, f64)>) -> (Result<f64>, Result<f64>) {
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
    target: Target,
    unit: fn(f64) -> String,
) {
    let cell = |figure: &Result<f64>| match figure {
        Ok(figure) => unit(*figure),
        Err(error) => {
            eprintln!("{what}: {error}");
            "failed".to_owned()
        }
    };
    let verdict = |met: bool| if met { "met" } else { "MISSED" };
    let (ratio, result) = match (ours, peer, target) {
        (Ok(ours), Ok(peer), Target::Faster(least)) => {
            (format!("{:.2}× as fast", peer / ours), verdict(peer / ours >= least))
        }
        (Ok(ours), Ok(peer), Target::AtMost(most)) => {
            (format!("{:.3}×", ours / peer), verdict(ours / peer <= most))
        }
        (Ok(ours), Ok(peer), Target::Unset) => (format!("{:.3}×", ours / peer), ""),
        (Ok(_), Err(_), _) => (String::new(), "peer failed"),
        (Err(_), _, _) => (String::new(), "FAILED"),
    };
    let target = match target {
        Target::Faster(least) => format!("≥ {least}× as fast"),
        Target::AtMost(most) => format!("≤ {most}×"),
        Target::Unset => String::new(),
    };
    let (ours, peer) = (cell(ours), cell(peer));
    println!("| {what} | {ours} | {name}: {peer} | {ratio} | {target} | {result} |");
}
