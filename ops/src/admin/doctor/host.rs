//! What this machine's settings name: logins, TLS, keys, the disk and the image store.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_cluster::backup::Backup;
use ironlease_drivers::objects::ImageStore;
use ironlease_model::Fleet;
use ironlease_model::upload::mark::Standing;
use ironlease_types::secret::NO_KEY;

use super::Finding;
use crate::admin::image_store::survey;
use crate::config::Config;

const LOW_DISK_BYTES: u64 = 1 << 30;
const UNUSABLE_FILE: &str = "Correct the file. No conductor can start with it.";
const PROBE: &[u8] = b"Written by `ironlease doctor`, and safe to delete.\n";

pub fn security(config: &Config) -> Vec<Finding> {
    let (listen, security) = (config.settings.listen, &config.security);
    let judge = |check, is_on: Result<bool>, remedy| match is_on {
        Ok(true) => Finding::new(check, format!("on at {listen}")),
        Ok(false) => {
            Finding::new(check, format!("off at {listen}")).warn_if(!listen.ip().is_loopback(), remedy)
        }
        Err(error) => Finding::new(check, error).fail(UNUSABLE_FILE),
    };
    vec![
        judge(
            "login",
            security.logins.load().map(|logins| logins.is_some() || config.settings.auth_keystone),
            "Whoever reaches it is an admin. Set auth.htpasswd_file or auth.tokens_file.",
        ),
        judge(
            "tls",
            security.tls.load().map(|tls| tls.is_some()),
            "Passwords cross the network as they are. Set tls.cert_file and tls.key_file.",
        ),
    ]
}

pub fn encryption(config: &Config, contents: &Backup) -> Finding {
    let keyring = match config.security.keys.load() {
        Ok(keyring) => keyring.unwrap_or_default(),
        Err(error) => return Finding::new("encryption", error).fail(UNUSABLE_FILE),
    };
    let in_use = contents.keys_in_use();
    let is_missing = |id: &String| id != NO_KEY && keyring.ids().all(|known| known != id);
    let counts: Vec<_> = in_use.iter().map(|(id, count)| format!("{count} under {id}")).collect();
    let counts = if counts.is_empty() { "none".to_owned() } else { counts.join(", ") };
    Finding::new("encryption", format!("the current key is {}; values by key: {counts}", keyring.current()))
        .warn_if(
            in_use.contains_key(NO_KEY),
            "Secrets are stored unencrypted. Set encryption.key_file, then run `ironlease key rotate`.",
        )
        .warn_if(
            in_use.keys().any(|id| id != keyring.current()),
            "Some values are not under the current key. Run `ironlease key rotate`.",
        )
        .fail_if(
            in_use.keys().any(is_missing),
            "A key that is in use is missing. Put it back into encryption.key_file.",
        )
        .fail_if(
            config.require_key_for_remote_etcd().is_err(),
            "No conductor starts on an etcd off loopback without a key. Set encryption.key_file, or allow_unencrypted.",
        )
}

/// Checks the free space on the embedded store's disk.
pub fn disk(config: &Config) -> Option<Finding> {
    let directory = config.embedded_dir().ok()??;
    let space = nix::sys::statvfs::statvfs(&directory).ok()?;
    let free =
        u64::try_from(u128::from(space.blocks_available()) * u128::from(space.fragment_size())).ok()?;
    let finding = Finding::new("disk", format!("{} has {} free", directory.display(), ByteSize(free)));
    Some(finding.warn_if(free < LOW_DISK_BYTES, "Free some space. A full disk refuses every write."))
}

pub async fn image_store(config: &Config, fleet: &Fleet) -> Finding {
    let finding = |detail: &str| Finding::new("image store", detail);
    let checking = async {
        let Some(images) = config.open_images()? else {
            return Ok(finding("none is set")
                .warn_if(true, "Snapshots need one. Give every conductor the same --image-store."));
        };
        if let Standing::Foreign(why) = survey(&images, fleet).await?.standing {
            return Ok(finding(&why).fail(
                "Mount or name the cluster's store. If that is lost, run `ironlease adopt-image-store`.",
            ));
        }
        probe(&*images.store).await?;
        anyhow::Ok(finding("it is this cluster's; an object was written, read and deleted"))
    };
    checking.await.unwrap_or_else(|error| {
        Finding::new("image store", error)
            .fail("Check its path or bucket, its permissions and the AWS_* variables.")
    })
}

async fn probe(store: &dyn ImageStore) -> Result<()> {
    let name = format!("doctor-{:016x}", rand::random::<u64>());
    store.put(&name, stream::iter([Ok(Bytes::from_static(PROBE))]).boxed()).await.context("cannot write")?;
    let read = async { store.get(&name).await?.try_collect::<Vec<_>>().await }.await;
    store.delete(&name).await.context("cannot delete")?;
    ensure!(read.context("cannot read")?.concat() == PROBE, "an object came back changed");
    Ok(())
}
