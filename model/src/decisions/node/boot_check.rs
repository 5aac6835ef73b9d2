//! Proof that a deployed system came up, without which its node does not become active.

use ironlease_types::{
    BootCheck, ConfigDrive, Evidence, Id, Refusal, first_address, invalid_field, may_fetch_from,
};
use serde_json::json;

use crate::cache::Fleet;
use crate::records::{BOOT_CHECK, DeployMethod, Node, Step, Trial, Work};
use crate::transaction::Draft;

/// Ends a deploy's steps with this check.
pub(super) fn plan(
    check: BootCheck,
    draft: &mut Draft,
    node: &Node,
    work: &mut Work,
    image_trial: Id<Trial>,
) -> Result<(), Evidence> {
    let drive = ConfigDrive::requested(&node.settings.instance_info.expose())?;
    let parts = match &drive {
        Some(ConfigDrive::Parts(parts)) => parts.open(),
        Some(_) => None,
        None => Some(json!({})),
    };
    match check {
        BootCheck::None => {}
        // cloud-init calls once for each instance, and a restored disk has done so.
        BootCheck::PhoneHome if work.disk.is_some() => {}
        BootCheck::PhoneHome => {
            let gets_drive = match node.settings.deploy_method() {
                DeployMethod::Ramdisk => node.boots_from_media(),
                other => other == DeployMethod::Direct,
            };
            if !gets_drive || parts.is_none_or(|parts| !parts["vendor_data"]["cloud-init"].is_null()) {
                let problem = "is phone_home, which needs a config drive in JSON with no cloud-init vendor data \
                                   of its own, and a direct deploy or virtual media";
                return Err(invalid_field(BOOT_CHECK, problem));
            }
            work.home_token = Some(draft.new_secret());
            work.steps.push_back(Step::AwaitPhoneHome);
        }
        BootCheck::Tcp(address, port) => {
            let address =
                address.or_else(|| first_address(&parts?)).filter(|&address| may_fetch_from(address));
            let problem = "needs an address that is not link-local: give one, or a config drive whose network_data has one";
            let address = address.ok_or_else(|| invalid_field(BOOT_CHECK, problem))?;
            work.steps.push_back(Step::AwaitPort((address, port).into()));
        }
    }
    let is_checked = matches!(work.steps.back(), Some(Step::AwaitPhoneHome | Step::AwaitPort(_)));
    work.check_trial = is_checked.then(|| trial(image_trial, check, node, draft.fleet));
    Ok(())
}

/// Names all that the client chose and that the check depends on.
fn trial(image: Id<Trial>, check: BootCheck, node: &Node, fleet: &Fleet) -> Id<Trial> {
    let mut drive = node.settings.instance_info.expose().remove("configdrive").unwrap_or_default();
    if drive.is_object() {
        let mut networks = drive["network_data"]["networks"].as_array().cloned().unwrap_or_default();
        // Links differ between machines, and so may an address that the client did not choose.
        let is_ours = node
            .instance(fleet)
            .is_some_and(|it| it.vifs(fleet).all(|vif| vif.is_implicit && !vif.has_fixed_ip));
        for network in networks.iter_mut().filter_map(|network| network.as_object_mut()) {
            network.retain(|key, _| !(key == "id" || key == "link" || (is_ours && key == "ip_address")));
        }
        drive = json!([drive["user_data"], drive["vendor_data"], networks]);
    } else if let Some(instance) = node.settings.instance_uuid.filter(|_| drive.is_string()) {
        // A client packs it anew for each attempt.
        drive = json!(instance);
    }
    Id::derived(&[image.uuid().as_bytes(), format!("{check:?}").as_bytes(), drive.to_string().as_bytes()])
}

impl Node {
    pub(super) fn phone_home_config(&self, fleet: &Fleet, work: &Work) -> Option<String> {
        let path =
            format!("/fleet/v1/nodes/{}/phone_home?token={}", self.id, work.home_token.as_ref()?.expose());
        let url = self.conductor_urls(fleet, &path).first()?.parse::<url::Url>().ok()?;
        let config = json!({"phone_home": {"url": url.as_str(), "post": ["instance_id"], "tries": 20}});
        Some(format!("#cloud-config\n{config}\n"))
    }
}

pub fn phone_home(draft: &mut Draft, ident: &str, token: &str) -> Result<(), Refusal> {
    let not_awaited = || Refusal::not_found("A deploy that waits for this call on node", ident);
    let mut node = draft.require::<Node>(ident).map_err(|_| not_awaited())?;
    let work = node.work.as_mut().ok_or_else(not_awaited)?;
    work.home_token.take_if(|awaited| awaited.matches(token)).ok_or_else(not_awaited)?;
    draft.put(node);
    Ok(())
}
