//! Opens the stores that a configuration names.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use ironlease_cluster::store::{EmbeddedStore, EncryptedStore, EtcdStore, Store};
use ironlease_drivers::objects::{ImageStore, open_image_store};

use crate::config::Config;
use crate::data_dir::DataDir;

pub struct Storage {
    pub store: EncryptedStore,
    /// The same store, on a connection that load cannot fill.
    pub for_renewals: Arc<dyn Store>,
    /// Locked. The embedded store always has one.
    pub data_dir: Option<DataDir>,
}

impl Config {
    /// `None` for a cluster.
    pub fn embedded_dir(&self) -> Result<Option<PathBuf>> {
        self.etcd.is_none().then(|| self.data_dir.clone().map_or_else(DataDir::default_path, Ok)).transpose()
    }

    pub fn open_storage(&self) -> Result<Storage> {
        let keyring = self.security.keys.load()?.unwrap_or_default();
        if let Some(etcd) = &self.etcd {
            let connect = || EtcdStore::new(etcd.clone()).map(Arc::new);
            return Ok(Storage {
                store: EncryptedStore::new(connect()?, keyring),
                for_renewals: connect()?,
                data_dir: None,
            });
        }
        let data_dir = DataDir::lock(self.embedded_dir()?.unwrap_or_default())?;
        let store = Arc::new(EmbeddedStore::open(&data_dir.store_file())?);
        Ok(Storage {
            store: EncryptedStore::new(store.clone(), keyring),
            for_renewals: store,
            data_dir: Some(data_dir),
        })
    }

    /// A cluster's conductors have no directory in common by default, so they get no default store.
    pub fn open_images(&self) -> Result<Option<Arc<dyn ImageStore>>> {
        let default = self.embedded_dir()?.map(|path| DataDir::images_in(&path).display().to_string());
        let open = |location: String| {
            open_image_store(&location).map_err(|why| anyhow!("cannot use --image-store: {why}"))
        };
        self.image_store.clone().or(default).map(open).transpose()
    }
}
