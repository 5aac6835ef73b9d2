// The records that Ironic's API keeps beside nodes: ports, port groups, allocations, chassis and volumes.

import { listing } from "./listing.js";
import { seesWholeFleet } from "./login.js";
import { code, nodeLink, noneYet, prose, stateBadge } from "./parts.js";
import { onlyIf, page } from "./reading.js";

/** @typedef {{uuid: string, name?: string | null, node_uuid: string | null}} OfNode */
/** @typedef {OfNode & {address: string | null, physical_network: string | null}} Link */

export const IN_DETAIL = { detail: "true" };

/** @type {Columns<OfNode>} */
const NODE = { Node: ({ node_uuid }) => nodeLink(node_uuid) };

/** @param {string} [node] Without it, those of every node. */
export const portsOf = (node) =>
  listing({
    title: "Ports",
    url: "/v1/ports",
    query: { ...IN_DETAIL, ...(node && { node }) },
    /** @type {Columns<Link & {pxe_enabled: boolean, local_link_connection: Record<string, string>}>} */
    columns: {
      MAC: ({ address }) => code(address),
      ...(!node && NODE),
      Name: ({ name }) => name,
      "Physical network": ({ physical_network }) => physical_network,
      "Switch port": ({ local_link_connection: link }) =>
        [link.switch_info ?? link.switch_id, link.port_id].filter(Boolean).join(" "),
      "Network boot": ({ pxe_enabled }) => (pxe_enabled ? "yes" : "no"),
    },
    empty: "There is no port. An inspection makes one for each network card.",
  });

const portGroups = () =>
  listing({
    title: "Port groups",
    url: "/v1/portgroups",
    query: IN_DETAIL,
    /** @type {Columns<Link & {mode: string}>} */
    columns: {
      Group: ({ name, uuid }) => name ?? code(uuid),
      ...NODE,
      MAC: ({ address }) => code(address),
      Mode: ({ mode }) => mode,
    },
    empty: noneYet("No ports are bonded into a group.", "baremetal port group create --node UUID"),
  });

const allocations = () =>
  listing({
    title: "Allocations",
    url: "/v1/allocations",
    /** @type {Columns<OfNode & {state: string, resource_class: string | null, last_error: string | null}>} */
    columns: {
      Allocation: ({ name, uuid }) => name ?? code(uuid),
      State: ({ state }) => stateBadge(state),
      ...NODE,
      "Resource class": ({ resource_class }) => resource_class,
      Failure: ({ last_error }) => prose(last_error),
    },
    empty: noneYet(
      "No allocation has set a node aside.",
      "baremetal allocation create --resource-class CLASS",
    ),
  });

const chassis = () =>
  listing({
    title: "Chassis",
    url: "/v1/chassis",
    /** @type {Columns<{uuid: string, description: string | null}>} */
    columns: { Chassis: ({ uuid }) => code(uuid), Description: ({ description }) => prose(description) },
    empty: "There is no chassis.",
  });

const connectors = () =>
  listing({
    title: "Volume connectors",
    url: "/v1/volume/connectors",
    /** @type {Columns<OfNode & {type: string, connector_id: string}>} */
    columns: { Connector: ({ connector_id }) => connector_id, Type: ({ type }) => type, ...NODE },
    empty: "There is no volume connector.",
  });

const targets = () =>
  listing({
    title: "Volume targets",
    url: "/v1/volume/targets",
    /** @type {Columns<OfNode & {volume_type: string, volume_id: string}>} */
    columns: { Volume: ({ volume_id }) => volume_id, Type: ({ volume_type }) => volume_type, ...NODE },
    empty: "There is no volume target.",
  });

export function inventoryPage() {
  const lists = [portsOf(), portGroups(), allocations(), connectors(), targets()];
  const about =
    "What is recorded beside the nodes. A port is a network card, and is found by its MAC address.";
  return page("Inventory", about, ...lists, onlyIf(seesWholeFleet, chassis()));
}
