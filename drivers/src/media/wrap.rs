//! Makes an ISO of a kernel and a ramdisk, for a node that has no ISO and boots by virtual media.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use ironlease_disk_image::kernel_needs;
use ironlease_types::{Architecture, Evidence, ImageUrl};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use crate::cache::{Content, ImageCache, Supply, local_failure, work_directory};
use crate::image::PROBE_BYTES;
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

/// Fails if this conductor lacks the tools to make any.
pub async fn makes_signed_isos(architecture: Architecture) -> Result<bool, Evidence> {
    Ok(run_script(Path::new("/"), architecture, &[]).await.map_err(failed)? == "signed")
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
    let iso = pack(work.path()).await.map_err(failed)?;
    let size_bytes = iso.metadata().await.map_err(failed)?.len();
    let chunks = ReaderStream::with_capacity(iso, CHUNK_BYTES).map_err(failed).boxed();
    Ok(Supply { size_bytes: Some(size_bytes), version: None, chunks })
}

/// For the architecture that the kernel shows, and else for the most common one.
async fn pack(work: &Path) -> io::Result<File> {
    let mut start = Vec::new();
    File::open(work.join("kernel")).await?.take(PROBE_BYTES as u64).read_to_end(&mut start).await?;
    let architecture = kernel_needs(&start).architecture.unwrap_or(Architecture::X86_64);
    run_script(work, architecture, &["kernel", "ramdisk", "boot.iso"]).await?;
    File::open(work.join("boot.iso")).await
}

/// Gives what it has printed.
async fn run_script(work: &Path, architecture: Architecture, files: &[&str]) -> io::Result<String> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SCRIPT, "make-iso", &architecture.to_string()]).args(files).current_dir(work);
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, running).await??;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(complaint.trim().lines().last().unwrap_or("a tool failed").to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn failed(error: io::Error) -> Evidence {
    local_failure("make an ISO of the kernel and ramdisk", format!("{error}. Or give the node a deploy_iso"))
}
