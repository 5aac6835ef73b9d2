//! One logged-in connection to one member.

use std::collections::BTreeMap;
use std::time::Duration;

use etcd_client::{
    Channel, Client, ConnectOptions, GetOptions, KvClient, LeaseKeepAliveStream, LeaseKeeper, ResponseHeader,
    WatchClient,
};
use parking_lot::Mutex;
use tonic::transport::Endpoint;

use super::failure::Failure;
use crate::store::{LeaseId, StoreError};

const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_RENEWAL_STREAMS: usize = 16;

pub(super) struct Connection {
    pub client: Client,
    /// A key that the login may read.
    probe_key: String,
    renewal_streams: Mutex<BTreeMap<LeaseId, (LeaseKeeper, LeaseKeepAliveStream)>>,
}

impl Connection {
    pub async fn open(
        endpoint: &Endpoint,
        options: &ConnectOptions,
        probe_key: &str,
    ) -> Result<Self, Failure> {
        match Self::greet(endpoint, options, probe_key).await {
            Err(Failure::HungUp(_)) if endpoint.uri().scheme_str() == Some("https") => {}
            outcome => return outcome,
        }
        // TLS 1.3 refuses a client's certificate only after the handshake, and the HTTP/2 layer often
        // loses the alert. A member that hung up because it died would not shake hands a second time.
        match Self::greet(endpoint, options, probe_key).await {
            Err(Failure::HungUp(_)) => Err(Failure::client_certificate_refused()),
            outcome => outcome,
        }
    }

    async fn greet(endpoint: &Endpoint, options: &ConnectOptions, probe_key: &str) -> Result<Self, Failure> {
        let channel = Channel::Tonic(endpoint.connect().await?);
        let connection = Self {
            client: Client::from_channel(channel, Some(options.clone())).await?,
            probe_key: probe_key.to_owned(),
            renewal_streams: Mutex::default(),
        };
        // The kernel accepts connections for a frozen member. A commit must not be the one to find out.
        connection.check_alive().await?;
        Ok(connection)
    }

    pub fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn watches(&self) -> WatchClient {
        self.client.watch_client().max_decoding_message_size(MAX_REPLY_BYTES)
    }

    /// Asks only this member, so it costs the cluster nothing.
    pub async fn check_alive(&self) -> Result<(), Failure> {
        self.probe(GetOptions::new().with_serializable()).await.map(drop)
    }

    /// Afterwards this member has applied every write that the cluster had acknowledged before.
    pub async fn catch_up(&self) -> Result<ResponseHeader, Failure> {
        self.probe(GetOptions::new()).await
    }

    async fn probe(&self, options: GetOptions) -> Result<ResponseHeader, Failure> {
        let mut reply = self.kv().get(self.probe_key.as_str(), Some(options.with_count_only())).await?;
        reply.take_header().ok_or_else(Failure::malformed_reply)
    }

    pub async fn renew(&self, lease: LeaseId) -> Result<Duration, Failure> {
        // A stream goes back only once answered, so a late reply is never taken for a newer renewal's.
        let idle = self.renewal_streams.lock().remove(&lease);
        let (mut requests, mut replies) = match idle {
            Some(stream) => stream,
            None => self.client.lease_client().keep_alive(lease.0).await?,
        };
        requests.keep_alive().await?;
        let ttl = replies.message().await?.ok_or_else(Failure::malformed_reply)?.ttl();
        if ttl <= 0 {
            return Err(Failure::Final(StoreError::LeaseGone));
        }
        let mut streams = self.renewal_streams.lock();
        if streams.len() >= MAX_RENEWAL_STREAMS {
            streams.pop_first();
        }
        streams.insert(lease, (requests, replies));
        Ok(Duration::from_secs(ttl.unsigned_abs()))
    }
}
