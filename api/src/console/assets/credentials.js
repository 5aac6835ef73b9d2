// The password or token that this tab sends, and its end in every tab.

const AUTHORIZATION = "ironlease.authorization";
/** In local storage it changes with each logout. A tab notes what it was when it logged in. */
const LOGOUT = "ironlease.logout";

export const authorization = () => sessionStorage.getItem(AUTHORIZATION);

/** @param {string} text */
export const base64 = (text) => btoa(String.fromCodePoint(...new TextEncoder().encode(text)));

/** @param {string} value Of the header `Authorization`. */
export function keep(value) {
  sessionStorage.setItem(AUTHORIZATION, value);
  sessionStorage.setItem(LOGOUT, localStorage.getItem(LOGOUT) ?? "");
}

/** Loads the console anew, so that the next login gets none of this one's pages or pending changes. */
export function forget() {
  sessionStorage.removeItem(AUTHORIZATION);
  history.replaceState(null, "", location.pathname);
  location.reload();
}

export function logOutEverywhere() {
  localStorage.setItem(LOGOUT, String(Date.now()));
  forget();
}

function followLogout() {
  if (authorization() && sessionStorage.getItem(LOGOUT) !== (localStorage.getItem(LOGOUT) ?? "")) forget();
}

// A tab that was frozen, discarded or showing another site has missed the event.
for (const event of ["storage", "pageshow", "visibilitychange"]) addEventListener(event, followLogout);
followLogout();
