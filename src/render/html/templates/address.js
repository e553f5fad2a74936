/** The state is a string for each of these keys: the filters, the chosen tab, and the opened result's case and mode. */
const KEYS = [...FILTERS, "tab", "case", "open"];

/** Anyone may have written the address, so a choice that no menu has is dropped. */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const isValid = (key) => given.has(key) && (!Object.hasOwn(CHOICES, key) || CHOICES[key].has(given.get(key)));
  return Object.fromEntries(KEYS.map((key) => [key, isValid(key) ? given.get(key) : ""]));
}

function address(state) {
  const pairs = KEYS.filter((key) => state[key]).map((key) => [key, state[key]]);
  // Case ids and modes stay readable: these three need no escape within a value.
  return "#" + String(new URLSearchParams(pairs)).replace(/%2C|%2F|%3D/g, decodeURIComponent);
}

/** An entry that the page wrote has a `history.state`. One that a link led to has none. */
function writeAddress(state, { replace }) {
  const isSame = address(state) === address(readAddress());
  try {
    history[replace || isSame ? "replaceState" : "pushState"](true, "", isSame ? undefined : address(state));
  } catch {
    // Some viewers show the page in a frame whose address cannot change. All else still works there.
  }
}
