//! The planner's rules for the meaning of SQL, and for DML, joins and streams.

mod dml;
mod join_builds;
mod join_sizes;
mod joins;
pub mod meaning;
mod merge;
mod moment;
mod scan_filters;
mod streams;
mod target;
mod twin_columns;
mod upsert_order;
mod values;
mod views;

use std::sync::Arc;

use datafusion::config::ExecutionOptions;
use datafusion::prelude::SessionContext;

pub use self::merge::{Branch, Change, MergeTarget, with_column};
pub use self::streams::LIVE_EXEC;
pub use self::target::WriteTarget;
pub use self::views::STRING_VIEWS;

/// How many scans of a query may be planned at once. Each waits for servers, so DataFusion's one for
/// each core would put the round trips of a join in a row.
const PLANNED_AT_ONCE: usize = 16;

/// Teaches `ctx` what a table provider alone cannot do. [`install`](crate::install) includes this.
///
/// - `UPDATE`, `DELETE`, `TRUNCATE`, and an `INSERT` that lists some columns of a primary-key
///   table. Without this call they are refused.
/// - Refusing an inserted value that its column would round or cut, and keeping the order of
///   the rows for one key.
/// - Exact comparisons and decimal arithmetic, the session's time zone, and corrections of other
///   answers that DataFusion gets wrong. These apply to every table of `ctx`.
/// - Reading a table at the same offsets in all scans of a query.
/// - Joins that look keys up, joins that emit a stream's rows at once, and advice for a query on
///   a stream that could never emit.
pub fn install_planner(ctx: &SessionContext) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let mut rules = state.physical_optimizers().to_vec();
    if rules.iter().any(|rule| rule.name() == joins::NAME) {
        return;
    }
    for rule in rules.iter_mut().filter(|rule| rule.name() == "EnsureRequirements") {
        *rule = Arc::new(upsert_order::InOrder(Arc::clone(rule)));
    }
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(twin_columns::Fenced(Arc::clone(rule)));
    }
    let memory = crate::exec::limit_of(&*state.runtime_env().memory_pool);
    for rule in rules.iter_mut().filter(|rule| rule.name() == "join_selection") {
        *rule = Arc::new(join_builds::OneTable { selection: Arc::clone(rule), memory });
    }
    if let Some(views) = views::StringViews::within(memory)
        && let Some(place) = rules.iter().position(|rule| rule.name() == "EnsureRequirements")
    {
        rules.insert(place, Arc::new(views));
    }
    // While aggregates push dynamic filters down, our scans must ignore all dynamic filters.
    state.config_mut().options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // An aggregate's check of its input compares field metadata, and fails on a UNION of columns
    // whose Fluss types differ.
    state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
    // Moving the fields of structs down to the scans fails some joins on the names that it gives them.
    state.config_mut().options_mut().optimizer.enable_leaf_expression_pushdown = false;
    let at_once = &mut state.config_mut().options_mut().execution.planning_concurrency;
    if *at_once == ExecutionOptions::default().planning_concurrency {
        *at_once = PLANNED_AT_ONCE.max(*at_once);
    }
    // Joins are replaced first, before other rules reshape their inputs. Streams are checked just
    // before DataFusion's last rule, which would refuse them without saying what to do.
    rules.insert(rules.len().saturating_sub(1), Arc::new(streams::PromptStreams));
    rules.insert(0, Arc::new(joins::BatchJoins));
    rules.insert(1, Arc::new(scan_filters::FiltersIntoScans));
    rules.extend(crate::memory::rule(state.runtime_env()));
    *state = meaning::added_to(&state)
        .with_query_planner(Arc::new(moment::AtOneMoment(Arc::clone(state.query_planner()))))
        .with_session_id(state.session_id().to_owned())
        .with_physical_optimizer_rules(rules)
        .with_analyzer_rule(Arc::new(dml::FlussDml))
        .build();
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionConfig;

    use super::*;

    fn planned_at_once(config: SessionConfig) -> usize {
        let ctx = SessionContext::new_with_config(config);
        install_planner(&ctx);
        ctx.copied_config().options().execution.planning_concurrency
    }

    #[test]
    fn scans_are_planned_together_unless_the_application_has_chosen() {
        assert!(planned_at_once(SessionConfig::new()) >= PLANNED_AT_ONCE);

        let mut config = SessionConfig::new();
        let chosen = config.options().execution.planning_concurrency + 1;
        config.options_mut().execution.planning_concurrency = chosen;
        assert_eq!(planned_at_once(config), chosen);
    }
}
