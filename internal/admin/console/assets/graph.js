// Graph shows a drawing that the broker has laid out, to be panned, zoomed and searched.

import {h, patch, create} from './dom.js';

const LINE_HEIGHT = 16, PADDING = 5;
// A large graph opens at a size that can be read, not at one that fits.
const READABLE = 0.75, MIN_SCALE = 0.02, MAX_SCALE = 3;

export class Graph {
  #graph;
  #annotate;
  #view = {x: 0, y: 0, scale: 1};
  #moved = false;
  #selected = -1;
  #matches = [];

  constructor(legend) {
    const button = (text, title, onclick) => h('button', {type: 'button', title, 'aria-label': title, onclick}, text);
    this.canvas = create(h('svg.canvas', {tabindex: 0, 'aria-label': 'Graph. Arrow keys pan; plus and minus zoom; 0 fits.'}));
    this.map = create(h('svg.map', {'aria-hidden': true}));
    this.search = create(h('input', {
      type: 'search', placeholder: 'Find a node', 'aria-label': 'Find a node',
      oninput: () => this.#find(), onkeydown: e => e.key === 'Enter' && this.#nextMatch(),
    }));
    this.element = create(h('div.card.graph',
      h('div.tools', this.search,
        h('span.legend', legend.map(kind => h('span', {class: kind}, kind))),
        button('−', 'Zoom out', () => this.#zoom(0.75)), button('+', 'Zoom in', () => this.#zoom(1 / 0.75)),
        button('Fit', 'Fit the whole graph', () => this.#fit()),
        button('Expand', 'Fill the window', e => { e.target.textContent = this.element.classList.toggle('expanded') ? 'Close' : 'Expand'; })),
      this.canvas, this.map));
    this.#listen();
    new ResizeObserver(() => this.#moved ? this.#place() : this.#open()).observe(this.canvas);
  }

  // show takes a function that gives a node's live {note, tone, href}, if it has any.
  show(graph, annotate) {
    const reshaped = graph.width !== this.#graph?.width || graph.height !== this.#graph.height || graph.nodes.length !== this.#graph.nodes.length;
    this.#graph = graph;
    this.#annotate = annotate;
    if (reshaped) {
      this.#selected = -1;
      this.#matches = [];
      this.element.style.setProperty('--natural-height', graph.height + 'px');
    }
    this.#draw();
    if (reshaped) this.#open();
    return this.element;
  }

  #draw() {
    const {nodes, edges, groups} = this.#graph;
    const lit = this.#selected >= 0 ? this.#lineage(this.#selected) : null;
    const dim = (...indexes) => lit && !indexes.every(i => lit.has(i)) ? 'dim' : null;
    const rect = (name, b, more) => h(name, {x: b.x, y: b.y, width: b.w, height: b.h, ...more});
    patch(this.canvas, [
      h('defs', h('marker', {id: 'arrow', viewBox: '0 0 8 8', refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: 'auto'}, h('path', {d: 'M0 0 8 4 0 8z'}))),
      h('g.scene',
        groups.map(g => h('g.frame', rect('rect', g, {rx: 12}), h('text', {x: g.x + 12, y: g.y + 19}, g.label))),
        edges.map(e => h('path.edge', {d: e.path, class: [e.state && 'state', dim(e.from, e.to)].filter(Boolean).join(' ')})),
        nodes.map((node, i) => {
          const live = this.#annotate(node, i) ?? {}, x = node.x + node.w / 2, y = node.y + PADDING;
          const name = node.lines.map((line, n) => h('text.label', {x, y: y + 12 + (n + 1) * LINE_HEIGHT - 1}, line));
          const marks = [node.kind, live.tone, dim(i), i === this.#selected && 'selected', this.#matches.includes(i) && 'match'];
          return h('g.node', {class: marks.filter(Boolean).join(' '), 'data-index': i},
            h('title', node.name), rect('rect', node, {rx: node.kind === 'topic' || node.kind === 'pattern' ? 16 : 6}),
            h('text.note', {x, y: y + 12, class: live.note && 'live'}, live.note ?? node.note),
            live.href ? h('a', {href: live.href}, name) : name);
        })),
    ]);
    this.map.setAttribute('viewBox', `0 0 ${this.#graph.width} ${this.#graph.height}`);
    patch(this.map, [groups.map(g => rect('rect.frame', g)), nodes.map(node => rect('rect', node, {class: node.kind})), h('rect.window')]);
    this.#place();
  }

  // lineage returns a node with all that feeds it and all that it feeds.
  #lineage(start) {
    const reach = (from, to) => {
      const next = Map.groupBy(this.#graph.edges, edge => edge[from]), seen = new Set([start]);
      for (const node of seen) for (const edge of next.get(node) ?? []) seen.add(edge[to]);
      return [...seen];
    };
    return new Set([...reach('from', 'to'), ...reach('to', 'from')]);
  }

  #find() {
    const query = this.search.value.trim().toLowerCase();
    this.#matches = query ? this.#graph.nodes.flatMap((node, i) => node.name.toLowerCase().includes(query) ? [i] : []) : [];
    this.#draw();
    this.#nextMatch();
  }

  #nextMatch() {
    if (this.#matches.length === 0) return;
    this.#matches.push(this.#matches.shift());
    const node = this.#graph.nodes[this.#matches.at(-1)];
    this.#centre(node.x + node.w / 2, node.y + node.h / 2, Math.max(this.#view.scale, 1));
  }

  get #size() { return this.canvas.getBoundingClientRect(); }

  get #fitting() { return Math.min(this.#size.width / this.#graph.width, this.#size.height / this.#graph.height, 1); }

  #open() {
    if (!this.#graph || this.#size.width === 0) return;
    const {width, height, nodes} = this.#graph, scale = Math.max(this.#fitting, READABLE);
    const [w, h] = [this.#size.width / scale, this.#size.height / scale];
    const top = nodes.reduce((a, b) => b.y < a.y ? b : a, nodes[0] ?? {x: 0, w: 0});
    const x = w >= width ? width / 2 : Math.min(Math.max(top.x + top.w / 2, w / 2), width - w / 2);
    this.#centre(x, Math.min(height, h) / 2, scale);
    this.#moved = false;
  }

  #fit() { this.#centre(this.#graph.width / 2, this.#graph.height / 2, this.#fitting); }

  #centre(x, y, scale) {
    this.#view = {scale, x: this.#size.width / 2 - x * scale, y: this.#size.height / 2 - y * scale};
    this.#pan(0, 0);
  }

  #pan(dx, dy) {
    this.#view.x += dx;
    this.#view.y += dy;
    this.#moved = true;
    this.#place();
  }

  #zoom(factor, x = this.#size.width / 2, y = this.#size.height / 2) {
    const v = this.#view, scale = Math.min(Math.max(v.scale * factor, Math.min(MIN_SCALE, this.#fitting)), MAX_SCALE), growth = scale / v.scale - 1;
    v.scale = scale;
    this.#pan((v.x - x) * growth, (v.y - y) * growth);
  }

  #place() {
    const {x, y, scale} = this.#view, {width, height} = this.#size;
    this.canvas.lastChild.setAttribute('transform', `translate(${x} ${y}) scale(${scale})`);
    for (const [key, value] of Object.entries({x: -x, y: -y, width, height})) this.map.lastChild.setAttribute(key, value / scale);
    const whole = x > -1 && y > -1 && x + this.#graph.width * scale < width + 1 && y + this.#graph.height * scale < height + 1;
    this.canvas.classList.toggle('far', scale < READABLE / 2);
    this.map.classList.toggle('needless', whole);
  }

  #listen() {
    const canvas = this.canvas;
    let last, dragged;
    canvas.onpointerdown = e => { last = e; dragged = false; };
    canvas.onpointermove = e => {
      if (e.buttons !== 1 || last?.pointerId !== e.pointerId) return;
      const [dx, dy] = [e.clientX - last.clientX, e.clientY - last.clientY];
      if (!dragged && Math.hypot(dx, dy) < 4) return;
      canvas.setPointerCapture(e.pointerId);
      [last, dragged] = [e, true];
      this.#pan(dx, dy);
    };
    canvas.onpointerup = () => { last = null; };
    canvas.onclick = e => {
      if (dragged) return;
      const index = Number(e.target.closest('.node')?.dataset.index ?? -1);
      this.#selected = index === this.#selected ? -1 : index;
      this.#draw();
    };
    // Until the graph is clicked, the wheel scrolls the page.
    canvas.addEventListener('wheel', e => {
      if (!e.ctrlKey && !e.metaKey && document.activeElement !== canvas) return;
      e.preventDefault();
      this.#zoom(Math.exp(-Math.max(-40, Math.min(e.deltaY, 40)) / 200), e.clientX - this.#size.x, e.clientY - this.#size.y);
    }, {passive: false});
    canvas.onkeydown = e => {
      const act = {
        ArrowLeft: () => this.#pan(80, 0), ArrowRight: () => this.#pan(-80, 0), ArrowUp: () => this.#pan(0, 80), ArrowDown: () => this.#pan(0, -80),
        '+': () => this.#zoom(1.25), '=': () => this.#zoom(1.25), '-': () => this.#zoom(0.8), 0: () => this.#fit(),
      }[e.key];
      if (!act || e.ctrlKey || e.metaKey || e.altKey) return;
      e.preventDefault();
      act();
    };
    this.map.onpointerdown = this.map.onpointermove = e => {
      if (e.buttons !== 1) return;
      const at = new DOMPoint(e.clientX, e.clientY).matrixTransform(this.map.getScreenCTM().inverse());
      this.#centre(at.x, at.y, this.#view.scale);
    };
  }
}
