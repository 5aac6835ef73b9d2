// What instances are made from, and the steps and rules that machines are put through.

import { IN_DETAIL } from "./inventory.js";
import { listing } from "./listing.js";
import { isAdmin, seesWholeFleet } from "./login.js";
import { ago, code, linkTo, noneYet, prose } from "./parts.js";
import { onlyIf, page } from "./reading.js";

/** @typedef {{name: string, created_at: string, stack?: string | null}} Entry */

/** @type {Columns<Entry>} */
const ORIGIN = {
  "Part of": ({ stack }) => linkTo("stacks", stack ?? null, "a stack"),
  Created: ({ created_at }) => ago(created_at),
};

/** @typedef {{name: string, steps: {interface: string, step: string}[]}} StepList */

/** @param {StepList} list */
const stepsOf = ({ steps }) => steps.map((step) => [code(`${step.interface}.${step.step}`), " "]);

const runbooks = () =>
  listing({
    title: "Runbooks",
    url: "/v1/runbooks",
    query: IN_DETAIL,
    /** @type {Columns<StepList & {traits: string[]}>} */
    columns: { Runbook: ({ name }) => name, Steps: stepsOf, Traits: ({ traits }) => traits.join(", ") },
    empty: "There is no runbook, which is a named list of steps for cleaning or servicing.",
  });

const deployTemplates = () =>
  listing({
    title: "Deploy templates",
    url: "/v1/deploy_templates",
    query: IN_DETAIL,
    /** @type {Columns<StepList>} */
    columns: { Trait: ({ name }) => name, Steps: stepsOf },
    empty: "There is no deploy template, which adds steps to the deploys that ask for its trait.",
  });

const inspectionRules = () =>
  listing({
    title: "Inspection rules",
    url: "/v1/inspection_rules",
    /** @type {Columns<{uuid: string, priority: number, description: string | null}>} */
    columns: {
      Rule: ({ uuid }) => code(uuid),
      Priority: ({ priority }) => priority,
      Description: ({ description }) => prose(description),
    },
    empty: "There is no inspection rule, which changes or refuses a node by what its inspection finds.",
  });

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
  const steps = [runbooks(), deployTemplates()].map((list) => onlyIf(seesWholeFleet, list));
  const lists = [images, networks, addresses, keys, ...steps, onlyIf(isAdmin, inspectionRules())];
  return page("Catalogue", "What instances are made from, and what machines are put through.", ...lists);
}
