//! The system tables that are about the cluster as a whole.

use arrow::array::RecordBatch;
use fluss_client::meta::{Acl, AclFilter, Client, Server, Setting};
use fluss_client::survey::Wants;
use fluss_core::error::{Error, Result};
use futures::future::join_all;

use super::columns::Value::{Int, Text};
use super::columns::{Column, batch};
use super::names::{DATABASE, TABLE};

const FREE: Wants = Wants::NAMES;
const PROBLEM: &str = "problem";

type ServerRow = (Server, Option<Error>);

pub(super) const SERVERS: &[Column<ServerRow>] = &[
    Column("role", FREE, Text(|(it, _)| Some(it.id.map_or("coordinator", |_| "tablet").into()))),
    Column("server_id", FREE, Int(|(it, _)| it.id)),
    Column("host", FREE, Text(|(it, _)| Some(it.host.clone()))),
    Column("port", FREE, Int(|(it, _)| Some(it.port))),
    Column("rack", FREE, Text(|(it, _)| it.rack.clone())),
    Column(PROBLEM, FREE, Text(|(_, problem)| problem.as_ref().map(Error::to_string))),
];

pub(super) const ACLS: &[Column<Acl>] = &[
    Column("resource", FREE, Text(|it| Some(it.resource()))),
    Column(DATABASE, FREE, Text(|it| it.database.clone())),
    Column(TABLE, FREE, Text(|it| it.table.clone())),
    Column("permission", FREE, Text(|it| Some(it.permission.clone()))),
    Column("principal", FREE, Text(|it| Some(it.principal.clone()))),
    Column("operation", FREE, Text(|it| Some(it.operation.clone()))),
    Column("host", FREE, Text(|it| Some(it.host.clone()))),
];

pub(super) const SETTINGS: &[Column<Setting>] = &[
    Column("config_key", FREE, Text(|it| Some(it.key.clone()))),
    Column("config_value", FREE, Text(|it| it.value.clone())),
    Column("config_source", FREE, Text(|it| Some(it.source.clone()))),
];

pub(super) async fn servers(
    client: &Client,
    columns: &[&Column<ServerRow>],
) -> Result<RecordBatch> {
    let calls_each = columns.iter().any(|column| column.0 == PROBLEM);
    let row = |server: Server| async move {
        let problem = if calls_each { client.trouble_with(&server).await } else { None };
        (server, problem)
    };
    batch(columns, &join_all(client.list_servers().await?.into_iter().map(row)).await)
}

pub(super) async fn acls(client: &Client) -> Result<Vec<Acl>> {
    client.acls(&AclFilter::all()).await
}
