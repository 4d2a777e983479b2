//! The type of a topic's messages, from either of the ways in which Pulsar registers it.

use base64::prelude::{BASE64_STANDARD, Engine};
use fluss_core::error::{Error, Result};
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, MessageDescriptor};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::decode::guard::guarded;
use crate::messages::Registered;

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("its registered Protobuf schema cannot be read: {cause}"))
}

/// For `PROTOBUF_NATIVE`, which registers Protobuf's own descriptors.
pub(in crate::decode) fn native(schema: &Registered) -> Result<MessageDescriptor> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Native {
        file_descriptor_set: String,
        root_message_type_name: String,
    }
    let native: Native = serde_json::from_slice(&schema.definition).map_err(unreadable)?;
    let files = BASE64_STANDARD.decode(native.file_descriptor_set).map_err(unreadable)?;
    let pool = guarded(|| DescriptorPool::decode(&files[..]).map_err(unreadable))?;
    let root = pool.get_message_by_name(&native.root_message_type_name);
    root.ok_or_else(|| unreadable("its root type is missing"))
}

/// For `PROTOBUF`, which registers an Avro schema and a list of the outermost fields. The numbers of
/// nested fields and of enums' names are not there, so those stay bytes and integers.
pub(in crate::decode) fn listed(schema: &Registered) -> Result<MessageDescriptor> {
    #[derive(Deserialize)]
    struct Listed {
        number: i32,
        name: String,
        r#type: String,
        label: String,
    }
    let list =
        schema.property("__PARSING_INFO__").ok_or_else(|| unreadable("it lists no fields"))?;
    let list: Vec<Listed> = serde_json::from_str(list).map_err(unreadable)?;
    let avro: Json = serde_json::from_slice(&schema.definition).map_err(unreadable)?;
    let field = |listed: Listed| {
        let kind = match Type::from_str_name(&format!("TYPE_{}", listed.r#type)) {
            Some(Type::Message) => Type::Bytes,
            Some(Type::Enum) => Type::Int32,
            Some(Type::Group) | None => {
                return Err(unreadable(format!("{} is a group", listed.name)));
            }
            Some(kind) => kind,
        };
        let mut fields = avro["fields"].as_array().into_iter().flatten();
        let default = fields.find(|field| field["name"] == *listed.name).map(|f| &f["default"]);
        let is_set = |json: &Json| {
            json.as_f64().is_some_and(|number| number != 0.0)
                || json.as_bool() == Some(true)
                || json.as_str().is_some_and(|text| !text.is_empty() && listed.r#type != "ENUM")
        };
        if default.is_some_and(is_set) {
            return Err(unreadable(format!(
                "{} has a default of its own. Register the schema as PROTOBUF_NATIVE.",
                listed.name
            )));
        }
        let label =
            if listed.label == "LABEL_REPEATED" { Label::Repeated } else { Label::Optional };
        Ok(FieldDescriptorProto {
            json_name: Some(listed.name.clone()),
            name: Some(listed.name),
            number: Some(listed.number),
            label: Some(label.into()),
            r#type: Some(kind.into()),
            ..Default::default()
        })
    };
    let field = list.into_iter().map(field).collect::<Result<_>>()?;
    let file = FileDescriptorProto {
        name: Some("listed.proto".to_owned()),
        syntax: Some("proto3".to_owned()),
        message_type: vec![DescriptorProto {
            name: Some("Row".to_owned()),
            field,
            ..Default::default()
        }],
        ..Default::default()
    };
    let mut pool = DescriptorPool::new();
    guarded(|| pool.add_file_descriptor_proto(file).map_err(unreadable))?;
    pool.get_message_by_name("Row").ok_or_else(|| unreadable("its root type is missing"))
}
