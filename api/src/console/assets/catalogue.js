// What instances are made from: images, networks and key pairs.

import { listing } from "./listing.js";
import { ago, code, linkTo, noneYet } from "./parts.js";
import { page } from "./reading.js";

/** @typedef {{name: string, created_at: string, stack?: string | null}} Entry */

/** @type {Columns<Entry>} */
const ORIGIN = {
  "Part of": ({ stack }) => linkTo("stacks", stack ?? null, "a stack"),
  Created: ({ created_at }) => ago(created_at),
};

export function cataloguePage() {
  const images = listing({
    title: "Images",
    url: "/fleet/v1/images",
    /** @type {Columns<Entry & {url: string | null, format: string | null, state: string}>} */
    columns: {
      Image: ({ name }) => name,
      URL: ({ url }) => url ?? "a snapshot",
      Format: ({ format }) => format,
      State: ({ state }) => state,
      ...ORIGIN,
    },
    empty: noneYet("There is no image.", "ironlease image add NAME URL"),
  });
  const networks = listing({
    title: "Networks",
    url: "/fleet/v1/networks",
    /** @type {Columns<Entry & {subnets: {cidr: string}[], gateway: string | null}>} */
    columns: {
      Network: ({ name }) => name,
      Subnets: ({ subnets }) => subnets.map(({ cidr }) => cidr).join(", "),
      Gateway: ({ gateway }) => gateway,
      ...ORIGIN,
    },
    empty: noneYet("There is no network.", "ironlease network add NAME CIDR"),
  });
  const addresses = listing({
    title: "Addresses in use",
    url: "/fleet/v1/vifs",
    /** @type {Columns<{addresses: {address: string}[], network_name: string | null, mac_address: string, instance: string | null}>} */
    columns: {
      Addresses: (vif) => vif.addresses.map(({ address }) => address).join(", "),
      Network: ({ network_name }) => network_name,
      MAC: ({ mac_address }) => code(mac_address),
      Instance: ({ instance }) => linkTo("instances", instance),
    },
    empty: "No address is in use.",
  });
  const keys = listing({
    title: "Key pairs",
    url: "/fleet/v1/keypairs",
    /** @type {Columns<Entry & {public_key: string}>} */
    columns: {
      Name: ({ name }) => name,
      Type: ({ public_key }) => code(public_key.split(" ")[0]),
      ...ORIGIN,
    },
    empty: noneYet("There is no key pair.", "ironlease keypair add NAME FILE.pub"),
  });
  return page("Catalogue", "What instances are made from.", images, networks, addresses, keys);
}
