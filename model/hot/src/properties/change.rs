//! What an update must do to a resource.

use serde::{Deserialize, Serialize};

use super::Properties;
use super::types::{ReplacementPolicy, Server, UpdatePolicy};
use crate::error::{Result, Under, refuse};

/// Ordered by how much it disturbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    None,
    InPlace,
    /// Deploy the same server again.
    Rebuild,
    Replace,
}

impl Properties {
    /// A port with `REPLACE_ALWAYS` gives `Replace` even against itself, so ask once per update.
    pub fn change_from(&self, old: &Self) -> Change {
        let replaces = match (self, old) {
            (Self::Port(new), _) if new.replacement_policy == ReplacementPolicy::ReplaceAlways => true,
            _ if self == old => return Change::None,
            (Self::Server(new), Self::Server(old)) => return server_change(new, old),
            (Self::Port(new), Self::Port(old)) => {
                new.network != old.network || new.mac_address != old.mac_address
            }
            (Self::Subnet(new), Self::Subnet(old)) => new.network != old.network || new.cidr != old.cidr,
            (Self::Net(_), Self::Net(_))
            | (Self::SecurityGroup(_), Self::SecurityGroup(_))
            | (Self::Value(_), Self::Value(_)) => false,
            _ => true,
        };
        if replaces { Change::Replace } else { Change::InPlace }
    }

    /// Refuses what a running server would never learn of. To rebuild it unasked would erase its disk.
    pub fn check_update(&self, old: &Self) -> Result<()> {
        let (Self::Server(new), Self::Server(old)) = (self, old) else { return Ok(()) };
        let changes =
            [("admin_pass", new.admin_pass != old.admin_pass), ("metadata", new.metadata != old.metadata)];
        match changes.into_iter().find(|(_, differs)| *differs) {
            Some((name, _)) if server_change(new, old) < Change::Rebuild => refuse!(
                "a running server cannot be told of this change, as its config drive is written only by a deploy; \
                 put the old value back, or have the server rebuilt in the same update, which erases its disk: \
                 change its image, or its user_data with `user_data_update_policy: REBUILD`"
            )
            .under(name)
            .under("properties"),
            _ => Ok(()),
        }
    }
}

fn server_change(new: &Server, old: &Server) -> Change {
    let by_policy = |policy| match policy {
        UpdatePolicy::Ignore => Change::InPlace,
        UpdatePolicy::Rebuild => Change::Rebuild,
        // A machine cannot be resized.
        UpdatePolicy::Replace | UpdatePolicy::Resize => Change::Replace,
    };
    let changes = [
        (new.image != old.image, by_policy(new.image_update_policy)),
        (new.flavor != old.flavor, by_policy(new.flavor_update_policy)),
        (new.user_data != old.user_data, by_policy(new.user_data_update_policy)),
        // Addresses reach a machine by its config drive.
        (new.networks != old.networks, Change::Rebuild),
        (new.key_name != old.key_name, Change::Replace),
        (new.zone() != old.zone(), Change::Replace),
        (new.group() != old.group(), Change::Replace),
        (new.security_groups != old.security_groups, Change::Replace),
        (new.config_drive != old.config_drive, Change::Replace),
        (new.user_data_format != old.user_data_format, Change::Replace),
    ];
    changes
        .into_iter()
        .filter(|(differs, _)| *differs)
        .map(|(_, change)| change)
        .fold(Change::InPlace, Change::max)
}
