package metadata

import (
	"cmp"
	"iter"

	"github.com/tidwall/btree"
)

// tree is an ordered map whose copies share their nodes.
type tree[K cmp.Ordered, V any] struct{ btree.Map[K, V] }

// fork returns a copy that can be changed. The receiver is a value because Copy
// writes to its source, which other goroutines may be reading or forking.
func (t tree[K, V]) fork() tree[K, V] { return tree[K, V]{*t.Copy()} }

func (t *tree[K, V]) get(key K) V {
	value, _ := t.Get(key)
	return value
}

func (t *tree[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.Scan(func(_ K, value V) bool { return yield(value) })
	}
}
