//! A Pulsar service: finding topics, their schemas and their brokers, and attaching consumers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime::{self, Backoff};
use parking_lot::Mutex;
use tokio_rustls::rustls::RootCertStore;

use crate::channel::{Channel, Inbox, Role, unexpected};
use crate::credentials::Credentials;
use crate::messages::{
    Ack, Command, Connect, Flow, GetSchema, Id, LastId, Lookup, Partitions, Registered, Seek,
    Subscribe, Topics,
};
use crate::position::MessageId;

const PROTOCOL_VERSION: i32 = 19;
const MAX_REDIRECTS: usize = 20;
const ROLE_WAIT: Duration = Duration::from_secs(3);
const MAX_PARTITIONS: u32 = 1 << 20;

/// A connection carries one consumer at most, so closing the connection removes just that consumer.
const CONSUMER: u64 = 0;

/// How to reach a service.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) addresses: Vec<String>,
    pub(crate) tls: bool,
    pub(crate) credentials: Credentials,
    pub(crate) listener: Option<String>,
    pub(crate) timeout: Duration,
}

/// The addresses of a service URL, and whether it asks for TLS.
pub(crate) fn parse_url(url: &str) -> Result<(Vec<String>, bool)> {
    // The URL is not repeated, as it might hold a password.
    let refuse = || {
        Error::invalid(
            "a service URL has the form pulsar://HOST:PORT[,…] or pulsar+ssl://HOST:PORT[,…]",
        )
    };
    let (hosts, tls) = match url.trim().split_once("://") {
        Some(("pulsar", hosts)) => (hosts, false),
        Some(("pulsar+ssl", hosts)) => (hosts, true),
        _ => return Err(refuse()),
    };
    let address = |text: &str| {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse::<u16>().ok()?),
            _ => (text, if tls { 6651 } else { 6650 }),
        };
        (!host.is_empty() && !host.contains(['@', '/', '?'])).then(|| format!("{host}:{port}"))
    };
    let addresses: Option<Vec<_>> =
        hosts.trim_end_matches('/').split(',').map(|text| address(text.trim())).collect();
    Ok((addresses.ok_or_else(refuse)?, tls))
}

pub(crate) struct Client {
    settings: Settings,
    /// The certificates to trust, if the service has TLS.
    roots: Option<Arc<RootCertStore>>,
    service: Mutex<Option<Arc<Channel>>>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.settings, f)
    }
}

impl Client {
    pub(crate) fn new(mut settings: Settings) -> Result<Self> {
        settings.credentials.oauth2.reset();
        let roots = settings.tls.then(|| settings.credentials.roots()).transpose()?.map(Arc::new);
        Ok(Self { settings, roots, service: Mutex::new(None) })
    }

    /// Repeats `attempt` while the service is unavailable, for one time-out at most.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::new(self.settings.timeout);
        loop {
            let error = match attempt().await {
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                outcome => return outcome,
            };
            backoff.after(error).await?;
        }
    }

    async fn open(&self, address: &str, proxy_to: Option<String>) -> Result<(Channel, Inbox)> {
        let Settings { credentials, timeout, .. } = &self.settings;
        let (method, proof) = credentials.proof(*timeout).await?.unzip();
        let hello = Connect {
            client_version: concat!("datafusion-fluss-", env!("CARGO_PKG_VERSION")).to_owned(),
            protocol_version: PROTOCOL_VERSION,
            auth_method: method.map(str::to_owned),
            auth_data: proof.map(String::into_bytes),
            proxy_to,
        };
        let tls = self.roots.as_ref().map(|roots| credentials.tls(roots)).transpose()?;
        Channel::open(address, tls, hello, *timeout).await
    }

    /// Connects to the first of the service's addresses that answers.
    async fn open_service(&self, proxy_to: Option<String>) -> Result<(Channel, Inbox)> {
        let mut failure = Error::invalid("option 'service_url' is missing");
        for address in &self.settings.addresses {
            match self.open(address, proxy_to.clone()).await {
                Ok(opened) => return Ok(opened),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn service(&self) -> Result<Arc<Channel>> {
        let known = self.service.lock().clone();
        if let Some(channel) = known.filter(|channel| channel.is_open()) {
            return Ok(channel);
        }
        let channel = Arc::new(self.open_service(None).await?.0);
        *self.service.lock() = Some(Arc::clone(&channel));
        Ok(channel)
    }

    /// A new connection to the broker that owns `topic`.
    pub(crate) async fn owner(&self, topic: &str) -> Result<(Channel, Inbox)> {
        let (mut asked, mut authoritative) = (self.service().await?, false);
        for _ in 0..MAX_REDIRECTS {
            let listener = self.settings.listener.clone();
            let lookup = move |request| {
                Command::Lookup(Lookup {
                    topic: topic.to_owned(),
                    request,
                    authoritative,
                    listener,
                })
            };
            let Command::LookupResponse(found) = asked.call(lookup).await? else {
                return Err(unexpected());
            };
            let url = if self.settings.tls { &found.tls_url } else { &found.url };
            let Some((_, address)) = url.split_once("://") else {
                return Err(Error::unavailable(
                    "its broker advertises no address for the service URL's scheme",
                ));
            };
            let opened = match found.through_proxy {
                true => self.open_service(Some(address.to_owned())).await?,
                false => self.open(address, None).await?,
            };
            // The outcome 0 is a redirect to another broker, which must be asked again.
            if found.outcome != 0 {
                return Ok(opened);
            }
            (asked, authoritative) = (Arc::new(opened.0), found.authoritative);
        }
        Err(Error::unavailable("the brokers do not agree on its owner"))
    }

    /// How many partitions `topic` has: 0 if it is not partitioned.
    pub(crate) async fn partitions(&self, topic: &str) -> Result<i32> {
        let ask = |request| {
            Command::Partitions(Partitions {
                topic: topic.to_owned(),
                request,
                create_topic: false,
            })
        };
        let service = self.service().await?;
        match service.call(ask).await? {
            Command::PartitionsResponse(answer) if answer.partitions <= MAX_PARTITIONS => {
                Ok(answer.partitions as i32)
            }
            _ => Err(unexpected()),
        }
    }

    /// The persistent topics of `tenant/namespace`, each partition under its own name.
    pub(crate) async fn topics(&self, namespace: &str) -> Result<Vec<String>> {
        let service = self.service().await?;
        match service
            .call(|request| Command::Topics(Topics { request, namespace: namespace.to_owned() }))
            .await?
        {
            Command::TopicsResponse(answer) => Ok(answer.topics),
            _ => Err(unexpected()),
        }
    }

    /// A version of a topic's schema, or its latest. `None` if it has none.
    pub(crate) async fn schema(
        &self,
        topic: &str,
        version: Option<&[u8]>,
    ) -> Result<Option<Registered>> {
        let ask = |request| {
            Command::GetSchema(GetSchema {
                request,
                topic: topic.to_owned(),
                version: version.map(<[u8]>::to_vec),
            })
        };
        let service = self.service().await?;
        match service.call(ask).await {
            Ok(Command::SchemaResponse(answer)) => Ok(answer.schema),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
            Ok(_) => Err(unexpected()),
        }
    }

    /// Attaches a consumer, which gets no message before it gives permits.
    pub(crate) async fn subscribe(&self, wish: Subscribe) -> Result<(Consumer, Inbox)> {
        let (channel, inbox) = self.owner(&wish.topic).await?;
        let consumer_name = match wish.consumer_name.as_str() {
            "" => unique("datafusion-fluss"),
            given => given.to_owned(),
        };
        let consumer =
            Consumer { channel, wish: Subscribe { consumer: CONSUMER, consumer_name, ..wish } };
        consumer.attach().await?;
        Ok((consumer, inbox))
    }

    /// Attaches a consumer to a temporary subscription, which starts with the entry of `from`. The
    /// broker forgets the subscription when the connection closes.
    pub(crate) async fn browse(
        &self,
        wish: Subscribe,
        from: MessageId,
    ) -> Result<(Consumer, Inbox)> {
        let start = match from == MessageId::default() {
            true => Id { ledger: -1, entry: -1 },
            false => Id { ledger: from.ledger, entry: from.entry },
        };
        let subscription = unique(&wish.subscription);
        self.subscribe(Subscribe { subscription, start: Some(start), ..wish }).await
    }
}

fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", uuid::Uuid::new_v4().simple())
}

/// How far a topic and a subscription to it have come.
#[derive(Default)]
pub(crate) struct Progress {
    /// The place after the topic's last message.
    pub(crate) end: MessageId,
    /// Everything before this place is acknowledged, or gone.
    pub(crate) acknowledged: Option<MessageId>,
}

pub(crate) struct Consumer {
    channel: Channel,
    wish: Subscribe,
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.wish, f)
    }
}

impl Consumer {
    async fn attach(&self) -> Result<()> {
        self.channel
            .call(|request| Command::Subscribe(Subscribe { request, ..self.wish.clone() }))
            .await
            .map(drop)
    }

    /// Moves the subscription to a publish time. Call it before giving permits.
    pub(crate) async fn seek(&self, publish_time: i64, inbox: &mut Inbox) -> Result<()> {
        self.channel
            .call(|request| Command::Seek(Seek { consumer: CONSUMER, request, publish_time }))
            .await?;
        // A seek makes the broker close the consumer, but keep the subscription for it to rejoin.
        while inbox.try_recv().is_ok() {}
        self.attach().await
    }

    pub(crate) fn permit(&self, permits: u32) {
        self.channel.send(Command::Flow(Flow { consumer: CONSUMER, permits }));
    }

    pub(crate) async fn progress(&self) -> Result<Progress> {
        match self
            .channel
            .call(|request| Command::LastId(LastId { consumer: CONSUMER, request }))
            .await?
        {
            Command::LastIdResponse(answer) => Ok(Progress {
                end: MessageId::after(&answer.last.ok_or_else(unexpected)?),
                acknowledged: answer.acknowledged.as_ref().map(MessageId::after),
            }),
            _ => Err(unexpected()),
        }
    }

    /// Acknowledges all entries up to `id`, without waiting.
    pub(crate) fn pass(&self, id: Id) {
        self.channel.send(Command::Ack(Ack {
            consumer: CONSUMER,
            cumulative: true,
            ids: vec![id],
            ..Ack::default()
        }));
    }

    /// Acknowledges entries, and waits for the broker's receipt.
    pub(crate) async fn acknowledge(&self, ids: Vec<Id>, cumulative: bool) -> Result<()> {
        self.send_ack(Ack { cumulative, ids, ..Ack::default() }).await
    }

    pub(crate) async fn send_ack(&self, ack: Ack) -> Result<()> {
        let ack = |request| Command::Ack(Ack { consumer: CONSUMER, request: Some(request), ..ack });
        self.channel.call(ack).await?;
        // A topic that is being unloaded answers too, and its successor may know nothing of it.
        match *self.channel.role.borrow() {
            Role::Closed => Err(Error::unavailable("the broker closed the consumer")),
            _ => Ok(()),
        }
    }

    /// Its role in a failover subscription. A broker takes a second to name a new active consumer.
    pub(crate) async fn role(&self) -> Role {
        let mut role = self.channel.role.clone();
        let told = async { role.wait_for(|role| *role != Role::Unknown).await.map(|role| *role) };
        match runtime::within(ROLE_WAIT, told).await {
            Some(told) => told.unwrap_or(Role::Closed),
            None => Role::Unknown,
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        *self.channel.role.borrow() == Role::Closed || !self.channel.is_open()
    }
}
