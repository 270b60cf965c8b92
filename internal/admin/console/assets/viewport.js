// Pans and zooms a graph, by mouse, touch and keys. Once moved, it stays where it is put.

import {recall, remember} from './memory.js';

// A large graph opens at a size that can be read, not at one that fits.
const READABLE = 0.75, MIN_SCALE = 0.02, MAX_SCALE = 3;

/** @typedef {{x: number, y: number, scale: number}} View */

export class Viewport {
  /** Set if the last press of the mouse was a drag, and so no click. */
  dragged = false;
  /** @type {Api.Graph} */
  #graph = {nodes: [], edges: [], groups: [], width: 1, height: 1};
  #chosen = /** @type {View | null} */ (recall('view'));

  /**
   * @param {SVGSVGElement} canvas whose last child is the scene
   * @param {SVGSVGElement} map whose last child marks what the canvas shows
   */
  constructor(canvas, map) {
    this.canvas = canvas;
    this.map = map;
    new ResizeObserver(() => this.#place()).observe(canvas);
    this.#listenToPointer();
    this.#listenToKeys();
  }

  /** @param {Api.Graph} graph */
  show(graph) {
    this.#graph = graph;
    this.#place();
  }

  get #size() { return this.canvas.getBoundingClientRect(); }

  get #fitting() { return Math.min(this.#size.width / this.#graph.width, this.#size.height / this.#graph.height, 1); }

  /** @returns {View} */
  get #view() {
    if (this.#chosen) return this.#chosen;
    const {width, height, nodes} = this.#graph, scale = Math.max(this.#fitting, READABLE);
    const [w, h] = [this.#size.width / scale, this.#size.height / scale];
    const top = nodes.reduce((a, b) => b.y < a.y ? b : a, nodes[0] ?? {x: 0, w: 0});
    return this.#centred(w >= width ? width / 2 : Math.min(Math.max(top.x + top.w / 2, w / 2), width - w / 2), Math.min(height, h) / 2, scale);
  }

  /** @type {(x: number, y: number, scale: number) => View} */
  #centred = (x, y, scale) => ({scale, x: this.#size.width / 2 - x * scale, y: this.#size.height / 2 - y * scale});

  /** @param {View} view */
  #choose(view) {
    remember('view', this.#chosen = view);
    this.#place();
  }

  fit() { this.#choose(this.#centred(this.#graph.width / 2, this.#graph.height / 2, this.#fitting)); }

  /** @param {Api.Box} box */
  reveal(box) { this.#choose(this.#centred(box.x + box.w / 2, box.y + box.h / 2, Math.max(this.#view.scale, 1))); }

  /** @type {(dx: number, dy: number) => void} */
  #pan = (dx, dy) => this.#choose({...this.#view, x: this.#view.x + dx, y: this.#view.y + dy});

  /** @param {number} factor */
  zoom(factor, x = this.#size.width / 2, y = this.#size.height / 2) {
    const v = this.#view, scale = Math.min(Math.max(v.scale * factor, Math.min(MIN_SCALE, this.#fitting)), MAX_SCALE), growth = scale / v.scale;
    this.#choose({scale, x: x + (v.x - x) * growth, y: y + (v.y - y) * growth});
  }

  #place() {
    const {x, y, scale} = this.#view, {width, height} = this.#size;
    this.canvas.lastElementChild?.setAttribute('transform', `translate(${x} ${y}) scale(${scale})`);
    for (const [key, value] of Object.entries({x: -x, y: -y, width, height})) this.map.lastElementChild?.setAttribute(key, String(value / scale));
    const whole = x > -1 && y > -1 && x + this.#graph.width * scale < width + 1 && y + this.#graph.height * scale < height + 1;
    this.canvas.classList.toggle('far', scale < READABLE / 2);
    this.map.classList.toggle('needless', whole);
  }

  #listenToPointer() {
    const {canvas, map} = this;
    /** @type {PointerEvent | null} */
    let last = null;
    canvas.onpointerdown = e => { [last, this.dragged] = [e, false]; };
    canvas.onpointermove = e => {
      if (e.buttons !== 1 || last?.pointerId !== e.pointerId) return;
      const [dx, dy] = [e.clientX - last.clientX, e.clientY - last.clientY];
      if (!this.dragged && Math.hypot(dx, dy) < 4) return;
      canvas.setPointerCapture(e.pointerId);
      [last, this.dragged] = [e, true];
      this.#pan(dx, dy);
    };
    canvas.onpointerup = () => { last = null; };
    // Until the graph is clicked, the wheel scrolls the page.
    canvas.addEventListener('wheel', e => {
      if (!e.ctrlKey && !e.metaKey && document.activeElement !== canvas) return;
      e.preventDefault();
      this.zoom(Math.exp(-Math.max(-40, Math.min(e.deltaY, 40)) / 200), e.clientX - this.#size.x, e.clientY - this.#size.y);
    }, {passive: false});
    map.onpointerdown = map.onpointermove = e => {
      if (e.buttons !== 1) return;
      const at = new DOMPoint(e.clientX, e.clientY).matrixTransform(map.getScreenCTM()?.inverse());
      this.#choose(this.#centred(at.x, at.y, this.#view.scale));
    };
  }

  #listenToKeys() {
    /** @type {Record<string, () => void>} */
    const keys = {
      ArrowLeft: () => this.#pan(80, 0), ArrowRight: () => this.#pan(-80, 0), ArrowUp: () => this.#pan(0, 80), ArrowDown: () => this.#pan(0, -80),
      '+': () => this.zoom(1.25), '=': () => this.zoom(1.25), '-': () => this.zoom(0.8), 0: () => this.fit(),
    };
    this.canvas.addEventListener('keydown', e => {
      if (!keys[e.key] || e.ctrlKey || e.metaKey || e.altKey) return;
      e.preventDefault();
      keys[e.key]();
    });
  }
}
