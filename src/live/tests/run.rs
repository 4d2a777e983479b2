//! A dataflow that is stepped by hand, and the rows that its changes add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::collect;
use fluss_core::error::Result;
use fluss_core::source::RowKind;
use rand::prelude::*;
use tempfile::TempDir;

use super::tables::{World, lines, live_context};
use crate::run::{Saved, Slot, Steps, Store};
use crate::time::Times;
use crate::{Changes, Dataflow, Planner, Scope, Settings};

pub(super) async fn plan(sql: &str, memory: usize) -> Result<Dataflow> {
    let (state, settings) = (live_context(memory).await.state(), Settings::default());
    let planner = Planner {
        state: &state,
        settings: &settings,
        scope: Scope::Streaming,
        is_resumable: false,
    };
    planner.dataflow(&planner.optimize(&state.create_logical_plan(sql).await?)?, None).await
}

pub(super) struct Run {
    sql: String,
    memory: usize,
    dir: TempDir,
    dataflow: Dataflow,
    steps: Option<Steps>,
    pub(super) retracts: bool,
    /// Each row of the result with its key, and how often it is there.
    rows: BTreeMap<(String, String), usize>,
}

impl Run {
    pub(super) async fn start(sql: &str, memory: usize) -> Self {
        let dataflow = plan(sql, memory).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let (dir, retracts) = (tempfile::tempdir().unwrap(), dataflow.retracts);
        let mut run = Self {
            sql: sql.to_owned(),
            memory,
            dir,
            dataflow,
            steps: None,
            retracts,
            rows: BTreeMap::new(),
        };
        let Some(mut graph) = run.dataflow.graph.take() else { return run };
        let (bounded, task) = (std::mem::take(&mut graph.bounded), Arc::clone(&graph.task));
        let times = Times { watermarks: vec![i64::MIN; run.dataflow.inputs.len()], clock: 0 };
        let mut steps = Steps::new(
            graph,
            Arc::clone(&run.dataflow.schema),
            times,
            Some((&run.dir.path().join("s"), None)),
        )
        .unwrap();
        for (node, plan) in bounded {
            for rows in collect(plan, Arc::clone(&task)).await.unwrap() {
                steps.load(node, &rows).unwrap().into_iter().for_each(|changes| run.add(&changes));
            }
        }
        run.steps = Some(steps);
        run
    }

    /// Goes on as a new process would.
    pub(super) async fn restore(&mut self) {
        let Some(mut steps) = self.steps.take() else { return };
        let (end, times) = (steps.seal().unwrap().unwrap().end, steps.times().clone());
        drop(steps);
        let again = plan(&self.sql, self.memory).await.unwrap();
        assert_eq!(again.description, self.dataflow.description);
        self.steps = Some(
            Steps::new(
                again.graph.unwrap(),
                again.schema,
                times,
                Some((&self.dir.path().join("s"), Some(end))),
            )
            .unwrap(),
        );
    }

    /// Replaces the state by that of a job's checkpoint in `dir`.
    pub(super) async fn restore_from(&mut self, dir: &Path, slot: usize) {
        let again = plan(&self.sql, self.memory).await.unwrap();
        let store = Store::inspect(dir, &again.description);
        let operators = Saved::load(&store, slot).unwrap().unwrap().operators.unwrap();
        let watermarks = operators.watermarks.iter().map(|input| input[0]).collect();
        let (times, stem) =
            (Times { watermarks, clock: operators.clock }, store.path(Slot::Sink(slot)));
        let journal = Some((stem.as_path(), Some(operators.journal)));
        self.steps = Some(Steps::new(again.graph.unwrap(), again.schema, times, journal).unwrap());
    }

    /// Takes each table's changes in two batches, and moves the watermark.
    pub(super) fn step(&mut self, tables: &[(&str, RecordBatch)], watermark: i64) {
        let mut branched = Vec::new();
        for (name, rows) in tables {
            let middle = rows.num_rows() / 2;
            for rows in [rows.slice(0, middle), rows.slice(middle, rows.num_rows() - middle)] {
                for (number, branch) in self.dataflow.branches.iter().enumerate() {
                    let input = &self.dataflow.inputs[branch.input];
                    if input.source.name() == format!("db.{name}$log") {
                        branched.push((
                            number,
                            branch
                                .apply(
                                    rows.project(input.demand.projection.as_ref().unwrap())
                                        .unwrap(),
                                )
                                .unwrap(),
                        ));
                    }
                }
            }
        }
        let now = Times { watermarks: vec![watermark; self.dataflow.inputs.len()], clock: 1 };
        let changes = match &mut self.steps {
            Some(steps) => steps
                .step(branched, now, false)
                .unwrap_or_else(|error| panic!("{}: {error}", self.sql)),
            None => branched.into_iter().map(|(_, changes)| changes).collect(),
        };
        changes.iter().for_each(|changes| self.add(changes));
        let keys: BTreeSet<_> = self.rows.keys().map(|(_, key)| key).collect();
        assert!(
            self.dataflow.key.is_none() || keys.len() == self.rows().len(),
            "a key repeats: {}",
            self.sql
        );
    }

    fn add(&mut self, Changes { rows, kinds }: &Changes) {
        let keys = lines(&rows.project(self.dataflow.key.as_deref().unwrap_or_default()).unwrap());
        for (row, kind) in
            lines(rows).into_iter().zip(keys).zip(RowKind::from_column(kinds).unwrap())
        {
            assert!(self.retracts || kind == RowKind::Insert, "{kind} from {}", self.sql);
            let before = self.rows.remove(&row).unwrap_or(0);
            assert!(
                kind.adds() || before > 0,
                "{kind} of {row:?}, which is not there: {}",
                self.sql
            );
            let after = if kind.adds() { before + 1 } else { before - 1 };
            self.rows.extend((after > 0).then_some((row, after)));
        }
    }

    pub(super) fn rows(&self) -> Vec<String> {
        self.rows.iter().flat_map(|((row, _), count)| vec![row.clone(); *count]).collect()
    }

    pub(super) fn state_bytes(&self) -> u64 {
        self.steps.iter().flat_map(Steps::progress).map(|it| it.state_bytes).sum()
    }

    pub(super) fn late_rows(&self) -> u64 {
        self.steps.iter().flat_map(Steps::progress).map(|it| it.late_rows).sum()
    }

    pub(super) fn spills(&self) -> u64 {
        self.steps.as_ref().map_or(0, Steps::spills)
    }
}

pub(super) async fn check(sql: &str, rng: &mut StdRng) {
    let (mut world, mut run) = (World::default(), Run::start(sql, usize::MAX).await);
    for round in 0..9 {
        let most = if round == 0 { 0 } else { *[1, 3, 8].choose(rng).unwrap() };
        run.step(&world.change(rng, most), i64::MIN);
        if round % 4 == 0 {
            assert_eq!(
                run.rows(),
                world.answer(sql).await,
                "round {round} of {sql}\n{}",
                run.dataflow.description
            );
        }
        if rng.random_bool(0.15) {
            run.restore().await;
        }
    }
}
