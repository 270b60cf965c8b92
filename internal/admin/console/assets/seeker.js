// The form that chooses where in a topic to read.

import {param} from './address.js';
import {create, h} from './dom.js';
import {button} from './parts.js';

/** The parameters of the address and of the API alike. */
export const PLACE = ['partition', 'from', 'before', 'since'];

/**
 * An instant as a datetime-local input spells it.
 * @param {string} text
 */
function local(text) {
  const at = new Date(text);
  return Number.isNaN(+at) ? '' : new Date(+at - at.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

export class Seeker {
  /** @param {(place: Record<string, string>) => void} go */
  constructor(go) {
    this.partition = create(HTMLInputElement, h('input', {name: 'partition', type: 'number', min: 0, placeholder: 'all'}));
    // An offset and a time exclude each other.
    this.from = create(HTMLInputElement, h('input', {name: 'from', type: 'number', min: 0, oninput: () => { this.since.value = ''; }}));
    /** @type {HTMLInputElement} */
    this.since = create(HTMLInputElement, h('input', {name: 'since', type: 'datetime-local', step: 1, oninput: () => { this.from.value = ''; }}));
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      go({partition: this.partition.value, from: this.from.value, since: this.since.value && new Date(this.since.value).toISOString()});
    };
    this.element = create(HTMLFormElement, h('form.seeker', {onsubmit},
      h('label', 'Partition', this.partition), h('label', 'From offset', this.from), h('label', 'From time', this.since),
      h('button', 'Show'), button('Newest', () => go({partition: this.partition.value}))));
    this.fill();
  }

  /** Shows the place that the address names. */
  fill() {
    [this.partition.value, this.from.value, this.since.value] = [param('partition'), param('from'), local(param('since'))];
  }
}
