//! What the long-running commands ask of the operating system.

use std::net::SocketAddr;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

/// The niceness that gives a thread a third of another's time, so that it is slowed and never starved.
#[cfg(target_os = "linux")]
const BACKGROUND_NICENESS: i32 = 5;

/// Listens from the moment it is called, and ends at SIGINT or SIGTERM.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Binds with a backlog that a whole fleet's clients can arrive in at once.
pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    // Each operation in flight holds a socket, and the usual soft limit is only 1,024.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address} (choose another address with --listen)"))
}

pub fn open_file_limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| soft.try_into().ok()).unwrap_or(usize::MAX)
}

/// Lets the other threads go first whenever this one competes with them for a core. Only Linux has a
/// priority for each thread; threads that this one starts later inherit it.
#[allow(unsafe_code, reason = "nix does not wrap nice")]
pub fn let_other_threads_go_first() {
    // SAFETY: it takes an integer, and touches no memory.
    #[cfg(target_os = "linux")]
    unsafe {
        nix::libc::nice(BACKGROUND_NICENESS);
    }
}
