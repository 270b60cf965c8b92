package quorum

import (
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestANodeThatWaitedForItsIDIsNotTakenForItsOwnRival(t *testing.T) {
	now := time.Unix(1000, 0)
	lost := Member{NodeID: 4, Directory: protocol.NewUUID()}
	newcomer := identity{Member: Member{NodeID: 4, Directory: protocol.NewUUID()}, Incarnation: protocol.NewUUID()}
	l := &loop{cfg: Config{ElectionTimeout: time.Second}, membership: newMembership()}
	l.state.members = map[uint64]Member{lost.raftID(): lost}
	l.contacts[lost.raftID()] = contact{heard: now}
	if _, got := l.claim(now, newcomer); got != undecided {
		t.Fatalf("while the lost directory may be alive, the verdict is %d", got)
	}
	now = now.Add(3 * time.Second)
	if _, got := l.claim(now, newcomer); got != free {
		t.Fatalf("once it is silent, the verdict is %d", got)
	}

	// It is added, and greets again before it has answered an append.
	id := newcomer.Member.raftID()
	l.state.members[id], l.contacts[id] = newcomer.Member, contact{heard: now}
	if _, got := l.claim(now, newcomer); got == taken {
		t.Error("it is refused as a second process")
	}
}
