package quorum

import (
	"context"
	"fmt"
	"log/slog"
)

// raftLogger keeps Raft's chatter at the debug level. The loop logs what an
// operator needs, by node id.
type raftLogger struct{ log *slog.Logger }

func (r raftLogger) Debugf(format string, v ...any) {
	if r.log.Enabled(context.Background(), slog.LevelDebug) {
		r.log.Debug("raft: " + fmt.Sprintf(format, v...))
	}
}

func (r raftLogger) Debug(v ...any)                   { r.Debugf("%s", fmt.Sprint(v...)) }
func (r raftLogger) Info(v ...any)                    { r.Debug(v...) }
func (r raftLogger) Infof(format string, v ...any)    { r.Debugf(format, v...) }
func (r raftLogger) Warning(v ...any)                 { r.Debug(v...) }
func (r raftLogger) Warningf(format string, v ...any) { r.Debugf(format, v...) }
func (r raftLogger) Error(v ...any)                   { r.log.Error("raft: " + fmt.Sprint(v...)) }
func (r raftLogger) Errorf(format string, v ...any)   { r.Error(fmt.Sprintf(format, v...)) }
func (r raftLogger) Fatal(v ...any)                   { r.Panic(v...) }
func (r raftLogger) Fatalf(format string, v ...any)   { r.Panicf(format, v...) }
func (raftLogger) Panic(v ...any)                     { panic(fmt.Sprint(v...)) }
func (raftLogger) Panicf(format string, v ...any)     { panic(fmt.Sprintf(format, v...)) }
