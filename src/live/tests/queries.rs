//! Random queries. Every relation has the columns `a` and `b`, which are numbers, and `s`, a text,
//! so any can stand inside any other. Each has one right answer, whatever the order of its rows.

use rand::prelude::*;

/// Shapes of a relation, in which `X` and `Y` stand for others.
const SHAPES: &[&str] = &[
    "SELECT b AS a, a + 1 AS b, s FROM X x WHERE a <> b OR s = 'x'",
    "SELECT a, b, s FROM X x UNION ALL SELECT b, a, s FROM Y y",
    "SELECT a, b, s FROM X x {UNION|INTERSECT|EXCEPT} SELECT a, b, s FROM Y y",
    "SELECT DISTINCT a, b % 2 AS b, s FROM X x",
    "SELECT DISTINCT ON (a) a, b, s FROM X x ORDER BY a, b, s",
    "SELECT a, {count(*)|sum(b)|min(b)|max(b)|count(DISTINCT b)|sum(b) FILTER (WHERE s = 'y')} AS b, max(s) AS s FROM X x GROUP BY a {|HAVING count(*) > 1}",
    "SELECT count(b) AS a, {max(a)|sum(a)|count(DISTINCT a)} AS b, min(s) AS s FROM X x",
    "SELECT x.a, y.b, coalesce(x.s, y.s) AS s FROM X x {INNER|LEFT|RIGHT|FULL} JOIN Y y ON {x.a = y.a|x.a = y.b AND x.b < y.a|x.a = y.a AND x.s = y.s|x.a > y.b + 1|(x.a IS NOT DISTINCT FROM y.a)}",
    "SELECT * FROM X x WHERE {|NOT} EXISTS (SELECT 1 FROM Y y WHERE {x.a = y.a|x.a = y.a AND x.b <> y.b|y.b > 3})",
    "SELECT * FROM X x WHERE {|s = 'x' OR} a {|NOT} IN (SELECT b FROM Y y {|WHERE a > 1})",
    "SELECT * FROM X x WHERE b {>|<=|=|<|>=} (SELECT {max(a)|count(*)|min(b)} FROM Y y {|WHERE y.a = x.a})",
    "SELECT a, (SELECT count(*) FROM Y y WHERE y.a = x.b) AS b, s FROM X x",
    "SELECT a, {b|CAST(n AS BIGINT)} AS b, s FROM (SELECT *, row_number() OVER (PARTITION BY a ORDER BY b {ASC|DESC}, s) AS n FROM X x) WHERE n {= 1|<= 2|< 4|= 2}",
    "SELECT a, CAST({rank()|dense_rank()|sum(b)|count(*)|lag(b)|lead(b, 2)|row_number()|max(b)} OVER ({PARTITION BY a|PARTITION BY a % 2|} ORDER BY b, a, s) AS BIGINT) AS b, s FROM X x",
    "SELECT a, sum(b) OVER (PARTITION BY s) AS b, s FROM X x",
    "SELECT * FROM X x ORDER BY b {ASC|DESC}, a, s LIMIT {1|3|3 OFFSET 2}",
];

const LEAVES: &[&str] = &[
    "SELECT a, b, s FROM {keyed|wal|log}",
    "SELECT k AS a, b, s FROM {keyed|wal}",
    "SELECT a, k % 5 AS b, s FROM {keyed|log} WHERE b > 0",
    "SELECT a, unnest(l) AS b, s FROM {keyed|log}",
    "SELECT * FROM {(SELECT a, b, s FROM keyed)|(VALUES (1, 2, 'x'), (2, NULL, 'y'), (1, 2, 'x')) v(a, b, s)}",
];

/// `text` with one of each set of choices.
fn choose(text: &str, rng: &mut StdRng) -> String {
    let Some((before, (choices, after))) =
        text.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return text.to_owned();
    };
    format!("{before}{}{}", choices.split('|').choose(rng).unwrap(), choose(after, rng))
}

fn relation(depth: usize, rng: &mut StdRng) -> String {
    let shape = choose(if depth == 0 { LEAVES } else { SHAPES }.choose(rng).unwrap(), rng);
    let word = |word: &str| match word {
        "X" => format!("({})", relation(depth - 1, rng)),
        "Y" => format!("({})", relation(rng.random_range(0..depth), rng)),
        other => other.to_owned(),
    };
    shape.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

pub(super) fn random(rng: &mut StdRng) -> String {
    relation(rng.random_range(1..=3), rng)
}
