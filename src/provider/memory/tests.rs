//! Under a small limit, every answer must be DataFusion's own without a limit.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::datasource::MemTable;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{Partitioning, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};

use super::feed::{Expr, Plan};
use super::size::Size;

const LIMIT: usize = 256 << 10;

/// Batches of `id`, `k` and a distinct `pad` of about `width` bytes.
fn table(rows: i64, width: usize, key: impl Fn(i64) -> Option<i64>) -> Vec<RecordBatch> {
    let ids: Vec<i64> = (0..rows).collect();
    let batch = |ids: &[i64]| {
        let keys: Int64Array = ids.iter().map(|id| key(*id)).collect();
        let pads = ids.iter().map(|id| format!("{}{}", id * 7919 % rows, "x".repeat(width)));
        RecordBatch::try_from_iter_with_nullable([
            ("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef, false),
            ("k", Arc::new(keys) as ArrayRef, true),
            ("pad", Arc::new(StringArray::from_iter_values(pads)) as ArrayRef, false),
        ])
        .unwrap()
    };
    ids.chunks(20).map(batch).collect()
}

fn dealt(batches: &[RecordBatch], partitions: usize) -> Vec<Vec<RecordBatch>> {
    let part = |first: usize| -> Vec<RecordBatch> {
        batches.iter().skip(first).step_by(partitions).cloned().collect()
    };
    (0..partitions).map(part).collect()
}

fn context(pool: Option<Arc<dyn MemoryPool>>) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(2);
    let Some(pool) = pool else { return SessionContext::new_with_config(config) };
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap();
    let ctx = SessionContext::new_with_config_rt(config, runtime);
    crate::install_planner(&ctx);
    ctx
}

fn greedy(limit: usize) -> SessionContext {
    context(Some(Arc::new(GreedyMemoryPool::new(limit))))
}

async fn rows(plan: &Plan, ctx: &SessionContext) -> Vec<String> {
    let mut rows = Vec::new();
    for batch in collect(Arc::clone(plan), ctx.task_ctx()).await.unwrap() {
        assert_eq!(batch.schema_ref().fields(), plan.schema().fields());
        for row in 0..batch.num_rows() {
            let cell = |column: &ArrayRef| array_value_to_string(column, row).unwrap();
            rows.push(batch.columns().iter().map(cell).collect::<Vec<_>>().join(","));
        }
    }
    rows
}

fn spills(plan: &Plan) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spill_count()).unwrap_or(0);
    own + plan.children().into_iter().map(spills).sum::<usize>()
}

async fn planned(ctx: &SessionContext, sql: &str) -> Plan {
    ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap()
}

fn register(ctx: &SessionContext, name: &str, batches: &[RecordBatch], partitions: usize) {
    let table = MemTable::try_new(batches[0].schema(), dealt(batches, partitions)).unwrap();
    ctx.register_table(name, Arc::new(table)).unwrap();
}

#[tokio::test]
async fn queries_ten_times_the_limit_spill_and_keep_their_answers() {
    let batches = table(2500, 1000, |id| (id % 50 > 0).then_some(id * 31 % 997));
    for sql in [
        "SELECT * FROM t ORDER BY k, id",
        "SELECT * FROM t ORDER BY pad DESC LIMIT 5 OFFSET 2400",
        "SELECT DISTINCT pad FROM t ORDER BY 1",
        "SELECT sum(n), count(*), max(pad) FROM (SELECT pad, count(*) n FROM t GROUP BY pad)",
        "SELECT id, row_number() OVER (PARTITION BY k ORDER BY pad) FROM t ORDER BY id",
        "SELECT a.id, b.id FROM t a JOIN t b ON a.pad = b.pad AND a.k <= b.k ORDER BY 1",
    ] {
        let unlimited = context(None);
        register(&unlimited, "t", &batches, 1);
        let expected = rows(&planned(&unlimited, sql).await, &unlimited).await;
        let fair = context(Some(Arc::new(FairSpillPool::new(LIMIT))));
        for (ctx, partitions) in [(greedy(LIMIT), 1), (greedy(LIMIT), 9), (fair, 3)] {
            register(&ctx, "t", &batches, partitions);
            let plan = planned(&ctx, sql).await;
            assert!(rows(&plan, &ctx).await == expected, "{sql}");
            assert!(spills(&plan) > 0, "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn inputs_that_spill_at_once_do_not_hang_a_repartitioning() {
    let batches = table(12_000, 1000, Some);
    for _ in 0..5 {
        let ctx = greedy(LIMIT);
        register(&ctx, "t", &batches, 16);
        let sql = "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY pad) n FROM t)";
        let plan = planned(&ctx, sql).await;
        let found = tokio::time::timeout(Duration::from_secs(120), rows(&plan, &ctx)).await;
        assert_eq!(found.unwrap(), ["12000"]);
    }
}

#[tokio::test]
async fn plan_that_fits_looks_the_same_and_does_not_spill() {
    let sql = "SELECT a.k, count(b.pad) FROM t a JOIN t b ON a.id = b.k GROUP BY a.k ORDER BY 1";
    let mut outcomes = Vec::new();
    let unlimited = context(None);
    crate::install_planner(&unlimited);
    for ctx in [unlimited, greedy(1 << 30)] {
        register(&ctx, "t", &table(200, 10, |id| Some(id / 2)), 2);
        let plan = planned(&ctx, sql).await;
        let text = displayable(&*plan).indent(false).to_string();
        outcomes.push((text, rows(&plan, &ctx).await, spills(&plan)));
    }
    assert_eq!(outcomes[0], outcomes[1]);
}

#[tokio::test]
async fn wide_rows_stay_in_small_batches() {
    let ctx = greedy(64 << 20);
    register(&ctx, "wide", &table(200, 30_000, Some), 2);
    register(&ctx, "few", &table(100, 0, |id| Some(id * 2)), 1);
    for (sql, count) in [
        ("SELECT * FROM wide ORDER BY pad", 200),
        ("SELECT * FROM wide WHERE id % 3 < 2", 134),
        ("SELECT DISTINCT pad FROM wide", 200),
        ("SELECT w.pad, f.id FROM few f JOIN wide w ON w.k = f.k", 100),
    ] {
        let batches = collect(planned(&ctx, sql).await, ctx.task_ctx()).await.unwrap();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), count, "{sql}");
        assert!(batches.iter().all(|batch| Size::of(batch).bytes < 1 << 20), "{sql}");
    }
}

fn column(name: &str, index: usize) -> Expr {
    Arc::new(Column::new(name, index))
}

fn source(batches: &[RecordBatch], partitions: usize) -> Plan {
    MemorySourceConfig::try_new_exec(&dealt(batches, partitions), batches[0].schema(), None)
        .unwrap()
}

/// `left.id` compared with `right.id`.
fn ids(operator: Operator) -> JoinFilter {
    let field = |name: &str| Field::new(name, DataType::Int64, false);
    JoinFilter::new(
        Arc::new(BinaryExpr::new(column("a", 0), operator, column("b", 1))),
        vec![
            ColumnIndex { index: 0, side: JoinSide::Left },
            ColumnIndex { index: 0, side: JoinSide::Right },
        ],
        Arc::new(Schema::new(vec![field("a"), field("b")])),
    )
}

fn without_pads(left: &Plan, right: &Plan, join_type: JoinType) -> Option<Vec<usize>> {
    let (schema, _) = build_join_schema(&left.schema(), &right.schema(), &join_type);
    Some((0..schema.fields().len()).filter(|at| schema.field(*at).name() != "pad").collect())
}

fn hash_join(left: Plan, right: Plan, join_type: JoinType) -> HashJoinExecBuilder {
    let columns = without_pads(&left, &right, join_type);
    HashJoinExecBuilder::new(left, right, vec![(column("k", 1), column("k", 1))], join_type)
        .with_partition_mode(PartitionMode::CollectLeft)
        .with_projection(columns)
}

/// Checks that the join spills and gives the rows that it gives in memory. Returns them as emitted.
async fn check(join: impl Fn() -> Plan) -> Vec<String> {
    let mut expected = rows(&join(), &context(None)).await;
    let (ctx, plan) = (greedy(LIMIT), super::node::wrap(join()).unwrap());
    let emitted = rows(&plan, &ctx).await;
    let text = displayable(&*plan).indent(false).to_string();
    let mut found = emitted.clone();
    found.sort();
    expected.sort();
    assert!(found == expected, "{text}");
    assert!(plan.metrics().unwrap().spill_count() > Some(0), "{text}");
    emitted
}

#[tokio::test]
async fn every_kind_of_join_gives_the_same_rows_from_disk() {
    // One key has more rows than fit, on each side.
    let key = |id: i64, step: i64| match id % 10 {
        0 => None,
        1..=4 => Some(-1),
        _ => Some(id * step % 101),
    };
    let (left, right) = (table(100, 8000, |id| key(id, 1)), table(80, 8000, |id| key(id, 3)));
    let hashed = |input: Plan| -> Plan {
        let by_key = Partitioning::Hash(vec![column("k", 1)], 2);
        Arc::new(RepartitionExec::try_new(input, by_key).unwrap())
    };
    for join_type in [
        JoinType::Inner,
        JoinType::Left,
        JoinType::Right,
        JoinType::Full,
        JoinType::LeftSemi,
        JoinType::RightSemi,
        JoinType::LeftAnti,
        JoinType::RightAnti,
        JoinType::LeftMark,
        JoinType::RightMark,
    ] {
        check(|| {
            let join = hash_join(source(&left, 1), source(&right, 3), join_type);
            join.with_filter(Some(ids(Operator::Gt))).build_exec().unwrap()
        })
        .await;
        check(|| {
            let join = hash_join(source(&left, 1), source(&right, 1), join_type);
            join.with_null_equality(NullEquality::NullEqualsNull).build_exec().unwrap()
        })
        .await;
        check(|| {
            let (left, right) = (hashed(source(&left, 2)), hashed(source(&right, 2)));
            let join = hash_join(left, right, join_type).with_filter(Some(ids(Operator::Lt)));
            join.with_partition_mode(PartitionMode::Partitioned).build_exec().unwrap()
        })
        .await;
        check(|| -> Plan {
            let (left, right) = (source(&left[1..], 1), source(&right, 2));
            let (filter, columns) =
                (Some(ids(Operator::Eq)), without_pads(&left, &right, join_type));
            Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &join_type, columns).unwrap())
        })
        .await;
    }
}

#[tokio::test]
async fn cross_join_gives_the_same_rows_from_disk() {
    let (left, right) = (table(100, 8000, Some), table(3, 0, Some));
    let found =
        check(|| -> Plan { Arc::new(CrossJoinExec::new(source(&left, 1), source(&right, 2))) })
            .await;
    assert_eq!(found.len(), 300);
}

#[tokio::test]
async fn not_in_sees_a_null_or_an_empty_subquery_in_every_part() {
    let left = table(100, 8000, |id| (id % 10 > 0).then_some(id));
    let empty = vec![table(1, 0, Some)[0].slice(0, 0)];
    for (right, count) in
        [(table(2, 0, Some), 89), (table(50, 0, |id| (id != 33).then_some(id)), 0), (empty, 100)]
    {
        let found = check(|| {
            let join = hash_join(source(&left, 1), source(&right, 2), JoinType::LeftAnti);
            join.with_null_aware(true).build_exec().unwrap()
        })
        .await;
        assert_eq!(found.len(), count);
    }
}

#[tokio::test]
async fn join_from_disk_keeps_the_order_of_its_probe_side() {
    let (left, right) = (table(100, 8000, Some), table(100, 0, |id| Some(99 - id)));
    let found = check(|| {
        let by_id = LexOrdering::new([PhysicalSortExpr::new_default(column("id", 0))]).unwrap();
        let sorted: Plan = Arc::new(SortExec::new(by_id, source(&right, 1)));
        let sorted = super::node::wrap(sorted).unwrap();
        hash_join(source(&left, 1), sorted, JoinType::Inner).build_exec().unwrap()
    })
    .await;
    let expected: Vec<_> = (0..100).map(|id| format!("{0},{0},{id},{0}", 99 - id)).collect();
    assert_eq!(found, expected);
}
