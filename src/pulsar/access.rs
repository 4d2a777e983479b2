//! What planning and reading both need to reach a topic's messages.

use std::sync::Arc;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::SplitId;

use crate::client::Client;
use crate::decode::Decoding;
use crate::link::Link;
use crate::messages::Subscribe;
use crate::position::MessageId;
use crate::spec::{Sharing, Spec};
use crate::subscription::Member;
use crate::topic;

#[derive(Debug, Clone)]
pub(crate) struct TopicAccess {
    pub(crate) spec: Arc<Spec>,
    pub(crate) client: Arc<Client>,
    pub(crate) decoding: Decoding,
    pub(crate) member: Option<Member>,
    /// How often a read that has no checkpoints acknowledges what it has yielded.
    pub(crate) auto_commit: Option<std::time::Duration>,
}

impl TopicAccess {
    /// The read's part in the named subscription, if that is shared. Only then do the messages come
    /// through it.
    pub(crate) fn shared(&self) -> Option<&Member> {
        self.member.as_ref().filter(|_| self.spec.is_shared())
    }

    /// The read's part in the named subscription, if only one of its consumers is to read at a time.
    pub(crate) fn failover(&self) -> Option<&Member> {
        self.member.as_ref().filter(|_| self.spec.sharing == Sharing::Failover)
    }

    /// Attaches a consumer for an ordered read, on a temporary subscription that starts at `from`.
    pub(crate) async fn browse(
        &self,
        id: &SplitId,
        from: MessageId,
        compacted: bool,
    ) -> Result<Link> {
        // Brokers can grant rights by the prefix of a subscription's name.
        let prefix = self.spec.subscription.as_deref().unwrap_or("datafusion-fluss");
        let wish = Subscribe {
            topic: topic::name(id),
            subscription: prefix.to_owned(),
            read_compacted: compacted,
            ..self.spec.consumer.wish()
        };
        let joined = self.client.browse(wish, from).await?;
        if compacted { Link::compacted(joined).await } else { Ok(Link::new(joined)) }
    }

    /// If the messages from `from` on begin with some that only compaction has kept: the place from
    /// which the topic's log has them all.
    pub(crate) async fn compacted_until(
        &self,
        id: &SplitId,
        from: MessageId,
    ) -> Result<Option<MessageId>> {
        let timeout = self.spec.client.timeout;
        let compacted = self.browse(id, from, true).await?;
        let end = compacted.end().await?;
        let Some(kept) = compacted.first(from, timeout).await? else { return Ok(None) };
        let logged = self.browse(id, from, false).await?.first(from, timeout).await?;
        Ok(Some(logged.unwrap_or(end)).filter(|until| kept < *until))
    }

    /// Whether `error` only says that a partition is without messages for now. Brokers delete an idle
    /// partition, and make it again for its next message. A topic that a pattern matched may go too.
    pub(crate) async fn is_absence(&self, id: &SplitId, error: &Error) -> Result<bool> {
        if error.kind() != ErrorKind::NotFound {
            return Ok(false);
        }
        if self.spec.pattern.is_some() {
            return Ok(true);
        }
        Ok(id.bucket >= 0 && self.client.partitions(&id.table).await? > id.bucket)
    }
}
