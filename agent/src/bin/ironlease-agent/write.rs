//! `ironlease-agent write`.

use std::fs::File;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use ironlease_agent::{Disk, Image, ImageClient, write_image};
use ironlease_types::Digest;

#[derive(clap::Args)]
pub struct Arguments {
    /// A raw or qcow2 image, plain or gz, bz2, xz or zst
    url: String,
    /// A device, or a file as large as the disk that it stands for
    target: PathBuf,
    /// Of the file as it is served: md5, sha1, sha256, sha384 or sha512, in hex
    #[arg(long, value_name = "DIGITS")]
    checksum: Option<String>,
    /// Let the target be a block device, whose content is then lost
    #[arg(long)]
    overwrite_device: bool,
    /// Accept any certificate from the server
    #[arg(long)]
    insecure: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let urls = vec![arguments.url.parse().map_err(|refused| anyhow!("the image's URL {refused}"))?];
    let not_hex = "the checksum is not the hex digits of an md5, sha1, sha256, sha384 or sha512";
    let checksum = arguments.checksum.as_ref().map(|digits| Digest::parse(digits.trim()).context(not_hex));
    let image = Image { urls, checksum: checksum.transpose()? };
    let (disk, client) = (open(&arguments)?, ImageClient::new(&crate::trust(arguments.insecure))?);
    let (runtime, started) = (crate::serve::runtime()?, Instant::now());
    let written =
        runtime.block_on(runtime.spawn_blocking(move || write_image(&client, &image, &disk, None)))??;
    crate::console(&format!("wrote {} bytes in {:.2} s", written.bytes, started.elapsed().as_secs_f64()));
    Ok(())
}

fn open(arguments: &Arguments) -> Result<Disk> {
    let (path, name) = (&arguments.target, arguments.target.display().to_string());
    let found =
        path.metadata().with_context(|| format!("cannot find {name}; make a file with `truncate -s 10G`"))?;
    let is_device = found.file_type().is_block_device();
    ensure!(found.is_file() || is_device, "{name} is neither a file nor a block device");
    ensure!(
        !is_device || arguments.overwrite_device,
        "{name} is a disk; add --overwrite-device to lose its content"
    );
    // The kernel refuses a device that is mounted.
    let flags = if is_device { nix::libc::O_EXCL } else { 0 };
    let file = File::options().read(true).write(true).custom_flags(flags).open(path);
    Ok(Disk::new(file.with_context(|| format!("cannot open {name}"))?, &name, 512)?)
}
