//! A load balancer before the conductors, with a health check as a real one has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::Method;
use ironlease::client::Client;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const CHECK_PERIOD: Duration = Duration::from_millis(250);
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// Gives each connection to the next conductor that is ready, and closes it if there is none.
pub(super) async fn balance(listener: TcpListener, conductors: Vec<Client>) {
    let (mut tasks, mut backends) = (JoinSet::new(), Vec::new());
    for client in conductors {
        let is_ready = Arc::<AtomicBool>::default();
        backends.push((
            client.url().trim_start_matches("http://").trim_end_matches('/').to_owned(),
            is_ready.clone(),
        ));
        tasks.spawn(check(client, is_ready));
    }
    while let Ok((mut near, _)) = listener.accept().await {
        while tasks.try_join_next().is_some() {}
        backends.rotate_left(1);
        let ready = backends.iter().filter(|(_, is_ready)| is_ready.load(Ordering::Relaxed));
        let addresses: Vec<_> = ready.map(|(address, _)| address.clone()).collect();
        tasks.spawn(async move {
            for address in addresses {
                if let Ok(mut far) = TcpStream::connect(address).await {
                    // A broken connection is its ends' to notice.
                    return drop(copy_bidirectional(&mut near, &mut far).await);
                }
            }
        });
    }
}

async fn check(client: Client, is_ready: Arc<AtomicBool>) {
    loop {
        let answer = timeout(CHECK_TIMEOUT, client.send(client.request(Method::GET, "/readyz"))).await;
        is_ready.store(matches!(answer, Ok(Ok(_))), Ordering::Relaxed);
        sleep(CHECK_PERIOD).await;
    }
}
