package commitlog

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/storage/vfs"
)

var scripts = flag.Int("scripts", 6, "how many seeded scripts the crash tests interrupt at every call")

func TestLogMatchesModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			// Drawing a seed for each step keeps the choices even, and lets rapid drop steps.
			source := rand.NewPCG(rapid.Uint64().Draw(t, "settings"), 0)
			m := newModel(t, rand.New(source).IntN)
			for _, seed := range rapid.SliceOfN(rapid.Uint64(), rapid.IntRange(1, 150).Draw(t, "length"), 300).Draw(t, "steps") {
				source.Seed(seed, uint64(len(m.history)))
				switch m.pick(40) {
				case 0:
					m.recoverOn(m.mem.Crash(seed))
				case 1:
					end := m.Offsets().End
					m.recoverOn(m.mem.Kill())
					equal(t, "the end after a kill", m.Offsets().End, end)
				case 2:
					o := m.Offsets()
					must(t, m.Close())
					equal(t, "the number of open files", m.mem.OpenFiles(), 0)
					m.durableEnd, m.durableStart = o.End, o.Start
					m.recoverOn(m.mem.Crash(seed))
				default:
					must(t, m.step())
					m.check()
				}
			}
		})
	})
}

const scriptSteps = 80

var errInjected = errors.New("injected fault")

func changesDisk(op vfs.Op) bool { return op != vfs.OpRead && op != vfs.OpOpen && op != vfs.OpList }

// labelled says which run failed.
type labelled struct {
	*testing.T
	label string
}

func (l labelled) Fatalf(format string, args ...any) {
	l.Helper()
	l.T.Fatalf("%s: %s", l.label, fmt.Sprintf(format, args...))
}

// atEveryCall runs each script once for each of its matching calls on the disk,
// with fault in place of that call, and then calls after with the failed step's error.
func atEveryCall(t *testing.T, match func(vfs.Op) bool, fault func(m *model, call uint64) error, after func(*model, error)) {
	runs := 0
	for script := range uint64(*scripts) {
		for call, reached := uint64(0), true; reached && !t.Failed(); call++ {
			runs++
			synctest.Test(t, func(t *testing.T) {
				m := newModel(labelled{t, fmt.Sprintf("script %d, call %d", script, call)}, rand.New(rand.NewPCG(script, 1)).IntN)
				left := call + 1
				reached = false
				m.mem.Inject(func(op vfs.Op, _ string) error {
					if match(op) && !reached {
						if left--; left == 0 {
							reached = true
							return fault(m, call)
						}
					}
					return nil
				})
				for range scriptSteps {
					if err := m.step(); reached {
						after(m, err)
						m.carryOn()
						return
					} else if err != nil {
						m.t.Fatalf("%v", err)
					}
				}
			})
		}
	}
	if runs < 50**scripts {
		t.Errorf("only %d calls were interrupted", runs)
	}
}

// carryOn checks that the log still works, and survives one more power cut.
func (m *model) carryOn() {
	for range m.pick(15) {
		must(m.t, m.step())
	}
	m.recoverOn(m.mem.Crash(uint64(m.pick(1000))))
}

func TestPowerCutAtEveryWriteAndSync(t *testing.T) {
	var next *vfs.Mem
	for _, variety := range []uint64{0, 1, 7919} {
		atEveryCall(t, changesDisk,
			func(m *model, call uint64) error { next = m.mem.Crash(variety * (call + 1)); return nil },
			func(m *model, _ error) {
				// The power also fails again, during recovery.
				disk, left := next, m.pick(6)
				disk.Inject(func(op vfs.Op, _ string) error {
					if changesDisk(op) {
						if left--; left == 0 {
							next = disk.Crash(variety)
						}
					}
					return nil
				})
				if err := m.tryOpen(disk); !errors.Is(err, vfs.ErrCrashed) {
					must(m.t, err)
				}
				disk.Inject(nil)
				m.recoverOn(next)
			})
	}
}

func TestKillAtEveryWriteAndSync(t *testing.T) {
	var next *vfs.Mem
	atEveryCall(t, changesDisk,
		func(m *model, _ uint64) error { next = m.mem.Kill(); return nil },
		func(m *model, _ error) { m.recoverOn(next) })
}

func TestErrorAtEveryCall(t *testing.T) {
	atEveryCall(t, func(vfs.Op) bool { return true },
		func(*model, uint64) error { return errInjected },
		func(m *model, err error) {
			if err != nil {
				wantCode(m.t, err, kerr.KafkaStorageError)
			}
			if m.Err() == nil {
				m.check()
				return
			}
			_, err = m.try(plain("a=1"))
			wantCode(m.t, err, kerr.KafkaStorageError)
			m.recoverOn(m.mem.Kill())
		})
}
