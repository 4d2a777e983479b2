//! Warnings about a primary-key table's changes going into a table that does not simply apply them.

use fluss_client::meta::TableInfo;

use crate::transforms::Transform;

/// Aggregation functions whose result is the same however often a value is merged.
const IDEMPOTENT: &[&str] = &[
    "max",
    "min",
    "bool_and",
    "bool_or",
    "rbm32",
    "rbm64",
    "last_value",
    "last_value_ignore_nulls",
];
const KEEP_FIRST: &[&str] = &["first_value", "first_value_ignore_nulls"];

/// What the primary-key table `target` would do wrong with the changes of `source`.
pub(crate) fn warnings(
    source: &TableInfo,
    transform: &Transform,
    target: &TableInfo,
) -> Vec<String> {
    let (from, to) = (&source.name, &target.name);
    let mut warnings = Vec::new();
    let (mut repeating, mut ignoring) = (Vec::new(), Vec::new());
    for column in target.columns() {
        let Some(aggregate) = &column.aggregate else { continue };
        let function = aggregate.function.to_lowercase();
        if transform.schema().index_of(&column.name).is_ok()
            && !IDEMPOTENT.contains(&function.as_str())
        {
            let list = if KEEP_FIRST.contains(&function.as_str()) {
                &mut ignoring
            } else {
                &mut repeating
            };
            list.push(format!("{function}({})", column.name));
        }
    }
    if !repeating.is_empty() {
        warnings.push(format!(
            "each update of {from} is added again to {} in {to}, because the merge engine \
             'aggregation' does not retract the old row. Feed it from a log table, or copy to a \
             table without a merge engine and aggregate in the query.",
            repeating.join(", ")
        ));
    }
    if !ignoring.is_empty() {
        warnings.push(format!(
            "updates of {from} are ignored by {} in {to}. To follow them, use last_value.",
            ignoring.join(", ")
        ));
    }
    if target.merge_engine().as_deref() == Some("first_row") {
        warnings.push(format!(
            "updates of {from} are ignored by {to}, whose merge engine 'first_row' keeps the first \
             row of each key. To follow them, write to a table without a merge engine."
        ));
    }
    // An update that leaves a filter, or moves to another key, deletes its old row.
    let moves_rows = !transform
        .keeps_rows_in_place(&source.definition.primary_key, &target.definition.primary_key);
    let behavior = target.delete_behavior();
    if behavior != "allow" && (moves_rows || source.delete_behavior() == "allow") {
        warnings.push(format!(
            "{to} takes no deletes, as its 'table.delete.behavior' is '{behavior}'. So the job stops \
             when a row of {from} is deleted, leaves a filter or moves to another key. To go on and \
             keep the old row, add sink_error_handler {{ mode = LOG }} to the job's env block."
        ));
    }
    warnings
}
