//! The cloud that a conductor is joined to.

use ironlease_api::access::Grant;
use ironlease_openstack::{Keystone, Neutron, Service};
use ironlease_types::fabric::Purpose;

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
    findings.extend(networks(&config.settings.neutron(cloud.clone())).await);
    if config.settings.auth_keystone {
        let login = async {
            let file = config.settings.openstack_clouds_file.as_deref();
            let named = caller.map(|name| crate::openstack::cloud(name, file)).transpose()?;
            anyhow::Ok(named.as_ref().unwrap_or(cloud).own_token().await?.0)
        };
        let token = match login.await {
            Ok(token) => token,
            Err(error) => {
                findings.push(
                    Finding::new(CHECK, error)
                        .fail("Give --caller-cloud an entry of clouds.yaml that can log in."),
                );
                return findings;
            }
        };
        findings.push(match config.settings.keystone(cloud).check(token.expose()).await {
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

async fn networks(neutron: &Neutron) -> Vec<Finding> {
    let is_unset = !neutron.networks.contains_key(&Purpose::Provisioning);
    let unset = || {
        Finding::new(CHECK, "openstack.provisioning_network is not set").warn_if(
            true,
            "Set it, unless each node names its own networks or has the network_interface noop.",
        )
    };
    let mut findings = Vec::from_iter(is_unset.then(unset));
    for (&purpose, name) in &neutron.networks {
        findings.push(match neutron.operators_network(purpose, name).await {
            Ok(Ok((network, may_be_imitated))) => {
                let id = network["id"].as_str().unwrap_or_default();
                Finding::new(CHECK, format!("the {purpose} network is {id}")).warn_if(
                    may_be_imitated,
                    "Name it by that UUID: any project can give a network of its own the same name.",
                )
            }
            Ok(Err(evidence)) => Finding::new(CHECK, evidence).fail("Correct the setting."),
            Err(error) => Finding::new(CHECK, error).fail("Start Neutron, or correct its endpoint."),
        });
    }
    findings
}
