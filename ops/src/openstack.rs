//! The parts of a conductor that an OpenStack cloud supplies.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use ironlease_drivers::HttpTransport;
use ironlease_openstack::{Cloud, Entry, Keystone, Neutron, usual_files};
use ironlease_types::fabric::Purpose;

use crate::config::Settings;
use crate::telemetry::Traced;
use crate::text_file;

/// The cloud of that name, in `file` or where OpenStack's own tools would find it. Nothing is sent yet.
pub fn cloud(name: &str, file: Option<&Path>) -> Result<Cloud> {
    let first = |files: Vec<PathBuf>| files.into_iter().find(|file| file.exists());
    let file = file.map(Into::into).or_else(|| first(usual_files("clouds", "OS_CLIENT_CONFIG_FILE")));
    let file = file.context(
        "there is no clouds.yaml here, in ~/.config/openstack or in /etc/openstack; put one there, or name the file",
    )?;
    let beside = file.with_file_name("secure.yaml");
    let secure = first([beside].into_iter().chain(usual_files("secure", "OS_CLIENT_SECURE_FILE")).collect());
    let texts = [&file].into_iter().chain(&secure).map(|file| text_file::read(file, text_file::MAX_BYTES));
    let entry = Entry::parse(&texts.collect::<Result<Vec<_>>>()?, name);
    let entry = entry.map_err(|why| anyhow!("cannot use {}: {why}", file.display()))?;
    Ok(Cloud::new(entry, Arc::new(Traced(HttpTransport::default()))))
}

impl Settings {
    pub(crate) fn cloud(&self) -> Result<Option<Arc<Cloud>>> {
        let Some(name) = &self.openstack_cloud else {
            ensure!(
                !self.auth_keystone && self.openstack_clouds_file.is_none(),
                "auth.keystone and openstack.clouds_file need openstack.cloud; set it to an entry of clouds.yaml"
            );
            return Ok(None);
        };
        Ok(Some(Arc::new(cloud(name, self.openstack_clouds_file.as_deref())?)))
    }

    pub(crate) fn neutron(&self, cloud: Arc<Cloud>) -> Neutron {
        let named = [
            (Purpose::Provisioning, &self.openstack_provisioning_network),
            (Purpose::Cleaning, &self.openstack_cleaning_network),
            (Purpose::Inspection, &self.openstack_inspection_network),
            (Purpose::Rescuing, &self.openstack_rescuing_network),
            (Purpose::Servicing, &self.openstack_servicing_network),
        ];
        let networks =
            named.into_iter().filter_map(|(purpose, name)| Some((purpose, name.clone()?))).collect();
        Neutron {
            cloud,
            networks,
            tftp_server: self.openstack_tftp_server.map(|address| address.to_string()),
        }
    }

    pub(crate) fn keystone(&self, cloud: &Arc<Cloud>) -> Keystone {
        Keystone::new(cloud.clone(), self.auth_keystone_service_project.clone())
    }
}
