//! The login of a rescue: dropbear, one user, and busybox's commands.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use ironlease_agent::Login;
use ironlease_types::agent::network::Network;

use super::{busybox, mount_virtual};
use crate::console;

const HOST_KEY: &str = "/run/ssh_host_key";
/// ironic-python-agent's user of this name has sudo. This one has root's id.
const USERS: &str = "rescue:x:0:0::/root:/bin/sh\n";
const GREETING: &str = "This is a rescue system, which runs from memory. No disk is mounted; \
                        /proc/partitions lists them.\n";

#[derive(Default)]
pub struct Rescue(OnceLock<Network>);

impl Rescue {
    /// Returns once the server listens.
    pub fn open(&self, login: Login) -> Result<()> {
        for directory in ["/dev/pts", "/mnt", "/root", "/tmp"] {
            std::fs::create_dir_all(directory)?;
        }
        if !Path::new("/dev/pts/ptmx").exists() {
            mount_virtual("devpts", "/dev/pts")?;
        }
        busybox::run(&["--install", "-s", "/bin"])?;
        std::fs::write("/etc/passwd", USERS)?;
        std::fs::write("/etc/group", "root:x:0:\n")?;
        std::fs::write("/etc/motd", GREETING)?;
        let mut shadow = std::fs::File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open("/etc/shadow")?;
        writeln!(shadow, "rescue:{}:::::::", login.password_hash)?;

        let _ = std::fs::remove_file(HOST_KEY);
        let key = busybox::output_of("/usr/bin/dropbearkey", &["-t", "ed25519", "-f", HOST_KEY])?;
        // It goes into the background when it has its port.
        busybox::output_of("/usr/sbin/dropbear", &["-r", HOST_KEY, "-P", "/run/dropbear.pid"])?;
        let fingerprint = key.split_whitespace().find(|word| word.starts_with("SHA256:")).unwrap_or_default();
        console(&format!("the user rescue can log in over SSH; the host key is {fingerprint}"));
        if let Some(network) = login.network {
            self.0.get_or_init(|| network);
        }
        Ok(())
    }

    pub fn tenants_network(&self) -> Option<Network> {
        self.0.get().cloned()
    }
}
