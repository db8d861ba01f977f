// The bearer token: asking for it, and keeping it for as long as the tab lives.

// Several servers can share an origin behind one proxy.
const STORAGE_KEY = `moonq token ${location.pathname}`;

const dialog = document.getElementById("token_prompt");
const input = document.getElementById("token");

// A browser that blocks cookies refuses storage too. The token then lasts until the page is reloaded.
function useStorage(action) {
  try {
    return action(sessionStorage);
  } catch {
    return null;
  }
}

let token = useStorage((storage) => storage.getItem(STORAGE_KEY));

export function hasToken() {
  return Boolean(token);
}

// A header value holds bytes, so the token is encoded as UTF-8 with one character for each byte.
export function tokenHeaders() {
  return token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
}

export function forgetToken() {
  useStorage((storage) => storage.removeItem(STORAGE_KEY));
  location.reload();
}

export function askForToken() {
  if (!dialog.open) {
    document.getElementById("token_refusal").textContent = token ? "The server refused that token." : "";
    dialog.showModal();
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

dialog.addEventListener("cancel", (event) => event.preventDefault());

dialog.addEventListener("submit", () => {
  token = input.value.trim();
  input.value = "";
  useStorage((storage) => storage.setItem(STORAGE_KEY, token));
});
