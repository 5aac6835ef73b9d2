//! One conductor's way to etcd, which a test can cut.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

pub struct Link {
    pub url: String,
    cut: Arc<Mutex<CancellationToken>>,
}

impl Link {
    pub async fn to(endpoint: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let link = Self { url: format!("http://{}", listener.local_addr().unwrap()), cut: Arc::default() };
        let (address, cut) = (endpoint.trim_start_matches("http://").to_owned(), link.cut.clone());
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(&address).await.unwrap();
                [&near, &far].iter().for_each(|socket| _ = socket.set_nodelay(true));
                let relay = async move { copy_bidirectional(&mut near, &mut far).await };
                tokio::spawn(cut.lock().clone().run_until_cancelled_owned(relay));
            }
        });
        link
    }

    /// Closes its connections, and each new one until it is mended.
    pub fn cut(&self) {
        self.cut.lock().cancel();
    }

    pub fn mend(&self) {
        *self.cut.lock() = CancellationToken::new();
    }
}
