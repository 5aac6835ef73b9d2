//! Microversions.

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ironlease_types::names::quoted;
use ironlease_types::{Refusal, RefusalKind};

use crate::edge::rewrite_path;
use crate::error::ApiError;

/// The N of 1.N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32);

/// The versions at which behaviour changed. Those of fields, filters and verbs stand in their tables.
pub mod since {
    pub const AVAILABLE_STATE: u32 = 2;
    pub const NAMES: u32 = 5;
    pub const FIELDS_PARAMETER: u32 = 8;
    pub const ANY_NODE_NAME: u32 = 10;
    pub const ENROLL_STATE: u32 = 11;
    pub const RAID_PROPERTIES: u32 = 12;
    pub const RAID_CONFIG: u32 = 12;
    pub const DRIVER_PROPERTIES_LINK: u32 = 14;
    pub const RAMDISK_ROUTES: u32 = 22;
    pub const PORT_GROUPS: u32 = 23;
    pub const PORT_GROUP_LINKS: u32 = 24;
    pub const UNSET_CHASSIS: u32 = 25;
    pub const SOFT_POWER: u32 = 27;
    pub const VIFS: u32 = 28;
    pub const INJECT_NMI: u32 = 29;
    pub const DYNAMIC_DRIVERS: u32 = 30;
    pub const VOLUMES: u32 = 32;
    pub const TRAITS: u32 = 37;
    pub const INSPECT_WAIT: u32 = 39;
    pub const BIOS: u32 = 40;
    pub const DETAIL_PARAMETER: u32 = 43;
    pub const RESET_INTERFACES: u32 = 45;
    pub const CONDUCTORS: u32 = 49;
    pub const ALLOCATIONS: u32 = 52;
    pub const NEUTRON_EVENTS: u32 = 54;
    pub const DEPLOY_TEMPLATES: u32 = 55;
    pub const ALLOCATION_PATCH: u32 = 57;
    pub const ALLOCATION_BACKFILL: u32 = 58;
    pub const LINK_NETWORK_TYPE: u32 = 64;
    pub const DEPLOY_STEPS: u32 = 69;
    pub const CLEAN_WITHOUT_RAMDISK: u32 = 70;
    pub const BIOS_DETAIL: u32 = 74;
    pub const CHANGE_BOOT_MODE: u32 = 76;
    pub const DRIVER_FIELDS: u32 = 77;
    pub const HISTORY: u32 = 78;
    pub const INVENTORY: u32 = 81;
    pub const SHARDS: u32 = 82;
    pub const CHILD_NODES: u32 = 83;
    pub const CONTINUE_INSPECTION: u32 = 84;
    pub const FIRMWARE: u32 = 86;
    pub const CHANGE_MEDIA: u32 = 89;
    pub const LINK_VTEP: u32 = 90;
    pub const NO_JSON_SUFFIX: u32 = 91;
    pub const RUNBOOKS: u32 = 92;
    pub const LIST_MEDIA: u32 = 93;
    pub const INSPECTION_RULES: u32 = 96;
    pub const GROUP_PHYSICAL_NETWORK: u32 = 102;
    pub const NO_LINK_VTEP: u32 = 105;
    pub const SERVICE_WITHOUT_RAMDISK: u32 = 108;
    pub const RUNBOOK_TRAITS: u32 = 112;
    pub const HISTORY_PROJECT: u32 = 113;
    pub const FIRMWARE_IDENTITY: u32 = 114;
    pub const HISTORY_STATES: u32 = 115;
}

impl Version {
    pub const EARLIEST: Self = Self(1);
    pub const LATEST: Self = Self(115);

    pub fn has(self, since: u32) -> bool {
        self.0 >= since
    }

    /// Refuses a field, filter or verb that came after this version.
    pub fn require(self, since: u32, what: &str) -> Result<(), Refusal> {
        if self.has(since) {
            return Ok(());
        }
        Err(Refusal::new(
            RefusalKind::TooNew,
            format!("{what} needs API version 1.{since} or later, and this request is {self}."),
        ))
    }

    /// Refuses a route that came after this version, as one that does not exist.
    pub fn require_route(self, since: u32) -> Result<(), Refusal> {
        self.require(since, "This route")
            .map_err(|refusal| Refusal { kind: RefusalKind::NotFound, ..refusal })
    }

    /// Ironic answers some writes to a route of a later version as it does an unknown method.
    pub fn require_method(self, since: u32) -> Result<(), ApiError> {
        let refused = |refusal: Refusal| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "no_such_method", refusal.message)
        };
        self.require(since, "This method").map_err(refused)
    }

    pub async fn negotiate(mut request: Request, next: Next) -> Response {
        let refuse = |message: String| {
            ApiError::new(StatusCode::NOT_ACCEPTABLE, "version_refused", message).into_response()
        };
        let (earliest, latest) = (Self::EARLIEST, Self::LATEST);
        let asked = requested(request.headers());
        let number = |text: &str| {
            Some((text.split_once('.')?.0.parse::<u32>().ok()?, Self(text.split_once('.')?.1.parse().ok()?)))
        };
        let parsed = match &asked {
            None => Some((1, earliest)),
            Some(text) if text.eq_ignore_ascii_case("latest") => Some((1, latest)),
            Some(text) => number(text),
        };
        let asked = quoted(&asked.unwrap_or_default());
        let mut response = match parsed {
            None => return refuse(format!("The API version '{asked}' is malformed. Ask for 1.N or latest.")),
            Some((1, version)) if (earliest..=latest).contains(&version) => {
                if !asked.is_empty() && !version.has(since::NO_JSON_SUFFIX) {
                    rewrite_path(request.uri_mut(), without_json_suffix);
                }
                request.extensions_mut().insert(version);
                let mut response = next.run(request).await;
                version.stamp(response.headers_mut(), "x-openstack-ironic-api-version");
                response
            }
            Some(_) => {
                refuse(format!("Version {asked} was requested, and this service has {earliest} to {latest}."))
            }
        };
        earliest.stamp(response.headers_mut(), "x-openstack-ironic-api-minimum-version");
        latest.stamp(response.headers_mut(), "x-openstack-ironic-api-maximum-version");
        response
    }

    fn stamp(self, headers: &mut HeaderMap, name: &'static str) {
        if let Ok(value) = HeaderValue::try_from(self.to_string()) {
            headers.insert(name, value);
        }
    }
}

/// What may be a record's name keeps its suffix until that is looked up.
fn without_json_suffix(path: &str) -> Option<String> {
    let path = path.strip_suffix(".json")?;
    let may_be_name = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "v1", "nodes" | "portgroups" | "allocations" | "deploy_templates", last] => {
            last != "detail" && uuid::Uuid::try_parse(last).is_err()
        }
        _ => false,
    };
    (!may_be_name).then(|| path.into())
}

fn requested(headers: &HeaderMap) -> Option<String> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).trim().to_owned();
    let for_baremetal = headers.get_all("openstack-api-version").iter().map(text).find_map(|services| {
        let mut services = services.split(',').filter_map(|service| service.trim().split_once(' '));
        services
            .find(|(service, _)| service.eq_ignore_ascii_case("baremetal"))
            .map(|(_, version)| version.trim().to_owned())
    });
    for_baremetal.or_else(|| headers.get("x-openstack-ironic-api-version").map(text))
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "1.{}", self.0)
    }
}
