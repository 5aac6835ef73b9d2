//! An agent on a network that has no DHCP.

use serde_json::json;

use crate::guest::MAC;
use crate::lab::NODE;
use crate::network::{add_host_address, lab_on_ipv6};

/// Outside the conductor's subnet, so that only its route leads there.
const AGENT: &str = "fd77:1::5";
const BOND: &str = "52:54:00:00:00:b0";

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn with_no_dhcp_a_bond_and_static_ipv6_reach_the_conductor() {
    let lab = lab_on_ipv6().await.unwrap();
    let network_data = json!({
        "links": [
            {"id": "card", "type": "phy", "ethernet_mac_address": MAC},
            {"id": "pulled", "type": "phy", "ethernet_mac_address": "52:54:00:00:00:02"},
            {"id": "bond", "type": "bond", "ethernet_mac_address": BOND, "bond_mode": "active-backup",
             "bond_links": ["card", "pulled"]},
        ],
        "networks": [{
            "id": "n", "network_id": "n", "type": "ipv6", "link": "bond",
            "ip_address": AGENT, "netmask": "ffff:ffff:ffff:ffff::",
            "routes": [{"network": "::", "netmask": "::", "gateway": "fd77:1::1"}],
        }],
        "services": [],
    });
    let patch = json!([{"op": "add", "path": "/network_data", "value": network_data}]);
    lab.stage.client().patch(NODE, patch).await.unwrap();
    add_host_address("fd77:1::1").await.unwrap();

    // The port that it finds is the card's, and not the bond's.
    lab.inspect().await.unwrap();
    lab.clean().await.unwrap();
    let console = lab.guest.console();
    assert!(console.contains(&format!("bond2 ({BOND}): {AGENT}/64")));
    assert!(console.contains(&format!("listening at https://[{AGENT}]:9999")));
    assert!(!console.contains(" failed: ") && !console.contains("cannot write"));
}
