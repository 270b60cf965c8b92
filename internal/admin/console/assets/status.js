// Says how far the page can be trusted: who sees it, and how old it is.

import {find, h, patch} from './dom.js';
import {clock, sentence} from './format.js';
import {notice} from './notices.js';

// Three updates have then been missed.
const STALE_MS = 6000;

export class Status {
  paused = false;
  /** @type {Api.Session | undefined} */
  session;
  /** @type {Error | undefined} */
  failure;
  #readAt = 0;
  #openedAt = 0;

  /** Starts over, for another page. */
  reset() {
    [this.#readAt, this.#openedAt, this.failure] = [0, Date.now(), undefined];
  }

  refreshed() {
    [this.#readAt, this.failure] = [Date.now(), undefined];
  }

  get stale() { return Boolean(this.failure) || !this.paused && Date.now() - (this.#readAt || this.#openedAt) > STALE_MS; }

  /** @returns {[tone: string, text: string]} */
  get #summary() {
    if (this.paused && this.#readAt) return ['idle', 'Paused at ' + clock(this.#readAt)];
    if (this.stale) return ['bad', this.#readAt ? 'Stale since ' + clock(this.#readAt) : 'No answer'];
    if (this.session?.quorumLost) return ['bad', 'Quorum lost'];
    return this.#readAt ? ['good', 'Live'] : ['idle', 'Loading'];
  }

  draw() {
    const [tone, text] = this.#summary, live = find('#live'), {session} = this;
    patch(live, text);
    live.className = tone;
    patch(find('#user'), session && [session.user && h('strong', session.user.replace(/^User:/, '')), h('span', `on node ${session.node}`)]);
    find('main').classList.toggle('stale', this.stale);
    patch(find('#banners'), [
      this.stale && notice({tone: 'bad', title: this.#readAt ? `This page is stale: it shows the cluster as it was at ${clock(this.#readAt)}` : 'This page could not be read'},
        h('p', sentence(this.failure?.message ?? 'the node has not answered in time'), ' Any other broker’s console shows the same cluster.')),
      session?.quorumLost && notice({tone: 'bad', title: 'The quorum is lost'},
        h('p', `Node ${session.node} can reach no leader of it, so leaders, replicas in sync and groups are as last known. `,
          'Start a majority of the nodes in ', h('code', 'controller.quorum.voters'), ', and check with ', h('code', 'millrace cluster status'), '.')),
    ]);
  }
}
