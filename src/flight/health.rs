//! The health check, also as `grpc.health.v1.Health/Check` for probes that know no Flight.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BufMut};
use fluss_core::error::ErrorKind;
use futures::future::BoxFuture;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http;
use tonic::server::{Grpc, NamedService, UnaryService};
use tonic::{Request, Response, Status};

use crate::service::Service;
use crate::status::{Answer, unsupported};

const PATIENCE: Duration = Duration::from_secs(5);

/// Succeeds if the cluster answers. Anybody may ask, so the error names no address.
pub(crate) async fn check(service: &Service) -> Answer<()> {
    match tokio::time::timeout(PATIENCE, service.connection.client().databases()).await {
        Ok(Ok(_)) => Ok(()),
        // Such a server needs no login of its own, and a refusal is an answer too.
        Ok(Err(error))
            if error.kind() == ErrorKind::Denied
                && service.sessions.credentials.are_fluss_logins =>
        {
            Ok(())
        }
        _ => Err(Status::unavailable("the server runs, but its Fluss cluster does not answer")),
    }
}

#[derive(Clone)]
pub(crate) struct Health(pub(crate) Arc<Service>);

impl NamedService for Health {
    const NAME: &'static str = "grpc.health.v1.Health";
}

impl tonic::codegen::Service<http::Request<Body>> for Health {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<http::Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let check = Check(Arc::clone(&self.0));
        Box::pin(async move {
            if !request.uri().path().ends_with("/Check") {
                return Ok(unsupported("any health call but Check").into_http());
            }
            let mut grpc = Grpc::new(Wire);
            Ok(grpc.unary(check, request).await)
        })
    }
}

struct Check(Arc<Service>);

impl UnaryService<()> for Check {
    type Response = bool;
    type Future = BoxFuture<'static, Answer<Response<bool>>>;

    fn call(&mut self, _: Request<()>) -> Self::Future {
        let service = Arc::clone(&self.0);
        Box::pin(async move { Ok(Response::new(check(&service).await.is_ok())) })
    }
}

/// The codec of `Check`. It ignores the service that a request names, because every service is as
/// healthy as the server.
struct Wire;

impl Codec for Wire {
    type Encode = bool;
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Wire {
    type Item = bool;
    type Error = Status;

    fn encode(&mut self, serving: bool, buffer: &mut EncodeBuf<'_>) -> Answer<()> {
        // Field 1, a varint: SERVING or NOT_SERVING.
        buffer.put_slice(&[0x08, if serving { 1 } else { 2 }]);
        Ok(())
    }
}

impl Decoder for Wire {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Answer<Option<()>> {
        let length = buffer.remaining();
        buffer.advance(length);
        Ok(Some(()))
    }
}
