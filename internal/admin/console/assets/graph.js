// Shows a drawing that the broker has laid out, to be searched and traced.

import {create, h, patch} from './dom.js';
import {button} from './parts.js';
import {Viewport} from './viewport.js';

const LINE_HEIGHT = 16, PADDING = 5;

/** @type {(name: string, box: Api.Box, more?: Attributes) => Described} */
const rect = (name, b, more) => h(name, {x: b.x, y: b.y, width: b.w, height: b.h, ...more});

/** @param {Api.GraphNode} node */
const idOf = node => `${node.kind} ${node.name}`;

export class Graph {
  /** @type {Api.Graph} */
  #graph = {nodes: [], edges: [], groups: [], width: 1, height: 1};
  /** @type {(node: Api.GraphNode, i: number) => Annotation} */
  #annotate = () => ({});
  #selected = -1;
  #turn = 0; // Which of the matches is in view.

  /** @param {string[]} legend */
  constructor(legend) {
    /** @type {(text: string, title: string, onclick: () => void) => Described} */
    const tool = (text, title, onclick) => button(text, onclick, {title, 'aria-label': title});
    this.canvas = create(SVGSVGElement, h('svg.canvas', {
      tabindex: 0, 'aria-label': 'Graph. Arrow keys pan; plus and minus zoom; 0 fits; N and P trace the next and the previous node.',
    }));
    this.map = create(SVGSVGElement, h('svg.map', {'aria-hidden': true}));
    this.viewport = new Viewport(this.canvas, this.map);
    this.search = create(HTMLInputElement, h('input', {type: 'search', placeholder: 'Find a node', 'aria-label': 'Find a node'}));
    this.found = create(HTMLElement, h('span.found', {role: 'status'}));
    this.expander = create(HTMLButtonElement, button('Expand', () => this.#expand(), {title: 'Fill the window'}));
    this.element = create(HTMLElement, h('div.card.graph',
      h('div.tools', this.search, this.found,
        h('span.legend', legend.map(kind => h('span', {class: kind}, kind))),
        tool('−', 'Zoom out', () => this.viewport.zoom(0.75)), tool('+', 'Zoom in', () => this.viewport.zoom(1 / 0.75)),
        tool('Fit', 'Fit the whole graph', () => this.viewport.fit()), this.expander),
      this.canvas, this.map));
    this.#listen();
  }

  /**
   * @param {Api.Graph} graph
   * @param {(node: Api.GraphNode, i: number) => Annotation} annotate
   */
  show(graph, annotate) {
    const selected = this.#graph.nodes[this.#selected];
    if (selected && graph !== this.#graph) this.#selected = graph.nodes.findIndex(node => idOf(node) === idOf(selected));
    [this.#graph, this.#annotate] = [graph, annotate];
    this.element.style.setProperty('--natural-height', graph.height + 'px');
    this.#draw();
    return this.element;
  }

  /** Ends a trace or, failing that, leaves the full window. It reports whether it did either. */
  escape() {
    if (this.#selected >= 0) this.#select(-1);
    else if (this.element.classList.contains('expanded')) this.#expand();
    else return false;
    return true;
  }

  #expand() { this.expander.textContent = this.element.classList.toggle('expanded') ? 'Close' : 'Expand'; }

  get #matches() {
    const query = this.search.value.trim().toLowerCase();
    return query ? this.#graph.nodes.flatMap((node, i) => node.name.toLowerCase().includes(query) ? [i] : []) : [];
  }

  #draw() {
    const {nodes, edges, groups, width, height} = this.#graph, matches = new Set(this.#matches);
    const lit = this.#selected >= 0 ? this.#lineage(this.#selected) : null;
    const dim = (/** @type {number[]} */ ...indexes) => lit && !indexes.every(i => lit.has(i)) && 'dim';
    patch(this.found, this.search.value.trim() && (matches.size > 0 ? `${this.#turn % matches.size + 1} of ${matches.size}` : 'No match'));
    patch(this.canvas, [
      h('defs', h('marker', {id: 'arrow', viewBox: '0 0 8 8', refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: 'auto'}, h('path', {d: 'M0 0 8 4 0 8z'}))),
      h('g.scene',
        groups.map(g => h('g.frame', rect('rect', g, {rx: 12}), h('text', {x: g.x + 12, y: g.y + 19}, g.label))),
        edges.map(e => h('path.edge', {d: e.path, class: [e.state && 'state', dim(e.from, e.to)].filter(Boolean).join(' ')})),
        nodes.map((node, i) => {
          const live = this.#annotate(node, i), x = node.x + node.w / 2, y = node.y + PADDING;
          const name = node.lines.map((line, n) => h('text.label', {x, y: y + 12 + (n + 1) * LINE_HEIGHT - 1}, line));
          const marks = [live.tone ?? node.kind, matches.has(i) ? 'match' : dim(i), i === this.#selected && 'selected'];
          return h('g.node', {class: marks.filter(Boolean).join(' '), 'data-index': i},
            h('title', node.name), rect('rect', node, {rx: node.kind === 'topic' || node.kind === 'pattern' ? 16 : 6}),
            h('text.note', {x, y: y + 12, class: live.note && 'live'}, live.note ?? node.note),
            live.href ? h('a', {href: live.href}, name) : name);
        })),
    ]);
    this.map.setAttribute('viewBox', `0 0 ${width} ${height}`);
    patch(this.map, [groups.map(g => rect('rect.frame', g)), nodes.map(node => rect('rect', node, {class: node.kind})), h('rect.window')]);
    this.viewport.show(this.#graph);
  }

  /**
   * Returns a node with all that feeds it and all that it feeds.
   * @param {number} start
   */
  #lineage(start) {
    /** @type {(from: 'from' | 'to', to: 'from' | 'to') => number[]} */
    const reach = (from, to) => {
      const next = Map.groupBy(this.#graph.edges, edge => edge[from]), seen = new Set([start]);
      for (const node of seen) for (const edge of next.get(node) ?? []) seen.add(edge[to]);
      return [...seen];
    };
    return new Set([...reach('from', 'to'), ...reach('to', 'from')]);
  }

  /** @param {number} index */
  #select(index) {
    this.#selected = index;
    this.#draw();
  }

  /** @param {number} turn */
  #goToMatch(turn) {
    const matches = this.#matches;
    this.#turn = (turn + matches.length) % matches.length || 0;
    this.#draw();
    if (matches.length > 0) this.viewport.reveal(this.#graph.nodes[matches[this.#turn]]);
  }

  #listen() {
    const {canvas, search, viewport} = this;
    const indexAt = (/** @type {Event} */ {target}) => Number(target instanceof Element && target.closest('.node')?.getAttribute('data-index') || -1);
    search.addEventListener('input', () => this.#goToMatch(0));
    search.addEventListener('keydown', e => e.key === 'Enter' && this.#goToMatch(this.#turn + (e.shiftKey ? -1 : 1)));
    canvas.addEventListener('click', e => viewport.dragged || this.#select(indexAt(e) === this.#selected ? -1 : indexAt(e)));
    canvas.addEventListener('keyup', e => e.key === 'Tab' && indexAt(e) >= 0 && viewport.reveal(this.#graph.nodes[indexAt(e)]));
    canvas.addEventListener('keydown', e => {
      const step = {n: 1, p: -1}[e.key.toLowerCase()], {nodes} = this.#graph;
      if (!step || e.ctrlKey || e.metaKey || e.altKey || nodes.length === 0) return;
      this.#select(this.#selected < 0 ? this.#matches[this.#turn] ?? 0 : (this.#selected + step + nodes.length) % nodes.length);
      viewport.reveal(nodes[this.#selected]);
    });
  }
}
