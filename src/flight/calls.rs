//! Flight's calls: each finds the caller's session, and hands its work to another module.
//!
//! The server implements `FlightService` directly, because `FlightSqlService` cannot answer
//! `GetSchema`, and reads an upload before its caller can be authenticated.

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use bytes::Bytes;
use fluss_core::forward_async;
use futures::future::BoxFuture;
use futures::{StreamExt, future, stream};
use tonic::{Request, Response, Streaming};

use crate::commands::command;
use crate::service::Service;
use crate::status::{Answer, Replies, unsupported};
use crate::{actions, health, queries};

type Responded<T> = Answer<Response<T>>;
type Call<'a, T> = BoxFuture<'a, Responded<T>>;

impl FlightService for Service {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    forward_async!(fn handshake<'s>(&self, request: Request<Streaming<HandshakeRequest>>)
        -> Responded<Self::HandshakeStream> => on_handshake);
    forward_async!(fn get_flight_info<'s>(&self, request: Request<FlightDescriptor>)
        -> Responded<FlightInfo> => on_get_flight_info);
    forward_async!(fn get_schema<'s>(&self, request: Request<FlightDescriptor>)
        -> Responded<SchemaResult> => on_get_schema);
    forward_async!(fn do_get<'s>(&self, request: Request<Ticket>)
        -> Responded<Self::DoGetStream> => on_do_get);
    forward_async!(fn do_put<'s>(&self, request: Request<Streaming<FlightData>>)
        -> Responded<Self::DoPutStream> => on_do_put);
    forward_async!(fn do_action<'s>(&self, request: Request<Action>)
        -> Responded<Self::DoActionStream> => on_do_action);
    forward_async!(fn list_actions<'s>(&self, request: Request<Empty>)
        -> Responded<Self::ListActionsStream> => on_list_actions);
    forward_async!(fn list_flights<'s>(&self, request: Request<Criteria>)
        -> Responded<Self::ListFlightsStream> => on_list_flights);
    forward_async!(fn poll_flight_info<'s>(&self, request: Request<FlightDescriptor>)
        -> Responded<PollInfo> => on_poll_flight_info);
    forward_async!(fn do_exchange<'s>(&self, request: Request<Streaming<FlightData>>)
        -> Responded<Self::DoExchangeStream> => on_do_exchange);
}

impl Service {
    fn on_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Call<'_, Replies<HandshakeResponse>> {
        Box::pin(async move {
            let client = self.sessions.handshake(&request).await;
            // Some clients fail if the call ends before they have finished writing.
            let mut messages = request.into_inner();
            messages.message().await?;
            client?.respond(stream::empty().boxed())
        })
    }

    fn on_get_flight_info(&self, request: Request<FlightDescriptor>) -> Call<'_, FlightInfo> {
        Box::pin(async move {
            let client = self.sessions.client(&request).await?;
            let descriptor = request.into_inner();
            let work = Box::pin(self.start(&client, command(&descriptor)?));
            let info = self.shutdown.bound(false, work).await?;
            client.respond(info.with_descriptor(descriptor))
        })
    }

    fn on_get_schema(&self, request: Request<FlightDescriptor>) -> Call<'_, SchemaResult> {
        Box::pin(async move {
            let client = self.sessions.client(&request).await?;
            let work = Box::pin(self.describe(&client, command(request.get_ref())?));
            let schema = self.shutdown.bound(false, work).await?;
            client.respond(SchemaResult { schema })
        })
    }

    fn on_do_get(&self, request: Request<Ticket>) -> Call<'_, Replies<FlightData>> {
        Box::pin(async move {
            let client = self.sessions.client(&request).await?;
            client.respond(queries::fetch(&client, request.get_ref())?)
        })
    }

    fn on_do_put(&self, request: Request<Streaming<FlightData>>) -> Call<'_, Replies<PutResult>> {
        Box::pin(async move {
            let client = self.sessions.client(&request).await?;
            let work = Box::pin(self.put(&client, request.into_inner()));
            let app_metadata = Bytes::from(self.shutdown.bound(false, work).await?);
            client.respond(stream::iter([Ok(PutResult { app_metadata })]).boxed())
        })
    }

    fn on_do_action(&self, request: Request<Action>) -> Call<'_, Replies<arrow_flight::Result>> {
        Box::pin(async move {
            if request.get_ref().r#type == actions::HEALTH {
                health::check(self).await?;
                return Ok(Response::new(
                    stream::iter([Ok(arrow_flight::Result::new("SERVING"))]).boxed(),
                ));
            }
            let client = self.sessions.client(&request).await?;
            let work = Box::pin(self.act(&client, request.into_inner()));
            let body = self.shutdown.bound(false, work).await?;
            client
                .respond(stream::iter(body.map(|body| Ok(arrow_flight::Result::new(body)))).boxed())
        })
    }

    fn on_list_actions(&self, request: Request<Empty>) -> Call<'_, Replies<ActionType>> {
        Box::pin(async move {
            let client = self.sessions.client(&request).await?;
            client.respond(stream::iter(actions::list().into_iter().map(Ok)).boxed())
        })
    }

    fn on_list_flights(&self, _: Request<Criteria>) -> Call<'_, Replies<FlightInfo>> {
        refuse("ListFlights: use Flight SQL's GetTables")
    }

    fn on_poll_flight_info(&self, _: Request<FlightDescriptor>) -> Call<'_, PollInfo> {
        refuse("PollFlightInfo: GetFlightInfo's results already stream")
    }

    fn on_do_exchange(&self, _: Request<Streaming<FlightData>>) -> Call<'_, Replies<FlightData>> {
        refuse("DoExchange")
    }
}

fn refuse<T: Send + 'static>(what: &str) -> Call<'static, T> {
    Box::pin(future::ready(Err(unsupported(what))))
}
