//! Dataflows against DataFusion's batch engine: after any changes, steps and restores, the changes
//! so far add up to the batch answer on the tables' present rows.

mod queries;
mod run;
mod stored;
mod tables;

use rand::prelude::*;

use self::run::{Run, check};
use self::tables::World;

/// `FLUSS_LIVE_QUERIES` sets how many are tried.
#[tokio::test]
async fn random_queries_equal_their_batch_answers() {
    let count = std::env::var("FLUSS_LIVE_QUERIES").map_or(150, |count| count.parse().unwrap());
    for seed in 0..count {
        let mut rng = StdRng::seed_from_u64(seed);
        check(&queries::random(&mut rng), &mut rng).await;
    }
}

#[tokio::test]
async fn every_aggregate_function_follows_changes() {
    let calls = [
        "count(*), count(b), count(DISTINCT s), sum(b), sum(DISTINCT b), sum(f), sum(d), avg(b), avg(d), avg(DISTINCT f)",
        "min(b), max(b), min(s), max(s), min(f), max(f), max(d), max(l), count(*) FILTER (WHERE b > 1), sum(f) FILTER (WHERE s = 'x')",
        "median(f), stddev(f), var_pop(b), corr(b, f), covar_pop(b, f), regr_count(b, f), approx_distinct(s), percentile_cont(f, 0.5)",
        "bool_and(b > 0), bool_or(b > 2), bit_and(b), bit_or(b), bit_xor(b)",
        "array_agg(b ORDER BY b), nth_value(b, 2 ORDER BY b)",
        "array_agg(DISTINCT s ORDER BY s DESC), string_agg(s, '-' ORDER BY s DESC)",
        "first_value(s ORDER BY b, s), last_value(s ORDER BY b, s), first_value(b ORDER BY b DESC) IGNORE NULLS",
    ];
    let mut rng = StdRng::seed_from_u64(1);
    for table in ["keyed", "log"] {
        for calls in calls {
            check(&format!("SELECT a, {calls} FROM {table} GROUP BY a"), &mut rng).await;
            check(&format!("SELECT {calls} FROM {table} WHERE a > 1"), &mut rng).await;
        }
        for sets in ["ROLLUP (a, s)", "CUBE (a, s)", "GROUPING SETS ((a), (a), (s), ())"] {
            check(
                &format!("SELECT a, s, grouping(a), count(*), max(b) FROM {table} GROUP BY {sets}"),
                &mut rng,
            )
            .await;
        }
    }
}

#[tokio::test]
async fn windows_and_interval_joins_only_append_and_end_as_the_batch_answer() {
    let window = "window_start, window_end";
    let mut queries = Vec::new();
    for view in ["tumbled", "hopped", "cumulated", "sessions"] {
        queries.extend([
            format!("SELECT {window}, a, count(*), max(b), count(DISTINCT s), median(f) FROM {view} GROUP BY {window}, a"),
            format!("SELECT * FROM (SELECT {window}, b, row_number() OVER (PARTITION BY {window} ORDER BY b) n FROM {view}) WHERE n <= 2"),
            format!("SELECT {window}, b, rank() OVER (PARTITION BY {window} ORDER BY b) FROM {view}"),
            format!(
                "SELECT * FROM (SELECT {window}, a, sum(b) FROM {view} GROUP BY {window}, a) x
                 FULL JOIN (SELECT {window}, b, count(*) FROM {view} GROUP BY {window}, b) y
                 ON x.window_start = y.window_start AND x.window_end = y.window_end AND x.a = y.b"
            ),
        ]);
    }
    for kind in ["INNER", "LEFT", "RIGHT", "FULL"] {
        queries.push(format!(
            "SELECT x.k, y.k FROM log x {kind} JOIN log y ON x.a = y.b AND y.ts BETWEEN x.ts - INTERVAL '2' SECOND AND x.ts + INTERVAL '5' SECOND"
        ));
    }
    for not in ["", "NOT"] {
        queries.push(format!(
            "SELECT k FROM log x WHERE {not} EXISTS (SELECT 1 FROM log y WHERE x.a = y.a AND y.ts > x.ts AND y.ts <= x.ts + INTERVAL '3' SECOND)"
        ));
    }
    for frame in
        ["", "ROWS 2 PRECEDING", "RANGE INTERVAL '4' SECOND PRECEDING", "ROWS UNBOUNDED PRECEDING"]
    {
        let over = format!("OVER (PARTITION BY a ORDER BY ts {frame})");
        queries.push(format!("SELECT k, sum(b) {over}, max(s) {over}, lag(b, 2) OVER (PARTITION BY a ORDER BY ts) FROM log"));
    }
    let mut rng = StdRng::seed_from_u64(2);
    for sql in queries {
        let (mut world, mut run) = (World::default(), Run::start(&sql, usize::MAX).await);
        assert!(!run.retracts, "{sql}");
        for _ in 0..8 {
            run.step(&world.change(&mut rng, 9), world.watermark());
            if rng.random_bool(0.3) {
                run.restore().await;
            }
        }
        let before = run.state_bytes();
        assert!(!run.rows().is_empty() && before > 0, "{sql}");
        run.step(&[], i64::MAX);
        assert_eq!(run.rows(), world.answer(&sql).await, "{sql}");
        assert_eq!(run.late_rows(), 0, "{sql}");
        assert!(run.state_bytes() < 32 || sql.contains("lag("), "{sql}");
    }
}

#[tokio::test]
async fn late_rows_are_dropped_and_counted_also_after_a_restore() {
    let sql = "SELECT window_end, count(*) FROM tumbled GROUP BY window_start, window_end";
    let (mut rng, mut run) = (StdRng::seed_from_u64(3), Run::start(sql, usize::MAX).await);
    let early = World::default().change(&mut rng, 30);
    run.step(&early, 3_600_000);
    let closed = run.rows();
    run.restore().await;
    run.step(&early, 3_600_000);
    assert_eq!(run.rows(), closed);
    assert_eq!(
        run.late_rows(),
        early.iter().find(|(name, _)| *name == "log").unwrap().1.num_rows() as u64
    );
}

#[tokio::test]
async fn state_beyond_the_memory_limit_gives_the_same_answers() {
    let mut rng = StdRng::seed_from_u64(4);
    for sql in [
        "SELECT k, count(*), max(s) FROM log GROUP BY k",
        "SELECT x.k, y.s FROM log x LEFT JOIN log y ON x.k = y.k + 1",
        "SELECT k, n FROM (SELECT k, max(b) n FROM log GROUP BY k) ORDER BY n, k LIMIT 5",
    ] {
        let (mut world, mut run) = (World::default(), Run::start(sql, 256 << 10).await);
        for round in 0..4 {
            if round == 2 {
                run.restore().await;
            }
            run.step(&world.change(&mut rng, 3000), 0);
        }
        assert!(run.spills() > 0, "{sql}");
        assert!(run.rows() == world.answer(sql).await, "{sql}");
    }
}

#[tokio::test]
async fn what_cannot_be_kept_current_is_refused_with_its_reason() {
    for (sql, words) in [
        ("SELECT k, now() FROM keyed", "now()"),
        ("SELECT sum(random()) FROM keyed", "random()"),
        ("SELECT k FROM log WHERE now() - ts > INTERVAL '1' HOUR", "mixes the present time"),
        ("SELECT k FROM log WHERE a = (SELECT a FROM keyed)", "several rows"),
        (
            "WITH RECURSIVE r(n) AS (SELECT a FROM keyed UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT * FROM r",
            "recursive",
        ),
    ] {
        let message = run::plan(sql, usize::MAX).await.err().unwrap().to_string();
        assert!(
            message.contains(words) && message.contains("cannot be kept current"),
            "{sql}: {message}"
        );
    }
}
