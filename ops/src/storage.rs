//! Opens the stores that a configuration names.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use ironlease_actors::OwnStore;
use ironlease_cluster::store::{EmbeddedStore, EncryptedStore, EtcdStore, Store};
use ironlease_drivers::objects::{ImageStore, open_image_store};
use ironlease_model::Identity;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::data_dir::{DataDir, IMAGES, STORE, of_user};

pub struct Storage {
    pub store: EncryptedStore,
    /// The same store, on a connection that load cannot fill.
    pub for_renewals: Arc<dyn Store>,
    /// The locked data directory. The embedded store always has one.
    pub data_dir: Option<DataDir>,
}

/// An image store as it is configured, which may not be the cluster's.
pub struct Images {
    pub store: Arc<dyn ImageStore>,
    pub location: String,
}

/// Runs the conductor `name` unless its image store rules that out. `stop` must end `conductor`.
pub async fn run_if_admitted(
    images: Option<Arc<OwnStore>>,
    name: String,
    stop: CancellationToken,
    conductor: impl Future<Output = Result<()>>,
) -> Result<()> {
    let Some(images) = images else { return conductor.await };
    let admission = async {
        let admitted = stop.run_until_cancelled(images.admit(&name)).await.unwrap_or(Ok(()));
        admitted.inspect_err(|_| stop.cancel()).map_err(|why| anyhow!("cannot use --image-store: {why}"))
    };
    let has_identity = images.cluster.read(|fleet| fleet.get(Identity::ID).is_some());
    if stop.run_until_cancelled(has_identity).await == Some(Ok(true)) {
        admission.await?;
        return conductor.await;
    }
    // A new cluster gets its identity when the first conductor joins.
    tokio::try_join!(conductor, async { Ok(admission.await) })?.1
}

impl Config {
    /// The embedded store's directory, or `None` with etcd.
    pub fn embedded_dir(&self) -> Result<Option<PathBuf>> {
        let directory =
            || self.settings.data_dir.clone().or_else(|| of_user("XDG_DATA_HOME", ".local/share"));
        self.etcd
            .is_none()
            .then(|| directory().context("there is no home directory; pass --data-dir"))
            .transpose()
    }

    pub fn open_storage(&self) -> Result<Storage> {
        let keyring = self.security.keys.load()?.unwrap_or_default();
        if let Some(etcd) = &self.etcd {
            let connect = || EtcdStore::new(etcd.clone()).map(Arc::new);
            let store = EncryptedStore::new(connect()?, keyring);
            return Ok(Storage { store, for_renewals: connect()?, data_dir: None });
        }
        let data_dir = DataDir::lock(self.embedded_dir()?.unwrap_or_default())?;
        let embedded = Arc::new(EmbeddedStore::open(&data_dir.path.join(STORE))?);
        let store = EncryptedStore::new(embedded.clone(), keyring);
        Ok(Storage { store, for_renewals: embedded, data_dir: Some(data_dir) })
    }

    /// A cluster's conductors have no directory in common by default, so they get no default store.
    pub fn open_images(&self) -> Result<Option<Images>> {
        let default = self.embedded_dir()?.map(|path| path.join(IMAGES).display().to_string());
        let open = |location: String| {
            let store =
                open_image_store(&location).map_err(|why| anyhow!("cannot use --image-store: {why}"))?;
            Ok(Images { store, location })
        };
        self.settings.image_store.clone().or(default).map(open).transpose()
    }
}
