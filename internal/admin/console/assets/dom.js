// Pages describe themselves as trees from h, and patch edits the document to match,
// so that selection, focus and scrolling outlive an update. Text is never parsed
// as markup.

const SVG = 'http://www.w3.org/2000/svg';

// h describes an element. Its name may carry classes, as in 'td.number'. A child is
// text, a description, a list of children, an element that its maker keeps up to
// date, or nothing.
export function h(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const first = children[0];
  const attributes = first?.constructor === Object && !first.tag ? {...children.shift()} : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(' ') || null;
  return {tag, attributes, children};
}

const ESCAPES = {'\n': '\\n', '\r': '\\r', '\t': '\\t'};

// printable shows the characters that would hide or reorder a name.
export const printable = text => String(text).replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu,
  c => ESCAPES[c] ?? '\\u' + c.charCodeAt(0).toString(16).padStart(4, '0'));

export function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter(child => child != null && child !== false && child !== '');
  // A kept element stays where it is while others come and go around it, since
  // moving it would end a drag or take its focus.
  const kept = new Set(wanted.filter(child => child instanceof Node));
  let at = parent.firstChild;
  const drop = () => { const next = at.nextSibling; at.remove(); at = next; };
  for (const child of wanted) {
    while (kept.has(child) && child.parentNode === parent && at !== child) drop();
    const node = kept.has(child) ? child : update(kept.has(at) ? null : at, child, parent);
    if (node === at) at = at.nextSibling;
    else parent.insertBefore(node, at);
  }
  while (at) drop();
  return parent;
}

const described = new WeakMap();

// update returns node if it could be made to match, and otherwise a new one.
function update(node, child, parent) {
  if (!child.tag) {
    const text = printable(child);
    if (node?.nodeType !== Node.TEXT_NODE) return new Text(text);
    if (node.data !== text) node.data = text;
    return node;
  }
  if (described.get(node)?.tag !== child.tag) {
    const svg = child.tag === 'svg' || parent?.namespaceURI === SVG;
    node = svg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
  }
  const before = described.get(node)?.attributes ?? {};
  for (const key in {...before, ...child.attributes}) {
    const value = child.attributes[key];
    if (value === before[key]) continue;
    if (key.startsWith('on')) node[key] = value ?? null;
    else if (value == null || value === false) node.removeAttribute(key);
    else node.setAttribute(key, value);
  }
  described.set(node, {tag: child.tag, attributes: child.attributes});
  return patch(node, child.children);
}

// create makes an element for its caller to keep.
export function create(description) {
  const node = update(null, description);
  described.delete(node);
  return node;
}
