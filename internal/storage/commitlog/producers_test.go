package commitlog

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestProducerRules(t *testing.T) {
	one := func(epoch int16, sequence int32) batch.Batch { return sequenced(1, epoch, sequence, false, "a=1") }
	txn := func(epoch int16, sequence int32) batch.Batch { return sequenced(1, epoch, sequence, true, "a=1") }
	from := func(coordinator int32) batch.Batch {
		return batch.Marker{ProducerID: 1, CoordinatorEpoch: coordinator}.Build(0)
	}
	six := []batch.Batch{one(0, 0), one(0, 1), one(0, 2), one(0, 3), one(0, 4), one(0, 5)}
	const outOfOrder = "OUT_OF_ORDER_SEQUENCE_NUMBER"
	for name, c := range map[string]struct {
		before []batch.Batch
		batch  batch.Batch
		v2     bool
		want   string
	}{
		"an unknown producer starts anywhere": {nil, one(3, 17), false, "at 0"},
		"but at 0 in a v2 transaction":        {nil, txn(3, 17), true, outOfOrder},
		"the next sequence":                   {six, one(0, 6), false, "at 6"},
		"a gap":                               {six, one(0, 7), false, outOfOrder},
		"the oldest of five is a retry":       {six, one(0, 1), false, "duplicate of 1"},
		"the sixth is not":                    {six, one(0, 0), false, outOfOrder},
		"nor is a longer batch":               {six, sequenced(1, 0, 5, false, "a=1", "b=2"), false, outOfOrder},
		"a new epoch starts at 0":             {six, one(1, 0), false, "at 6"},
		"and nowhere else":                    {six, one(1, 5), false, outOfOrder},
		"an old epoch":                        {[]batch.Batch{one(0, 0), one(1, 0)}, one(0, 0), false, "INVALID_PRODUCER_EPOCH"},
		"sequences wrap":                      {[]batch.Batch{one(0, math.MaxInt32)}, one(0, 0), false, "at 1"},
		"also inside a batch":                 {[]batch.Batch{sequenced(1, 0, math.MaxInt32, false, "a=1", "b=2")}, one(0, 1), false, "at 2"},
		"a plain write in a transaction":      {[]batch.Batch{txn(0, 0)}, one(0, 1), false, "INVALID_TXN_STATE"},
		"v1 sequences outlive a marker":       {[]batch.Batch{txn(0, 0), marker(1, 0, true)}, txn(0, 1), false, "at 2"},
		"a marker's new epoch restarts them":  {[]batch.Batch{txn(0, 0), marker(1, 1, true)}, txn(1, 1), true, outOfOrder},
		"and fences a late write":             {[]batch.Batch{txn(0, 0), marker(1, 1, true)}, txn(0, 1), true, "INVALID_PRODUCER_EPOCH"},
		"a repeated v2 marker is harmless":    {[]batch.Batch{txn(0, 0), marker(1, 1, true)}, marker(1, 1, true), true, "at 2"},
		"and cannot end the next transaction": {[]batch.Batch{marker(1, 1, true), txn(1, 0)}, marker(1, 1, true), true, "INVALID_PRODUCER_EPOCH"},
		"a deposed coordinator":               {[]batch.Batch{from(5)}, from(4), false, "TRANSACTION_COORDINATOR_FENCED"},
		"a coordinator needs no sequence":     {[]batch.Batch{txn(0, -1)}, txn(0, -1), true, "at 1"},
	} {
		for how, reopen := range map[string]func(*fixture){
			"live":     func(*fixture) {},
			"replayed": func(f *fixture) { f.reopen(f.mem.Kill()) },
			"from a file of producers": func(f *fixture) {
				must(t, f.DeleteBefore(f.Offsets().End))
				f.reopen(f.mem.Crash(0))
			},
		} {
			f := newFixture(t, nil)
			f.add(c.before...)
			reopen(f)
			end := f.Offsets().End
			result, err := f.Append(c.batch, AppendOptions{TransactionV2: c.v2})
			got := fmt.Sprint("at ", result.First)
			if code, ok := errors.AsType[*kerr.Error](err); ok {
				got = code.Message
			} else if result.Duplicate {
				got = fmt.Sprint("duplicate of ", result.First)
			} else {
				end = result.Next
			}
			if got != c.want || f.Offsets().End != end {
				t.Errorf("%s, %s: got %s with the end at %d, want %s", name, how, got, f.Offsets().End, c.want)
			}
		}
	}
}

func TestTransactionIsStableOnceItsMarkerIsReplicated(t *testing.T) {
	f := newFixture(t, nil)
	f.add(plain("a=1"), sequenced(1, 0, 0, true, "b=2"), plain("c=3"))
	_, err := f.try(marker(1, 0, true))
	must(t, err)
	f.want("0:a=1")
	must(t, f.Truncate(3))
	f.add(plain("d=4"))
	f.want("0:a=1")
	f.add(marker(1, 0, false))
	f.want("0:a=1 2:c=3 3:d=4")
}

func TestAbortedTransactionsOfARange(t *testing.T) {
	f := newFixture(t, nil)
	f.add(sequenced(1, 0, 0, true, "a=1"), sequenced(2, 0, 0, true, "b=2"), marker(2, 0, false),
		sequenced(2, 0, 1, true, "b=3"), marker(2, 0, true), marker(1, 0, false), plain("c=4"))
	for from, want := range []string{"[1@0]", "[2@1 1@0]", "[2@1 1@0]", "[1@0]", "[1@0]", "[1@0]", "[]"} {
		r, err := f.Read(ReadOptions{From: protocol.Offset(from), Limit: ToStable, AtLeastOne: true})
		must(t, err)
		r.Release()
		var got []string
		for _, txn := range r.Aborted {
			got = append(got, fmt.Sprintf("%d@%d", txn.ProducerID, txn.First))
		}
		equal(t, fmt.Sprint("the list at ", from), fmt.Sprint(got), want)
	}
}

func TestProducersExpireByAppendTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, func(c *Config) { c.RetentionMs = -1 })
		var old batch.Builder
		old.Producer(1, 0, 0, false)
		f.add(build(old, 1000, "a=1"), sequenced(2, 0, 0, true, "b=2"))
		time.Sleep(23 * time.Hour)
		must(t, f.Maintain())
		equal(t, "the number of producers", len(f.Producers()), 2)
		time.Sleep(time.Hour)
		must(t, f.Maintain())
		f.restart()
		if left := f.Producers(); len(left) != 1 || left[0].TxnStart != 1 {
			t.Errorf("the producers are %+v, want only the one in a transaction", left)
		}
	})
}
