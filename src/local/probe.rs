//! The few blocking requests that start-up makes to ZooKeeper and to Fluss.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use prost::Message;

use crate::state::Server;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE: u64 = 16 << 20;
const API_VERSIONS: i16 = 1000;
const LIST_DATABASES: i16 = 1003;
const DATABASE_EXISTS: i16 = 1004;
const GET_METADATA: i16 = 1012;

#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(message, repeated, tag = "2")]
    tablet_servers: Vec<ServerNode>,
}

#[derive(Clone, PartialEq, Message)]
struct ServerNode {
    #[prost(int32, tag = "1")]
    id: i32,
}

pub(crate) fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Whether the Fluss server at `port` has a database, and knows all these tablet servers.
pub(crate) fn knows(port: u16, tablets: &[u32]) -> io::Result<bool> {
    let mut stream = connect(port)?;
    // The client's name and version, as protobuf fields 1 and 2.
    call(&mut stream, API_VERSIONS, b"\x0a\x05probe\x12\x011")?;
    let known = Metadata::decode(call(&mut stream, GET_METADATA, &[])?.as_slice())
        .map_err(io::Error::other)?
        .tablet_servers;
    // With an authorizer, the list is empty for a client that has not logged in.
    let has_database = !call(&mut stream, LIST_DATABASES, &[])?.is_empty()
        || call(&mut stream, DATABASE_EXISTS, b"\x0a\x05fluss")? == b"\x08\x01";
    let is_known = |id: &u32| known.iter().any(|node| u32::try_from(node.id) == Ok(*id));
    Ok(has_database && tablets.iter().all(is_known))
}

/// Deletes the registrations of dead servers from the ZooKeeper at `port`.
///
/// A killed server's registration lasts as long as its session. Until then its successor cannot
/// register, and the coordinator takes the dead server for a live one.
pub(crate) fn unregister(port: u16, dead: &[Server]) -> io::Result<()> {
    const DELETE: i32 = 2;
    const CLOSE: i32 = -11;
    let int = i32::to_be_bytes;

    let mut stream = connect(port)?;
    // Protocol version and last transaction, time-out, session id, password, read-only flag.
    exchange(&mut stream, &[&[0; 12], &int(6000), &[0; 8], &int(16), &[0; 16], &[0]])?;
    for server in dead {
        let path = match server {
            Server::ZooKeeper | Server::Tiering => continue,
            Server::Coordinator => "/fluss/coordinators/active".to_owned(),
            Server::Tablet(id) => format!("/fluss/tabletservers/ids/{id}"),
        };
        // The answer is "deleted" or "no such node", and either will do.
        let length = int(path.len() as i32);
        exchange(&mut stream, &[&int(1), &int(DELETE), &length, path.as_bytes(), &int(-1)])?;
    }
    exchange(&mut stream, &[&int(2), &int(CLOSE)]).map(drop)
}

fn connect(port: u16) -> io::Result<TcpStream> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

/// Makes a Fluss request of version 0, and returns the message in its response.
fn call(stream: &mut TcpStream, api: i16, message: &[u8]) -> io::Result<Vec<u8>> {
    match exchange(stream, &[&api.to_be_bytes(), &[0; 6], message])?.as_slice() {
        [0, _, _, _, _, message @ ..] => Ok(message.to_vec()),
        _ => Err(io::Error::other("the server answered with an error")),
    }
}

/// Sends one frame and receives one. Both protocols put a big-endian length first.
fn exchange(stream: &mut TcpStream, parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let request = parts.concat();
    stream.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request[..]].concat())?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u64::from(u32::from_be_bytes(length));
    let mut response = Vec::new();
    if Read::take(stream, length.min(MAX_RESPONSE)).read_to_end(&mut response)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(response)
}
