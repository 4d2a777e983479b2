//! The messages with which a cluster is run: ACLs, settings, server tags and rebalancing.

use super::Request;
use super::messages::{Empty, calls, messages};

calls! {
    CreateAcls -> CreateAclsResponse, key 1039, version 0, since "0.7";
    ListAcls -> ListAclsResponse, key 1040, version 0, since "0.7";
    DropAcls -> DropAclsResponse, key 1041, version 0, since "0.7";
    DescribeSettings -> DescribeSettingsResponse, key 1045, version 0, since "0.8";
    AlterSettings -> Empty, key 1046, version 0, since "0.8";
    AddServerTag -> Empty, key 1047, version 0, since "0.9";
    RemoveServerTag -> Empty, key 1048, version 0, since "0.9";
    StartRebalance -> StartRebalanceResponse, key 1049, version 0, since "0.9";
    ListRebalance -> ListRebalanceResponse, key 1050, version 0, since "0.9";
    CancelRebalance -> Empty, key 1051, version 0, since "0.9";
}

// An entry and a filter of entries have the same fields. A filter leaves out those that may be anything.
messages! {
    AclEntry {
        resource: Option<String> = (string, optional, tag = 1),
        resource_type: i32 = (int32, required, tag = 2),
        principal: Option<String> = (string, optional, tag = 3),
        principal_type: Option<String> = (string, optional, tag = 4),
        host: Option<String> = (string, optional, tag = 5),
        operation: i32 = (int32, required, tag = 6),
        permission: i32 = (int32, required, tag = 7),
    }
    AclOutcome {
        error_code: Option<i32> = (int32, optional, tag = 2),
        error_message: Option<String> = (string, optional, tag = 3),
    }
    CreateAcls {
        entries: Vec<AclEntry> = (message, repeated, tag = 1),
    }
    CreateAclsResponse {
        entries: Vec<AclOutcome> = (message, repeated, tag = 1),
    }
    ListAcls {
        filter: AclEntry = (message, required, tag = 1),
    }
    ListAclsResponse {
        entries: Vec<AclEntry> = (message, repeated, tag = 1),
    }
    DropAcls {
        filters: Vec<AclEntry> = (message, repeated, tag = 1),
    }
    DropAclsResponse {
        filters: Vec<DroppedAcls> = (message, repeated, tag = 1),
    }
    DroppedAcls {
        entries: Vec<AclOutcome> = (message, repeated, tag = 1),
        error_code: Option<i32> = (int32, optional, tag = 2),
        error_message: Option<String> = (string, optional, tag = 3),
    }
}

// Settings.
messages! {
    DescribeSettings {}
    DescribeSettingsResponse {
        settings: Vec<DescribedSetting> = (message, repeated, tag = 1),
    }
    DescribedSetting {
        key: String = (string, required, tag = 1),
        value: Option<String> = (string, optional, tag = 2),
        source: String = (string, required, tag = 3),
    }
    AlterSettings {
        changes: Vec<super::messages::AlterProperty> = (message, repeated, tag = 1),
    }
}

// Rebalancing.
messages! {
    AddServerTag {
        servers: Vec<i32> = (int32, repeated, tag = 1),
        tag: i32 = (int32, required, tag = 2),
    }
    RemoveServerTag {
        servers: Vec<i32> = (int32, repeated, tag = 1),
        tag: i32 = (int32, required, tag = 2),
    }
    StartRebalance {
        goals: Vec<i32> = (int32, repeated, tag = 1),
    }
    StartRebalanceResponse {
        id: String = (string, required, tag = 1),
    }
    ListRebalance {
        id: Option<String> = (string, optional, tag = 1),
    }
    ListRebalanceResponse {
        id: Option<String> = (string, optional, tag = 1),
        status: Option<i32> = (int32, optional, tag = 2),
        tables: Vec<TableMoves> = (message, repeated, tag = 3),
    }
    TableMoves {
        table_id: i64 = (int64, required, tag = 1),
        buckets: Vec<BucketMove> = (message, repeated, tag = 2),
    }
    BucketMove {
        plan: MovePlan = (message, required, tag = 1),
        status: i32 = (int32, required, tag = 2),
    }
    MovePlan {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        old_leader: Option<i32> = (int32, optional, tag = 3),
        new_leader: Option<i32> = (int32, optional, tag = 4),
        old_replicas: Vec<i32> = (int32, repeated, tag = 5),
        new_replicas: Vec<i32> = (int32, repeated, tag = 6),
    }
    CancelRebalance {
        id: Option<String> = (string, optional, tag = 1),
    }
}
