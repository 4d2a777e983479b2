//! The parts of Pulsar's protocol messages that a consumer needs.
//!
//! Ledger and entry ids are unsigned in the protocol, yet can hold -1. They are declared as signed
//! here, which has the same encoding.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

/// Declares messages. A `required` field is sent even when it is zero, as the broker insists.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($how:tt)*]),* $(,)? })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub(crate) struct $name {
            $(#[prost($($how)*)] pub(crate) $field: $type,)*
        }
    )*};
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub(crate) struct Id {
    #[prost(int64, required, tag = "1")]
    pub(crate) ledger: i64,
    #[prost(int64, required, tag = "2")]
    pub(crate) entry: i64,
}

messages! {
    Property {
        key: Bytes = [bytes = "bytes", required, tag = "1"],
        value: Bytes = [bytes = "bytes", required, tag = "2"],
    }
    EntryMetadata {
        producer: Bytes = [bytes = "bytes", tag = "1"],
        sequence: i64 = [int64, tag = "2"],
        publish_time: i64 = [int64, required, tag = "3"],
        properties: Vec<Property> = [message, repeated, tag = "4"],
        key: Option<Bytes> = [bytes = "bytes", optional, tag = "6"],
        compression: i32 = [int32, tag = "8"],
        uncompressed_size: u32 = [uint32, tag = "9"],
        batch_size: Option<i32> = [int32, optional, tag = "11"],
        event_time: i64 = [int64, tag = "12"],
        encryption_keys: Vec<Bytes> = [bytes = "bytes", repeated, tag = "13"],
        schema_version: Bytes = [bytes = "bytes", tag = "16"],
        key_is_base64: bool = [bool, tag = "17"],
        ordering_key: Option<Bytes> = [bytes = "bytes", optional, tag = "18"],
        marker: Option<i32> = [int32, optional, tag = "20"],
        null_value: bool = [bool, tag = "25"],
        uuid: Bytes = [bytes = "bytes", tag = "26"],
        chunks: i32 = [int32, tag = "27"],
        chunk: i32 = [int32, tag = "29"],
    }
    MessageMetadata {
        properties: Vec<Property> = [message, repeated, tag = "1"],
        key: Option<Bytes> = [bytes = "bytes", optional, tag = "2"],
        payload_size: u32 = [uint32, required, tag = "3"],
        compacted_out: bool = [bool, tag = "4"],
        event_time: i64 = [int64, tag = "5"],
        key_is_base64: bool = [bool, tag = "6"],
        ordering_key: Option<Bytes> = [bytes = "bytes", optional, tag = "7"],
        null_value: bool = [bool, tag = "9"],
    }
    Connect {
        client_version: String = [string, required, tag = "1"],
        auth_data: Option<Vec<u8>> = [bytes = "vec", optional, tag = "3"],
        protocol_version: i32 = [int32, required, tag = "4"],
        auth_method: Option<String> = [string, optional, tag = "5"],
        proxy_to: Option<String> = [string, optional, tag = "6"],
    }
    Subscribe {
        topic: String = [string, required, tag = "1"],
        subscription: String = [string, required, tag = "2"],
        kind: i32 = [int32, required, tag = "3"],
        consumer: u64 = [uint64, required, tag = "4"],
        request: u64 = [uint64, required, tag = "5"],
        consumer_name: String = [string, required, tag = "6"],
        priority: i32 = [int32, tag = "7"],
        durable: bool = [bool, required, tag = "8"],
        start: Option<Id> = [message, optional, tag = "9"],
        properties: Vec<Property> = [message, repeated, tag = "10"],
        read_compacted: bool = [bool, tag = "11"],
        from_earliest: bool = [bool, required, tag = "13"],
        replicated: Option<bool> = [bool, optional, tag = "14"],
        create_topic: bool = [bool, required, tag = "15"],
        key_shared: Option<KeyShared> = [message, optional, tag = "17"],
    }
    KeyShared {
        mode: i32 = [int32, required, tag = "1"],
        ranges: Vec<HashRange> = [message, repeated, tag = "3"],
    }
    HashRange {
        start: i32 = [int32, required, tag = "1"],
        end: i32 = [int32, required, tag = "2"],
    }
    Deliver {
        id: Option<Id> = [message, optional, tag = "2"],
        unacknowledged: Vec<u64> = [uint64, repeated, packed = "false", tag = "4"],
    }
    Ack {
        consumer: u64 = [uint64, required, tag = "1"],
        cumulative: bool = [bool, required, tag = "2"],
        ids: Vec<Id> = [message, repeated, tag = "3"],
        transaction: Option<u64> = [uint64, optional, tag = "6"],
        coordinator: Option<u64> = [uint64, optional, tag = "7"],
        request: Option<u64> = [uint64, optional, tag = "8"],
    }
    Activity {
        is_active: bool = [bool, tag = "2"],
    }
    Greet {
        request: u64 = [uint64, required, tag = "1"],
        coordinator: u64 = [uint64, required, tag = "2"],
    }
    GreetResponse {
        request: u64 = [uint64, tag = "1"],
        error: Option<i32> = [int32, optional, tag = "2"],
        message: String = [string, tag = "3"],
    }
    Begin {
        request: u64 = [uint64, required, tag = "1"],
        // The protocol's file calls them seconds.
        timeout_millis: u64 = [uint64, required, tag = "2"],
        coordinator: u64 = [uint64, required, tag = "3"],
    }
    Enlist {
        request: u64 = [uint64, required, tag = "1"],
        transaction: u64 = [uint64, required, tag = "2"],
        coordinator: u64 = [uint64, required, tag = "3"],
        subscriptions: Vec<TopicSubscription> = [message, repeated, tag = "4"],
    }
    TopicSubscription {
        topic: String = [string, required, tag = "1"],
        subscription: String = [string, required, tag = "2"],
    }
    End {
        request: u64 = [uint64, required, tag = "1"],
        transaction: u64 = [uint64, required, tag = "2"],
        coordinator: u64 = [uint64, required, tag = "3"],
        aborts: bool = [bool, required, tag = "4"],
    }
    TransactionResponse {
        request: u64 = [uint64, tag = "1"],
        transaction: u64 = [uint64, tag = "2"],
        error: Option<i32> = [int32, optional, tag = "4"],
        message: String = [string, tag = "5"],
    }
    AckResponse {
        error: Option<i32> = [int32, optional, tag = "4"],
        message: String = [string, tag = "5"],
        request: u64 = [uint64, tag = "6"],
    }
    Flow {
        consumer: u64 = [uint64, required, tag = "1"],
        permits: u32 = [uint32, required, tag = "2"],
    }
    Outcome {
        request: u64 = [uint64, tag = "1"],
    }
    Failure {
        request: u64 = [uint64, tag = "1"],
        error: i32 = [int32, tag = "2"],
        message: String = [string, tag = "3"],
    }
    Empty {}
    Partitions {
        topic: String = [string, required, tag = "1"],
        request: u64 = [uint64, required, tag = "2"],
        create_topic: bool = [bool, required, tag = "6"],
    }
    PartitionsResponse {
        partitions: u32 = [uint32, tag = "1"],
        request: u64 = [uint64, tag = "2"],
        error: Option<i32> = [int32, optional, tag = "4"],
        message: String = [string, tag = "5"],
    }
    Lookup {
        topic: String = [string, required, tag = "1"],
        request: u64 = [uint64, required, tag = "2"],
        authoritative: bool = [bool, tag = "3"],
        listener: Option<String> = [string, optional, tag = "7"],
    }
    LookupResponse {
        url: String = [string, tag = "1"],
        tls_url: String = [string, tag = "2"],
        outcome: i32 = [int32, tag = "3"],
        request: u64 = [uint64, tag = "4"],
        authoritative: bool = [bool, tag = "5"],
        error: Option<i32> = [int32, optional, tag = "6"],
        message: String = [string, tag = "7"],
        through_proxy: bool = [bool, tag = "8"],
    }
    Seek {
        consumer: u64 = [uint64, required, tag = "1"],
        request: u64 = [uint64, required, tag = "2"],
        publish_time: i64 = [int64, required, tag = "4"],
    }
    LastId {
        consumer: u64 = [uint64, required, tag = "1"],
        request: u64 = [uint64, required, tag = "2"],
    }
    LastIdResponse {
        last: Option<Id> = [message, optional, tag = "1"],
        request: u64 = [uint64, tag = "2"],
        acknowledged: Option<Id> = [message, optional, tag = "3"],
    }
    Topics {
        request: u64 = [uint64, required, tag = "1"],
        namespace: String = [string, required, tag = "2"],
    }
    TopicsResponse {
        request: u64 = [uint64, tag = "1"],
        topics: Vec<String> = [string, repeated, tag = "2"],
    }
    GetSchema {
        request: u64 = [uint64, required, tag = "1"],
        topic: String = [string, required, tag = "2"],
        version: Option<Vec<u8>> = [bytes = "vec", optional, tag = "3"],
    }
    SchemaResponse {
        request: u64 = [uint64, tag = "1"],
        error: Option<i32> = [int32, optional, tag = "2"],
        message: String = [string, tag = "3"],
        schema: Option<Registered> = [message, optional, tag = "4"],
    }
    Registered {
        definition: Vec<u8> = [bytes = "vec", tag = "3"],
        kind: i32 = [int32, tag = "4"],
        properties: Vec<Property> = [message, repeated, tag = "5"],
    }
}

impl MessageMetadata {
    /// The key as its producer gave it.
    pub(crate) fn key_bytes(&self) -> Option<Cow<'_, [u8]>> {
        let key = self.key.as_deref()?;
        let decoded = self.key_is_base64.then(|| BASE64_STANDARD.decode(key).ok()).flatten();
        Some(decoded.map_or(Cow::Borrowed(key), Cow::Owned))
    }
}

impl Registered {
    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        let property = self.properties.iter().find(|property| property.key == name.as_bytes())?;
        str::from_utf8(&property.value).ok()
    }
}

/// Declares the commands. A command's type number is also the tag of the field with its body.
macro_rules! commands {
    ($($variant:ident($type:ident) = $tag:tt),* $(,)?) => {
        #[derive(Clone)]
        pub(crate) enum Command {
            $($variant($type),)*
        }

        impl Command {
            pub(crate) fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(body) => {
                        prost::encoding::uint32::encode(1, &$tag, out);
                        prost::encoding::message::encode($tag, body, out);
                    })*
                }
            }

            /// `None` for a command that means nothing to this client.
            pub(crate) fn decode(mut bytes: &[u8]) -> Result<Option<Self>, prost::DecodeError> {
                while !bytes.is_empty() {
                    let (tag, wire) = prost::encoding::decode_key(&mut bytes)?;
                    match tag {
                        $($tag => {
                            let body = prost::Message::decode_length_delimited(bytes)?;
                            return Ok(Some(Self::$variant(body)));
                        })*
                        _ => prost::encoding::skip_field(wire, tag, &mut bytes, Default::default())?,
                    }
                }
                Ok(None)
            }
        }
    };
}

commands! {
    Connect(Connect) = 2,
    Connected(Empty) = 3,
    Subscribe(Subscribe) = 4,
    Deliver(Deliver) = 9,
    Ack(Ack) = 10,
    Flow(Flow) = 11,
    Success(Outcome) = 13,
    Failure(Failure) = 14,
    CloseConsumer(Empty) = 16,
    Ping(Empty) = 18,
    Pong(Empty) = 19,
    Partitions(Partitions) = 21,
    PartitionsResponse(PartitionsResponse) = 22,
    Lookup(Lookup) = 23,
    LookupResponse(LookupResponse) = 24,
    Seek(Seek) = 28,
    LastId(LastId) = 29,
    LastIdResponse(LastIdResponse) = 30,
    Activity(Activity) = 31,
    Topics(Topics) = 32,
    TopicsResponse(TopicsResponse) = 33,
    GetSchema(GetSchema) = 34,
    SchemaResponse(SchemaResponse) = 35,
    AckResponse(AckResponse) = 38,
    Begin(Begin) = 50,
    Begun(TransactionResponse) = 51,
    Enlist(Enlist) = 54,
    Enlisted(TransactionResponse) = 55,
    End(End) = 56,
    Ended(TransactionResponse) = 57,
    Greet(Greet) = 62,
    Greeted(GreetResponse) = 63,
}

impl Command {
    /// The request that this answers, and the code and text of its failure.
    pub(crate) fn answer(&self) -> Option<(u64, Option<(i32, &str)>)> {
        let (request, error, message) = match self {
            Self::Success(r) => (r.request, None, ""),
            Self::LastIdResponse(r) => (r.request, None, ""),
            Self::TopicsResponse(r) => (r.request, None, ""),
            Self::Failure(r) => (r.request, Some(r.error), r.message.as_str()),
            Self::PartitionsResponse(r) => (r.request, r.error, r.message.as_str()),
            Self::LookupResponse(r) => (r.request, r.error, r.message.as_str()),
            Self::SchemaResponse(r) => (r.request, r.error, r.message.as_str()),
            Self::AckResponse(r) => (r.request, r.error, r.message.as_str()),
            Self::Greeted(r) => (r.request, r.error, r.message.as_str()),
            Self::Begun(r) | Self::Enlisted(r) | Self::Ended(r) => {
                (r.request, r.error, r.message.as_str())
            }
            _ => return None,
        };
        Some((request, error.map(|code| (code, message))))
    }
}
