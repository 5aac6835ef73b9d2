// Who is logged in, and what that role may do.

/** Until the API has said otherwise, it may do nothing. @type {Login} */
export const login = { user: null, role: "reader", project: "" };

export const isAdmin = () => login.role === "admin";
export const mayChange = () => login.role !== "reader";
/** Conductors, webhooks and the audit belong to no project. */
export const seesWholeFleet = () => login.project === null;
