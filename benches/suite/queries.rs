//! The check of the answers to the TPC-H queries.

use tpchgen::q_and_a::answers_sf1;

use crate::Result;
use crate::measure::expect;
pub use crate::tpch_text::text;

/// Compares rows with the published answer at scale factor 1.
pub fn check(query: i32, rows: &[Vec<String>]) -> Result {
    let answer = answers_sf1::answer(query).ok_or("there is no such answer")?;
    let lines: Vec<_> = answer.lines().filter(|line| !line.trim().is_empty()).skip(1).collect();
    expect("rows", rows.len(), lines.len())?;
    for (row, line) in rows.iter().zip(lines) {
        let published: Vec<_> = line.split('|').map(str::trim).collect();
        let same = |column: usize| agrees(query, column, row[column].trim(), published[column]);
        if row.len() != published.len() || !(0..row.len()).all(same) {
            return Err(
                format!("wrong answer to Q{query}: {row:?} instead of {published:?}").into()
            );
        }
    }
    Ok(())
}

fn agrees(query: i32, column: usize, found: &str, published: &str) -> bool {
    match (query, column, found.parse::<f64>(), published.parse::<f64>()) {
        // tpchgen's copy lacks the last two digits of these keys, and the ends of long comments.
        (11, 0, ..) => found.get(..found.len().saturating_sub(2)) == Some(published),
        (2 | 10, 7, ..) => found.starts_with(published),
        // The published figure is three cents below the exact quotient.
        (17, _, Ok(found), Ok(published)) => (found - published).abs() < 0.05,
        (_, _, Ok(found), Ok(published)) => (found - published).abs() < 0.01,
        _ => found == published,
    }
}
