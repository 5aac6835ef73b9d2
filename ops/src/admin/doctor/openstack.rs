//! The cloud that a conductor is joined to.

use ironlease_api::access::Grant;
use ironlease_openstack::{Keystone, Service};

use crate::config::Config;
use crate::findings::Finding;

const CHECK: &str = "openstack";

/// `caller` is the entry of `clouds.yaml` of a service that calls the conductors. By default their own stands for it.
pub async fn check(config: &Config, caller: Option<&str>) -> Vec<Finding> {
    let Some(cloud) = &config.cloud else { return Vec::new() };
    if let Err(error) = cloud.own_token().await {
        return vec![
            Finding::new(CHECK, error).fail("Mend the entry that openstack.cloud names, or start Keystone."),
        ];
    }
    let mut findings = Vec::new();
    for service in [Service::Image, Service::Network, Service::Compute] {
        findings.push(match cloud.endpoint(service).await {
            Ok(url) => Finding::new(CHECK, format!("{} is at {url}", service.name())),
            Err(error) => Finding::new(CHECK, error)
                .fail("Set the entry's region_name and interface, or an endpoint_override."),
        });
    }
    if config.settings.auth_keystone {
        let checked = async {
            let file = config.settings.openstack_clouds_file.as_deref();
            let named = caller.map(|name| crate::openstack::cloud(name, file)).transpose()?;
            let (token, _) = named.as_ref().unwrap_or(cloud).own_token().await?;
            anyhow::Ok(config.settings.keystone(cloud).check(token.expose()).await?)
        };
        findings.push(match checked.await {
            Ok(Some((token, scope))) => {
                let user = token["user"]["name"].as_str().unwrap_or_default();
                let is_admin = scope.grant == Some(Grant::Admin);
                let sees = if is_admin { "the whole fleet" } else { "too little to manage the fleet" };
                let detail = scope.warning.unwrap_or(format!("a service that logs in as {user} sees {sees}"));
                Finding::new(CHECK, detail).warn_if(!is_admin, Keystone::REMEDY)
            }
            Ok(None) => Finding::new(CHECK, "Keystone does not know the caller's token")
                .fail("Use one Keystone for both."),
            Err(error) => Finding::new(CHECK, error)
                .fail("The conductors' user needs the role `service`, to check tokens."),
        });
    }
    findings
}
