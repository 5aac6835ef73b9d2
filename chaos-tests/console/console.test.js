// The console in Chromium. The tests run in this order, on one cluster of 10,000 nodes. Run scripts/test-console.

import { after } from "node:test";
import { browser } from "./harness.js";

after(() => browser.close());

for (const tests of ["fleet", "nodes", "records", "lists", "logins", "departures"])
  await import(`./${tests}.js`);
