//! Who may use each route. One that is not named here is for admins only.
//!
//! Before a route gets `Project`, see that its lists ask `Call::sees` of each record, or
//! `Call::is_among`. Its writes are checked by the model, at the commit.

use axum::http::Method;
use ironlease_model::allocation::Allocation;
use ironlease_model::faults::Ticket;
use ironlease_model::image::Image;
use ironlease_model::instance::Instance;
use ironlease_model::keypair::KeyPair;
use ironlease_model::network::{Network, Vif};
use ironlease_model::node::Node;
use ironlease_model::port::Port;
use ironlease_model::port::group::PortGroup;
use ironlease_model::volume::{VolumeConnector, VolumeTarget};

use super::policy::Rule::{
    self, Admin, Disk, Media, Monitoring, Open, Probe, Project, Provisioning, WholeFleet,
};
use super::policy::{any, own_project, seen};

const ANY: Rule = Project(any);
const NODE: Rule = Project(seen::<Node>);

/// Methods, route and rule. `*` stands for one parameter of the route, and a last `**` for the rest.
#[rustfmt::skip]
const RULES: &[(&str, &str, Rule)] = &[
    ("GET",                 "/healthz", Probe),
    ("GET",                 "/readyz", Probe),
    ("GET",                 "/metrics", Monitoring),
    ("GET",                 "/", Open),
    ("GET",                 "/v1", Open),
    ("GET",                 "/openapi.json", Open),
    ("GET",                 "/ui", Open),
    ("GET",                 "/ui/*", Open),
    ("GET",                 "/v1/lookup", Open),
    ("POST",                "/v1/heartbeat", Open),
    ("POST",                "/v1/heartbeat/*", Open),
    ("POST",                "/v1/continue_inspection", Open),
    ("POST",                "/fleet/v1/nodes/*/phone_home", Open),
    ("GET",                 "/fleet/v1/nodes/*/config_drive.img", Media),
    ("GET",                 "/boot/**", Media),

    ("GET",                 "/v1/nodes", ANY),
    ("GET",                 "/v1/nodes/detail", ANY),
    ("GET PATCH",           "/v1/nodes/*", NODE),
    ("GET",                 "/v1/nodes/*/states", NODE),
    ("PUT",                 "/v1/nodes/*/states/provision", Provisioning(seen::<Node>)),
    ("PUT",                 "/v1/nodes/*/states/power", NODE),
    ("GET",                 "/v1/nodes/*/validate", NODE),
    ("GET",                 "/v1/nodes/*/traits", NODE),
    ("GET",                 "/v1/nodes/*/ports", NODE),
    ("GET",                 "/v1/nodes/*/ports/detail", NODE),
    ("GET",                 "/v1/nodes/*/management/boot_device", NODE),
    ("GET",                 "/v1/nodes/*/management/boot_device/supported", NODE),
    ("GET",                 "/v1/nodes/*/portgroups", NODE),
    ("GET",                 "/v1/nodes/*/portgroups/detail", NODE),
    ("GET",                 "/v1/nodes/*/volume", NODE),
    ("GET",                 "/v1/nodes/*/volume/connectors", NODE),
    ("GET",                 "/v1/nodes/*/volume/targets", NODE),
    ("GET",                 "/v1/nodes/*/vifs", NODE),
    ("GET",                 "/v1/nodes/*/history", NODE),
    ("GET",                 "/v1/nodes/*/history/*", NODE),
    ("GET",                 "/v1/nodes/*/inventory", NODE),
    ("GET",                 "/v1/nodes/*/bios", NODE),
    ("GET",                 "/v1/nodes/*/bios/*", NODE),
    ("GET",                 "/v1/nodes/*/firmware", NODE),
    ("GET",                 "/v1/nodes/*/management/indicators", NODE),
    ("GET",                 "/v1/nodes/*/management/indicators/*", NODE),
    ("GET",                 "/v1/nodes/*/children", WholeFleet),
    ("GET",                 "/v1/nodes/validate", WholeFleet),
    ("GET",                 "/v1/nodes/*/vendor_passthru/methods", WholeFleet),
    ("GET",                 "/v1/drivers/*/vendor_passthru/methods", WholeFleet),
    ("GET DELETE",          "/v1/nodes/*/allocation", NODE),
    ("GET",                 "/v1/ports", ANY),
    ("GET",                 "/v1/ports/detail", ANY),
    ("GET",                 "/v1/ports/*", Project(seen::<Port>)),
    ("GET",                 "/v1/portgroups", ANY),
    ("GET",                 "/v1/portgroups/detail", ANY),
    ("GET",                 "/v1/portgroups/*", Project(seen::<PortGroup>)),
    ("GET",                 "/v1/portgroups/*/ports", Project(seen::<PortGroup>)),
    ("GET",                 "/v1/portgroups/*/ports/detail", Project(seen::<PortGroup>)),
    ("GET",                 "/v1/volume", ANY),
    ("GET",                 "/v1/volume/connectors", ANY),
    ("GET",                 "/v1/volume/connectors/*", Project(seen::<VolumeConnector>)),
    ("GET",                 "/v1/volume/targets", ANY),
    ("GET",                 "/v1/volume/targets/*", Project(seen::<VolumeTarget>)),
    ("GET POST",            "/v1/allocations", ANY),
    ("GET PATCH DELETE",    "/v1/allocations/*", Project(seen::<Allocation>)),
    ("GET",                 "/v1/drivers", WholeFleet),
    ("GET",                 "/v1/drivers/*", WholeFleet),
    ("GET",                 "/v1/drivers/*/properties", WholeFleet),
    ("GET",                 "/v1/drivers/*/raid/logical_disk_properties", WholeFleet),
    ("GET",                 "/v1/chassis", WholeFleet),
    ("GET",                 "/v1/chassis/**", WholeFleet),
    ("GET",                 "/v1/deploy_templates", WholeFleet),
    ("GET",                 "/v1/deploy_templates/*", WholeFleet),
    ("GET",                 "/v1/runbooks", WholeFleet),
    ("GET",                 "/v1/runbooks/**", WholeFleet),
    ("GET",                 "/v1/shards", WholeFleet),
    ("GET",                 "/v1/conductors", WholeFleet),
    ("GET",                 "/v1/conductors/*", WholeFleet),

    ("GET",                 "/fleet/v1/nodes", ANY),
    ("GET",                 "/fleet/v1/nodes/*", NODE),
    ("GET",                 "/fleet/v1/nodes/*/events", NODE),
    ("GET POST",            "/fleet/v1/instances", ANY),
    ("GET DELETE",          "/fleet/v1/instances/*", Project(seen::<Instance>)),
    ("GET POST",            "/fleet/v1/images", ANY),
    ("GET DELETE",          "/fleet/v1/images/*", Project(seen::<Image>)),
    ("GET",                 "/fleet/v1/images/*/file", Disk(seen::<Image>)),
    ("GET POST",            "/fleet/v1/networks", ANY),
    ("GET DELETE",          "/fleet/v1/networks/*", Project(seen::<Network>)),
    ("GET",                 "/fleet/v1/vifs", ANY),
    ("GET DELETE",          "/fleet/v1/vifs/*", Project(seen::<Vif>)),
    ("GET POST",            "/fleet/v1/keypairs", ANY),
    ("GET DELETE",          "/fleet/v1/keypairs/*", Project(seen::<KeyPair>)),
    ("GET",                 "/fleet/v1/tickets", ANY),
    ("GET",                 "/fleet/v1/tickets/*", Project(seen::<Ticket>)),
    ("GET",                 "/fleet/v1/hints", ANY),
    ("GET",                 "/fleet/v1/events", ANY),
    ("GET",                 "/fleet/v1/conductors", WholeFleet),
    ("GET",                 "/fleet/v1/audit", WholeFleet),
    ("GET",                 "/fleet/v1/webhooks", WholeFleet),
    ("GET",                 "/fleet/v1/dead_letters", WholeFleet),
    ("GET",                 "/fleet/v1/dead_letters/*", WholeFleet),

    // Each of Heat's routes finds a stack only within the project of its path.
    ("GET POST PUT PATCH DELETE", "/heat/v1/*/**", Project(own_project)),
];

/// `route` is the router's own pattern, and never the text of a request.
pub(super) fn rule(method: &Method, route: &str) -> Rule {
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    let takes = |methods: &str| methods.split(' ').any(|one| one == method);
    let found = RULES.iter().find(|(methods, pattern, _)| matches(pattern, route) && takes(methods));
    found.map_or(Admin, |(.., rule)| *rule)
}

fn matches(pattern: &str, route: &str) -> bool {
    // Most patterns are ruled out by what comes before their first star.
    if pattern.bytes().take_while(|byte| *byte != b'*').zip(route.bytes()).any(|(wanted, is)| wanted != is) {
        return false;
    }
    let mut segments = route.split('/');
    for wanted in pattern.split('/') {
        match (wanted, segments.next()) {
            ("**", Some(_)) => return true,
            ("*", Some(segment)) if segment.starts_with('{') => {}
            (_, segment) if segment == Some(wanted) => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}
