//! The way into an embedded store while its conductor has it open: a socket in the data directory.
//! Whoever may use it could read the store's file too, so no secret has to pass through the API.
//!
//! A request is one word on a line. The answer is an empty line and the result, or else a message.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ironlease_cluster::backup::Backup;
use ironlease_cluster::store::EncryptedStore;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

const NAME: &str = "admin.sock";
/// How long a whole exchange may take.
const TIMEOUT: Duration = Duration::from_mins(10);

/// A socket's path may have only about 100 bytes, so a long one goes through the open directory.
fn address(directory: &Path) -> std::io::Result<(PathBuf, File)> {
    let (path, open) = (directory.join(NAME), File::open(directory)?);
    let is_short = path.as_os_str().len() < 100;
    Ok((if is_short { path } else { format!("/proc/self/fd/{}/{NAME}", open.as_raw_fd()).into() }, open))
}

/// Serves on the current runtime. The caller has locked the directory.
pub fn offer(directory: &Path, store: EncryptedStore) -> Result<()> {
    let (path, _open) = address(directory)?;
    if let Ok(found) = fs::symlink_metadata(&path) {
        // Only a socket that nobody listens on can be one that an earlier conductor left.
        let is_dead = std::os::unix::net::UnixStream::connect(&path)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
        ensure!(
            found.file_type().is_socket() && is_dead,
            "{NAME} in {} was not made by Ironlease; move it away",
            directory.display()
        );
        fs::remove_file(&path)?;
    }
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    let owner = fs::metadata(&path)?.uid();
    tokio::spawn(async move {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            if socket.peer_cred().is_ok_and(|peer| [0, owner].contains(&peer.uid())) {
                let _ = timeout(TIMEOUT, answer(socket, &store)).await;
            }
        }
    });
    Ok(())
}

async fn answer(mut socket: UnixStream, store: &EncryptedStore) -> std::io::Result<()> {
    let mut request = String::new();
    (&mut socket).take(64).read_to_string(&mut request).await?;
    let answer = carry_out(request.trim(), store).await;
    socket.write_all(&answer.unwrap_or_else(|error| format!("{error:#}").into_bytes())).await
}

async fn carry_out(request: &str, store: &EncryptedStore) -> Result<Vec<u8>> {
    let mut answer = b"\n".to_vec();
    match request {
        "backup" => {
            let backup = Backup::take(&**store.inner()).await?;
            Ok(tokio::task::spawn_blocking(move || backup.write(&mut answer).map(|()| answer)).await??)
        }
        "rotate" => Ok(format!("\n{}", store.rotate().await?).into_bytes()),
        _ => bail!("the running conductor does not know this request; use its own release"),
    }
}

/// Sends a request, and returns its result. `None` if no conductor listens there.
pub async fn ask(directory: &Path, request: &str) -> Result<Option<Vec<u8>>> {
    let Ok((path, _open)) = address(directory) else { return Ok(None) };
    let Ok(mut socket) = UnixStream::connect(path).await else { return Ok(None) };
    socket.write_all(format!("{request}\n").as_bytes()).await?;
    socket.shutdown().await?;
    let mut answer = Vec::new();
    timeout(TIMEOUT, socket.read_to_end(&mut answer)).await.context("the conductor does not answer")??;
    ensure!(!answer.is_empty(), "the conductor hung up; run this as the user that it runs as");
    ensure!(answer[0] == b'\n', "{}", String::from_utf8_lossy(&answer));
    Ok(Some(answer.split_off(1)))
}
