//! A client of the product's Flight SQL server.

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::sql::client::FlightSqlServiceClient;
use tonic::transport::{Channel, Endpoint};

use crate::Result;

pub struct Client(FlightSqlServiceClient<Channel>);

impl Client {
    pub async fn connect(address: &str) -> Result<Self> {
        let channel = Endpoint::from_shared(format!("http://{address}"))?.connect().await?;
        Ok(Self(FlightSqlServiceClient::new(channel)))
    }

    /// Starts a query.
    pub async fn open(&mut self, sql: &str) -> Result<FlightRecordBatchStream> {
        let info = self.0.execute(sql.to_owned(), None).await?;
        let ticket = info.endpoint.first().and_then(|endpoint| endpoint.ticket.clone());
        Ok(self.0.do_get(ticket.ok_or("the result has no ticket")?).await?)
    }
}
