//! Makes an ISO of a kernel and a ramdisk, for a node that has no ISO and boots by virtual media.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use ironlease_types::{Evidence, ImageUrl};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use crate::cache::{Content, ImageCache, Supply, local_failure, work_directory};
use crate::read_kernel_file;

const SCRIPT: &str = include_str!("make-iso.sh");
const TIMEOUT: Duration = Duration::from_secs(300);
const CHUNK_BYTES: usize = 128 << 10;

/// The work takes twice the ISO's size on disk, outside the cache's limit.
static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);

pub async fn wrap_in_iso(
    cache: &ImageCache,
    kernel: &ImageUrl,
    ramdisk: &ImageUrl,
    occasion: &str,
) -> Result<Content, Evidence> {
    let urls = [kernel.clone(), ramdisk.clone()];
    cache.derive([kernel, ramdisk], occasion, |parts, directory| make(urls, parts, directory)).await
}

async fn make(urls: [ImageUrl; 2], parts: Vec<Content>, directory: PathBuf) -> Result<Supply, Evidence> {
    let _turn = ONE_AT_A_TIME.acquire().await;
    let work = work_directory(&directory).map_err(failed)?;
    for ((name, url), part) in ["kernel", "ramdisk"].into_iter().zip(urls).zip(parts) {
        let mut file = File::create(work.path().join(name)).await.map_err(failed)?;
        let mut chunks = read_kernel_file(&url, part).await?;
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)?;
    }
    let iso = run_script(work.path()).await.map_err(failed)?;
    let size_bytes = iso.metadata().await.map_err(failed)?.len();
    let chunks = ReaderStream::with_capacity(iso, CHUNK_BYTES).map_err(failed).boxed();
    Ok(Supply { size_bytes: Some(size_bytes), version: None, chunks })
}

async fn run_script(work: &Path) -> io::Result<File> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SCRIPT, "make-iso", "kernel", "ramdisk", "boot.iso"]).current_dir(work);
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, running).await??;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(complaint.trim().lines().last().unwrap_or("a tool failed").to_owned()));
    }
    File::open(work.join("boot.iso")).await
}

fn failed(error: io::Error) -> Evidence {
    local_failure("make an ISO of the kernel and ramdisk", format!("{error}. Or give the node a deploy_iso"))
}
