//! The procedures, and what each makes of its arguments.

use fluss_client::meta::{AclFilter, Alteration};
use fluss_core::error::{Error, Result};

use super::arguments::{Arguments, require};

pub(super) enum Request {
    AddAcl(AclFilter),
    DropAcls(AclFilter),
    ListAcls(AclFilter),
    /// Without keys, all settings.
    GetSettings(Vec<String>),
    AlterSettings(Alteration, Vec<(String, Option<String>)>),
    AddTag(Vec<i32>, String),
    RemoveTag(Vec<i32>, String),
    Rebalance(String),
    ListRebalance(Option<String>),
    CancelRebalance(Option<String>),
    DropLease(String),
}

type Procedure = fn(Arguments) -> Result<Request>;

pub(super) const PROCEDURES: [(&str, Procedure); 14] = [
    ("add_acl", |given| acl(given, 4).map(Request::AddAcl)),
    // An argument that is forgotten must not widen what is revoked.
    ("drop_acl", |given| acl(given, 4).map(Request::DropAcls)),
    ("list_acl", |given| acl(given, 0).map(Request::ListAcls)),
    ("get_cluster_configs", |given| given.many("config_keys").map(Request::GetSettings)),
    ("set_cluster_configs", |given| alter(given, Alteration::Set)),
    ("reset_cluster_configs", |given| alter(given, Alteration::Reset)),
    ("append_cluster_configs", |given| alter(given, Alteration::Append)),
    ("subtract_cluster_configs", |given| alter(given, Alteration::Subtract)),
    ("add_server_tag", |given| tag(given, Request::AddTag)),
    ("remove_server_tag", |given| tag(given, Request::RemoveTag)),
    ("rebalance", |given| given.required(["priorityGoals"]).map(|[it]| Request::Rebalance(it))),
    ("list_rebalance", |given| rebalance_id(given).map(Request::ListRebalance)),
    ("cancel_rebalance", |given| rebalance_id(given).map(Request::CancelRebalance)),
    ("drop_kv_snapshot_lease", |given| {
        given.required(["leaseId"]).map(|[id]| Request::DropLease(id))
    }),
];

/// The first `required` parameters need values, and the others have Flink's defaults.
fn acl(given: Arguments, required: usize) -> Result<AclFilter> {
    const PARAMETERS: [&str; 5] = ["resource", "permission", "principal", "operation", "host"];
    const DEFAULTS: [&str; 5] = ["ANY", "ANY", "ANY", "ANY", "*"];
    let values = given.optional(PARAMETERS)?;
    require(&PARAMETERS[..required], &values)?;
    AclFilter::parse(std::array::from_fn(|i| values[i].as_deref().unwrap_or(DEFAULTS[i])))
}

fn alter(given: Arguments, how: Alteration) -> Result<Request> {
    let (parameter, width, form) = match how {
        Alteration::Reset => ("config_keys", 1, "'key', …"),
        _ => ("config_pairs", 2, "'key', 'value', …"),
    };
    let values = given.many(parameter)?;
    let changes: Vec<_> =
        values.chunks(width).map(|it| (it[0].trim().to_owned(), it.get(1).cloned())).collect();
    if values.is_empty() || values.len() % width != 0 || changes.iter().any(|it| it.0.is_empty()) {
        return Err(Error::invalid(format!("write {parameter} as {form}")));
    }
    Ok(Request::AlterSettings(how, changes))
}

fn tag(given: Arguments, request: fn(Vec<i32>, String) -> Request) -> Result<Request> {
    let [servers, tag] = given.required(["tabletServers", "serverTag"])?;
    let ids = servers.split(',').map(|id| id.trim().parse()).collect::<Result<_, _>>();
    let ids = ids.map_err(|_| {
        Error::invalid(format!(
            "'{servers}' is not a list of tablet servers: write ids from sys.servers, as in '0,2'"
        ))
    })?;
    Ok(request(ids, tag))
}

fn rebalance_id(given: Arguments) -> Result<Option<String>> {
    given.optional(["rebalanceId"]).map(|[id]| id)
}
