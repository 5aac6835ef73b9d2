//! One conductor's way to etcd, through a proxy that can fail.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::gate::Gate;

pub struct Link {
    pub url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    cut: Mutex<CancellationToken>,
    requests: Gate,
    replies: Gate,
}

impl Link {
    pub async fn to(endpoint: &str) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let link = Self { url: format!("http://{}", listener.local_addr()?), shared: Arc::default() };
        let (address, shared) = (endpoint.trim_start_matches("http://").to_owned(), link.shared.clone());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let cut = shared.cut.lock().clone();
                tokio::spawn(cut.run_until_cancelled_owned(relay(near, address.clone(), shared.clone())));
            }
        });
        Ok(link)
    }

    /// Closes its connections, and each new one until it is mended.
    pub fn cut(&self) {
        self.shared.cut.lock().cancel();
    }

    /// Holds back the bytes in both directions. They arrive when it is mended, however late that is.
    pub fn stall(&self) {
        self.shared.requests.close();
        self.stall_replies();
    }

    pub fn stall_replies(&self) {
        self.shared.replies.close();
    }

    pub fn mend(&self) {
        let mut cut = self.shared.cut.lock();
        if cut.is_cancelled() {
            *cut = CancellationToken::new();
        }
        self.shared.requests.open();
        self.shared.replies.open();
    }
}

async fn relay(near: TcpStream, address: String, shared: Arc<Shared>) -> io::Result<()> {
    let far = TcpStream::connect(address).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
    // Neither ends the other, so that a request still arrives after its sender has given up.
    let (sent, answered) =
        tokio::join!(pass(from_near, to_far, &shared.requests), pass(from_far, to_near, &shared.replies));
    sent.and(answered)
}

async fn pass(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, gate: &Gate) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let count = from.read(&mut buffer).await?;
        gate.pass().await;
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count]).await?;
    }
}
