// Lays out the bytes of a key or value.

// Deeper JSON is indented no further.
const MAX_DEPTH = 40, HEX_ROW = 16;

/**
 * Indents an object or array, or returns '' for other text. Only the space between
 * tokens changes: parsing would round long numbers and drop repeated keys.
 * @param {string} text
 */
export function layOutJSON(text) {
  try {
    if (!(JSON.parse(text) instanceof Object)) return '';
  } catch {
    return '';
  }
  let depth = 0;
  const line = () => '\n' + '  '.repeat(Math.min(depth, MAX_DEPTH));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
    if (token === '{' || token === '[') depth++;
    else if (token === '}' || token === ']') depth--;
    if (token.length === 1 && '{[,'.includes(token)) return token + line();
    if (token === '}' || token === ']') return line() + token;
    return token === ':' ? ': ' : token[0] === '"' ? token : token.replace(/\s/g, '');
  });
}

/** @param {Api.Bytes} data */
export function hexDump({text, hex}) {
  const bytes = hex ? Uint8Array.from(hex.match(/../g) ?? [], pair => parseInt(pair, 16)) : new TextEncoder().encode(text);
  const rows = [];
  for (let at = 0; at < bytes.length; at += HEX_ROW) {
    const row = [...bytes.subarray(at, at + HEX_ROW)];
    rows.push([
      at.toString(16).padStart(6, '0'),
      row.map(b => b.toString(16).padStart(2, '0')).join(' ').padEnd(3 * HEX_ROW - 1),
      row.map(b => b >= 0x20 && b < 0x7f ? String.fromCharCode(b) : '.').join(''),
    ].join('  '));
  }
  return rows.join('\n');
}
