//! A node's config drive: the forms that a client can give, and what a machine is handed.

use ironlease_types::{CONFIG_DRIVE, ConfigDrive, Evidence, Guarded, ImageUrl, MASK, Refusal, Sealed, Verb};
use serde_json::{Value, json};

use crate::cache::Fleet;
use crate::records::{DeployMethod, Node, Step, Work};
use crate::transaction::Draft;

impl Node {
    /// Takes the config drive that came with a verb. A fake machine reads none, so any form will do.
    pub fn set_config_drive(&mut self, verb: Verb, drive: &Value) -> Result<(), Refusal> {
        if !matches!(verb, Verb::Deploy | Verb::Rebuild) {
            return Err(Refusal::invalid("A config drive goes only with deploy or rebuild."));
        }
        let is_fake = !self.settings.driver.has_machine;
        if !is_fake {
            let parsed = ConfigDrive::parse(drive).map_err(|evidence| Refusal::invalid(evidence.detail))?;
            super::check_user_data(CONFIG_DRIVE, drive["user_data"].as_str())
                .map_err(|evidence| Refusal::invalid(evidence.detail))?;
            if matches!(parsed, ConfigDrive::Url(_)) && self.settings.deploy_method() == DeployMethod::Ramdisk
            {
                return Err(Refusal::invalid(
                    "Only an agent can fetch a config drive's URL. Send its content.",
                ));
            }
        }
        let mut info = self.settings.instance_info.expose();
        info.insert(
            "configdrive".into(),
            if is_fake && !drive.is_object() { MASK.into() } else { drive.clone() },
        );
        self.settings.instance_info = Guarded::new("instance_info with its config drive", info)?;
        Ok(())
    }

    /// The tenant's, with what cloud-init needs to accept it and to phone home.
    pub(super) fn config_drive(&self, fleet: &Fleet, work: Option<&Work>) -> Option<ConfigDrive> {
        let home = work.and_then(|work| self.phone_home_config(fleet, work));
        let mut parts = match ConfigDrive::requested(&self.settings.instance_info.expose()).ok()? {
            Some(ConfigDrive::Parts(parts)) => parts.open()?,
            None if home.is_some() => json!({}),
            other => return other,
        };
        for (key, value) in [("uuid", Some(self.id.to_string())), ("name", self.settings.name.clone())] {
            if let (Value::Null, Some(value)) = (&parts["meta_data"][key], value) {
                parts["meta_data"][key] = value.into();
            }
        }
        if let Some(home) = home {
            parts["vendor_data"]["cloud-init"] = home.into();
        }
        Some(ConfigDrive::Parts(Sealed::of(&parts)))
    }

    /// For a BMC. While an agent boots, that is the node's own `network_data`.
    pub fn config_drive_opened_by(&self, fleet: &Fleet, token: &str) -> Option<ConfigDrive> {
        match self.netboot.as_ref().filter(|netboot| netboot.agent.is_some()) {
            Some(netboot) => {
                let parts =
                    json!({"meta_data": {"uuid": self.id}, "network_data": self.settings.network_data});
                netboot.secret.matches(token).then(|| ConfigDrive::Parts(Sealed::of(&parts)))
            }
            None if self.config_drive_token.as_ref()?.matches(token) => {
                self.config_drive(fleet, self.work.as_deref())
            }
            None => None,
        }
    }

    /// For a ramdisk, which reads its config drive from a second virtual drive. Gives the step that
    /// puts that drive right, if one is needed.
    pub(super) fn renew_config_drive(&mut self, draft: &mut Draft, work: &Work) -> Option<Step> {
        let token = self.config_drive(draft.fleet, Some(work)).map(|_| draft.new_secret());
        match (std::mem::replace(&mut self.config_drive_token, token), &self.config_drive_token) {
            (_, Some(_)) => Some(Step::InsertConfigDrive),
            (Some(_), None) => Some(Step::EjectConfigDrive),
            (None, None) => None,
        }
    }

    /// Where its BMC reads its config drive. The secret is in the query, which no message shows.
    pub(super) fn config_drive_url(&self, fleet: &Fleet) -> Result<ImageUrl, Evidence> {
        let for_agent =
            self.netboot.as_ref().filter(|netboot| netboot.agent.is_some()).map(|netboot| &netboot.secret);
        let token = for_agent.or(self.config_drive_token.as_ref()).map_or("", Sealed::expose);
        self.url_at_owner(fleet, &format!("/fleet/v1/nodes/{}/config_drive.img?token={token}", self.id))
    }
}
