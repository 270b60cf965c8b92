// The address's fragment names the page and holds its state: #/topics/orders?partition=2.

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function address() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)/) ?? [];
  const [, section, name] = path.match(/^\/([^/]*)(?:\/(.*))?/) ?? [];
  return {path, section, name: name === undefined ? null : decode(name), query: new URLSearchParams(query)};
}

/** @param {string} key */
export const param = key => address().query.get(key) ?? '';

/**
 * Changes the state without a step in the tab's history. An empty value is removed.
 * @param {Record<string, string | number>} changes
 */
export function setParams(changes) {
  const {path, query} = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value === '') query.delete(key);
    else query.set(key, String(value));
  }
  history.replaceState(null, '', `#${path}${query.size > 0 ? '?' + query : ''}`);
}

/**
 * @param {string} section
 * @param {string} name
 */
export const href = (section, name) => `#/${section}/${encodeURIComponent(name)}`;
