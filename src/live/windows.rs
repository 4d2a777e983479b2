//! `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`, as plans of DataFusion's own nodes. So they run in a
//! batch query as they are, and a dataflow knows them by their functions.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit, TimestampMillisecondType};
use chrono::{DateTime, TimeZone};
use datafusion::common::{Column, Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, PartitionEvaluator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowUDF, WindowUDFImpl,
};
use fluss_core::error::{Error, Result};

use crate::time::{Role, Timing, millis, wall_time};

const COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];
const WALL: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);
/// The most windows that a row may fall in.
const MAX_OVERLAP: i64 = 100_000;

/// A length of time that is the same whenever it is added, in whole milliseconds.
pub fn length(value: &ScalarValue) -> Option<i64> {
    let (days, nanos) = match value {
        ScalarValue::IntervalMonthDayNano(Some(it)) if it.months == 0 => (it.days, it.nanoseconds),
        ScalarValue::IntervalDayTime(Some(it)) => (it.days, i64::from(it.milliseconds) * 1_000_000),
        _ => return None,
    };
    (nanos % 1_000_000 == 0).then(|| i64::from(days) * 86_400_000 + nanos / 1_000_000)
}

/// How time is cut into windows. All lengths are in milliseconds.
#[derive(Debug, Clone)]
pub enum Windows {
    Grid(Grid),
    /// Rows of the same keys that follow each other within the gap.
    Session {
        gap: i64,
        keys: Vec<Expr>,
    },
}

/// Windows that end at every `step`. They last for `size`, or if they cumulate, begin at every `size`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Grid {
    pub step: i64,
    pub size: i64,
    pub offset: i64,
    pub cumulates: bool,
}

impl Grid {
    fn floor(self, time: i64, unit: i64) -> i64 {
        time.saturating_sub(time.saturating_sub(self.offset).rem_euclid(unit))
    }

    /// The ends of the windows that hold `time`, the latest first.
    fn ends(self, time: i64) -> impl Iterator<Item = i64> {
        let last = self
            .floor(time, if self.cumulates { self.size } else { self.step })
            .saturating_add(self.size);
        std::iter::successors(Some(last), move |end| end.checked_sub(self.step))
            .take_while(move |end| *end > time)
    }

    fn start(self, end: i64) -> i64 {
        if self.cumulates {
            self.floor(end.saturating_sub(1), self.size)
        } else {
            end.saturating_sub(self.size)
        }
    }
}

/// `rows` with the columns `window_start`, `window_end` and `window_time`, once for each window that
/// the column `time` falls in. Windows of a `TIMESTAMP_LTZ` follow the wall clocks of `zone`.
pub fn windowed(
    rows: LogicalPlan,
    time: Expr,
    windows: Windows,
    zone: &str,
) -> Result<LogicalPlan> {
    if let Some(name) =
        COLUMNS.iter().find(|name| rows.schema().has_column_with_unqualified_name(name))
    {
        return Err(Error::invalid(format!(
            "its input has a column '{name}' already: rename that in a subquery"
        )));
    }
    let zone = match time.get_type(rows.schema())? {
        DataType::Timestamp(_, own) => own.map(|_| zone.to_owned()),
        _ => return Err(Error::invalid(format!("{time} must be a TIMESTAMP or a TIMESTAMP_LTZ"))),
    };
    let own: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
    let with = |more: Vec<Expr>| own.iter().cloned().chain(more);
    let [start, end] = [0, 1].map(|at| Expr::Column(Column::from_name(COLUMNS[at])));
    let rows = LogicalPlanBuilder::from(rows).filter(time.clone().is_not_null())?;
    let wall = Part::Wall(zone.clone()).of(time);
    let (rows, start) = match windows {
        Windows::Grid(grid @ Grid { step, size, cumulates, .. }) => {
            if step <= 0
                || size <= 0
                || (cumulates && size % step != 0)
                || size / step > MAX_OVERLAP
            {
                return Err(Error::invalid(format!(
                    "its lengths must be above zero, a cumulating window's size a multiple of its step, \
                     and no row in more than {MAX_OVERLAP} windows"
                )));
            }
            let rows = match step == size {
                true => rows.project(with(vec![Part::End(grid).of(wall).alias(COLUMNS[1])]))?,
                false => rows
                    .project(with(vec![Part::Ends(grid).of(wall).alias(COLUMNS[1])]))?
                    .unnest_column(Column::from_name(COLUMNS[1]))?,
            };
            (rows, Part::Start(grid).of(end.clone()).alias(COLUMNS[0]))
        }
        Windows::Session { gap: ..=0, .. } => {
            return Err(Error::invalid("its gap must be above zero"));
        }
        Windows::Session { gap, keys } => {
            let edges = [Edge::Start, Edge::End].map(|edge| {
                let signature = Signature::any(1, Volatility::Immutable);
                let function = WindowUDF::from(SessionEdge {
                    name: format!("session_{edge}_{gap}"),
                    edge,
                    gap,
                    signature,
                });
                let mut call = WindowFunction::new(Arc::new(function), vec![wall.clone()]);
                (call.params.partition_by, call.params.order_by) =
                    (keys.clone(), vec![wall.clone().sort(true, false)]);
                Expr::from(call).alias(COLUMNS[edge as usize])
            });
            (rows.window(edges)?, start)
        }
    };
    Ok(rows
        .project(with(vec![start, end.clone(), Part::Last(zone).of(end).alias(COLUMNS[2])]))?
        .build()?)
}

/// A step from a row's time to its windows' columns.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Part {
    /// A time in milliseconds, as the wall clocks of the zone show it if it is an instant.
    Wall(Option<String>),
    /// From such a time, the end of its one window, or a list of the ends of its windows.
    End(Grid),
    Ends(Grid),
    /// From an end, its window's start.
    Start(Grid),
    /// From an end, its window's last millisecond, as an instant if there is a zone.
    Last(Option<String>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PartFunction {
    name: String,
    part: Part,
    signature: Signature,
}

impl Part {
    /// The name holds all that the part depends on, because a checkpoint is known by its plan's text.
    fn of(self, time: Expr) -> Expr {
        let grid = |Grid { step, size, offset, cumulates }| {
            format!("{}_{step}_{size}_{offset}", if cumulates { "cumulate" } else { "hop" })
        };
        let zone = |zone: &Option<String>| {
            zone.as_ref().map(|zone| format!("_in_{zone}")).unwrap_or_default()
        };
        let name = match &self {
            Self::Wall(own) => format!("wall_time{}", zone(own)),
            Self::End(own) | Self::Ends(own) => format!("end_of_{}", grid(*own)),
            Self::Start(own) => format!("start_of_{}", grid(*own)),
            Self::Last(own) => format!("last_moment{}", zone(own)),
        };
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::from(PartFunction { name, part: self, signature }).call(vec![time])
    }

    fn compute(&self, times: &Int64Array) -> Result<ArrayRef> {
        let map = |each: &dyn Fn(i64) -> i64| times.unary::<_, TimestampMillisecondType>(each);
        Ok(match self {
            Self::Wall(None) => Arc::new(times.reinterpret_cast::<TimestampMillisecondType>()),
            Self::Wall(Some(zone)) => {
                let zone = zone.parse()?;
                Arc::new(map(&|instant| wall_time(instant, zone)))
            }
            Self::End(grid) => {
                Arc::new(map(&|time| grid.floor(time, grid.size).saturating_add(grid.size)))
            }
            Self::Start(grid) => Arc::new(map(&|end| grid.start(end))),
            Self::Last(None) => Arc::new(map(&|end| end.saturating_sub(1))),
            Self::Last(Some(zone)) => {
                let zone = zone.parse()?;
                Arc::new(map(&|end| last_instant(end, zone)).with_timezone("UTC"))
            }
            Self::Ends(grid) => {
                let mut ends = Vec::new();
                let lengths = times.iter().map(|time| {
                    let before = ends.len();
                    ends.extend(time.into_iter().flat_map(|time| grid.ends(time)));
                    ends.len() - before
                });
                let offsets = OffsetBuffer::from_lengths(lengths.collect::<Vec<_>>());
                let ends =
                    Arc::new(Int64Array::from(ends).reinterpret_cast::<TimestampMillisecondType>());
                Arc::new(ListArray::try_new(
                    Arc::new(Field::new_list_field(WALL, true)),
                    offsets,
                    ends,
                    None,
                )?)
            }
        })
    }
}

/// The last instant at which the wall clocks of `zone` show a time before `end`. If they skip that
/// time, the instant is taken by the offset from before.
fn last_instant(end: i64, zone: Tz) -> i64 {
    let (wall, day_before) = (end.saturating_sub(1), end.saturating_sub(86_400_000));
    let shown = DateTime::from_timestamp_millis(wall)
        .and_then(|it| zone.from_local_datetime(&it.naive_utc()).latest());
    shown.map_or_else(
        || wall.saturating_sub(wall_time(day_before, zone) - day_before),
        |it| it.timestamp_millis(),
    )
}

impl ScalarUDFImpl for PartFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(match self.part {
            Part::Ends(_) => DataType::new_list(WALL, true),
            Part::Last(Some(_)) => DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
            _ => WALL,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        Ok(ColumnarValue::Array(
            self.part.compute(&millis(&call.args[0].to_array(call.number_rows)?)?)?,
        ))
    }
}

/// The timing of the result of `function`, if that is a step towards a window's columns.
pub(crate) fn timing_after(function: &ScalarUDF, argument: Timing) -> Option<Timing> {
    let is_instant = matches!(argument.role, Role::Instant | Role::WindowTime);
    Some(match &function.inner().downcast_ref::<PartFunction>()?.part {
        Part::Wall(zone) if is_instant => Timing {
            zone: zone.clone().filter(|zone| zone != "UTC").or(argument.zone),
            role: Role::Instant,
            ..argument
        },
        Part::End(_) | Part::Ends(_) if is_instant => {
            Timing { lag: argument.lag - 1, role: Role::WindowEnd, ..argument }
        }
        Part::Start(_) if argument.role == Role::WindowEnd => {
            Timing { role: Role::WindowStart, ..argument }
        }
        Part::Last(zone) if argument.role == Role::WindowEnd => Timing {
            lag: argument.lag + 1,
            role: Role::WindowTime,
            zone: argument.zone.filter(|_| zone.is_none()),
            ..argument
        },
        _ => return None,
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Edge {
    Start,
    End,
}

impl Edge {
    pub(crate) fn of(self, (start, end): (i64, i64)) -> i64 {
        if self == Self::Start { start } else { end }
    }
}

impl std::fmt::Display for Edge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Start { "start" } else { "end" })
    }
}

/// The start or the end of each row's session, among rows in the order of their times.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SessionEdge {
    name: String,
    pub(crate) edge: Edge,
    pub(crate) gap: i64,
    signature: Signature,
}

impl WindowUDFImpl for SessionEdge {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> DataFusionResult<FieldRef> {
        Ok(Arc::new(Field::new(arguments.name(), WALL, true)))
    }
}

impl PartitionEvaluator for SessionEdge {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], _: usize) -> DataFusionResult<ArrayRef> {
        let times = millis(&arguments[0])?;
        let sessions = times.values().chunk_by(|a, b| *b <= a.saturating_add(self.gap));
        let edges = sessions.flat_map(|times| {
            let window = (times[0], times[times.len() - 1].saturating_add(self.gap));
            std::iter::repeat_n(self.edge.of(window), times.len())
        });
        let edges = Int64Array::new(edges.collect(), times.nulls().cloned());
        Ok(Arc::new(edges.reinterpret_cast::<TimestampMillisecondType>()))
    }
}
