//! Which expressions follow a watermark, and how far behind it.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use fluss_core::error::Result;

use super::builder::Builder;
use super::rel::Rel;
use crate::operators::{Agenda, Closing};
use crate::tables::{RowTime, is_proctime};
use crate::time::{Role, Timing};
use crate::windows::{length, timing_after};

impl Builder<'_> {
    pub(super) fn timing(&mut self, expr: &Expr, rel: &Rel) -> Option<Timing> {
        match expr {
            _ if !self.scope.follows_tables() => None,
            Expr::Column(column) => rel.timings[rel.schema.maybe_index_of_column(column)?].clone(),
            Expr::Alias(alias) => self.timing(&alias.expr, rel),
            Expr::Cast(cast) => {
                match (cast.expr.get_type(&rel.schema).ok()?, cast.field.data_type()) {
                    (DataType::Timestamp(_, from), DataType::Timestamp(unit, to))
                        if *unit >= TimeUnit::Millisecond =>
                    {
                        let is_utc = |zone: &Option<std::sync::Arc<str>>| {
                            matches!(zone.as_deref(), None | Some("UTC" | "+00:00"))
                        };
                        let keeps_values =
                            from.is_some() == to.is_some() || (is_utc(&from) && is_utc(to));
                        self.timing(&cast.expr, rel).filter(|_| keeps_values)
                    }
                    _ => None,
                }
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus),
                right,
            }) => {
                let (timing, shift) = (self.timing(left, rel)?, length(right.as_literal()?)?);
                let lag = timing.lag + if *op == Operator::Plus { -shift } else { shift };
                (timing.role != Role::WindowStart).then_some(Timing {
                    lag,
                    role: Role::Instant,
                    ..timing
                })
            }
            _ if is_proctime(expr) => Some(Timing::of(None)),
            Expr::ScalarFunction(call) => match call.func.inner().downcast_ref::<RowTime>() {
                Some(mark) => {
                    self.inputs[rel.input?].watermark = Some(mark.watermark.clone());
                    Some(Timing::of(rel.input))
                }
                None => timing_after(&call.func, self.timing(call.args.first()?, rel)?),
            },
            _ => None,
        }
    }

    /// If `keys` hold the start and the end of a window that follows a watermark: how its keys close.
    pub(super) fn closing(&mut self, keys: &[Expr], rel: &Rel) -> Result<Option<Closing>> {
        let timings: Vec<_> =
            keys.iter().filter_map(|key| Some((key, self.timing(key, rel)?))).collect();
        let of = |role| timings.iter().find(|(_, timing)| timing.role == role);
        let (Some(_), Some((end, timing))) = (of(Role::WindowStart), of(Role::WindowEnd)) else {
            return Ok(None);
        };
        self.awaits(timing);
        Ok(Some(Closing {
            end: self.physical(end, &rel.schema)?,
            timing: timing.clone(),
            agenda: Agenda::new(&mut self.layout),
        }))
    }
}
