// Pages describe themselves as trees from h, and patch edits the document to match,
// so that selection, focus and scrolling outlive an update. Text is never parsed
// as markup.

const SVG = 'http://www.w3.org/2000/svg';

/**
 * Describes an element. Its name may carry classes, as in 'td.number', and attributes
 * may come first. Among those, key tells it from siblings of the same name. A child is
 * text, a description, a list of children, an element that its maker keeps up to date,
 * or nothing.
 * @param {string} name
 * @param {...(Attributes | Child)} rest
 * @returns {Described}
 */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split('.'), first = rest[0];
  const given = first?.constructor === Object && !Object.hasOwn(/** @type {object} */ (first), 'tag');
  const {key, ...attributes} = /** @type {Attributes} */ (given ? rest.shift() : {});
  attributes.class = [...classes, attributes.class].filter(Boolean).join(' ') || null;
  return {name: `${name} ${key ?? ''}`, tag, attributes, children: /** @type {Child[]} */ (rest)};
}

/** @type {Record<string, string>} */
const ESCAPES = {'\n': '\\n', '\r': '\\r', '\t': '\\t'};

/**
 * Shows the characters that would hide or reorder text.
 * @param {string} text
 * @param {string} [kept] those to leave as they are
 */
export const printable = (text, kept = '') => text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu,
  c => kept.includes(c) ? c : ESCAPES[c] ?? '\\u' + c.charCodeAt(0).toString(16).padStart(4, '0'));

/** @type {WeakMap<Node, Described>} */
const described = new WeakMap();

/**
 * @param {Child} child
 * @returns {(Described | Node | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child == null || typeof child === 'boolean' || child === '') return [];
  return [typeof child === 'number' ? String(child) : child];
}

/**
 * Gives each child the first unused node of its name. So a node stays where it is while
 * others come and go around it; moving it would end a drag or take its focus.
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), node => node instanceof Text ? '' : described.get(node)?.name);
  const nodes = flatten(children).map(child => {
    if (child instanceof Node) return child;
    if (typeof child !== 'string') return update(/** @type {Element | undefined} */ (spare.get(child.name)?.pop()), child, parent);
    const node = spare.get('')?.pop() ?? new Text(), text = printable(child, parent.localName === 'pre' ? '\n\t' : '');
    if (node.nodeValue !== text) node.nodeValue = text;
    return node;
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  /** @type {Node | null} */
  let at = parent.firstChild;
  for (const node of nodes) {
    if (node === at) at = node.nextSibling;
    else parent.insertBefore(node, at);
  }
}

/**
 * @param {Element | undefined} node
 * @param {Described} child
 * @param {Element} [parent]
 */
function update(node, child, parent) {
  node ??= child.tag === 'svg' || parent?.namespaceURI === SVG ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
  const before = described.get(node)?.attributes ?? {};
  for (const key in {...before, ...child.attributes}) {
    const value = child.attributes[key];
    // A handler's result is dropped, since false would cancel the event.
    if (typeof value === 'function') Object.assign(node, {[key]: (/** @type {never} */ event) => void value(event)});
    else if (value === before[key]) continue;
    else if (value == null || value === false) node.removeAttribute(key);
    else node.setAttribute(key, String(value));
  }
  described.set(node, {...child, children: []});
  patch(node, child.children);
  return node;
}

/**
 * Makes an element for its caller to keep.
 * @template {Element} E
 * @param {new () => E} _type
 * @param {Described} description
 */
export function create(_type, description) {
  const node = update(undefined, description);
  described.delete(node);
  return /** @type {E} */ (node);
}

/**
 * Finds an element of index.html.
 * @param {string} selector
 */
export const find = selector => /** @type {HTMLElement} */ (document.querySelector(selector));
