package node

import (
	"context"
	"log/slog"
	"sync/atomic"
)

// logLevel is the level that an operator has chosen for a running node, if any.
type logLevel struct{ chosen atomic.Pointer[slog.Level] }

func (l *logLevel) set(level slog.Level) { l.chosen.Store(&level) }

// levelled puts that level in place of a handler's own.
type levelled struct {
	slog.Handler
	level *logLevel
}

func (h levelled) Enabled(ctx context.Context, level slog.Level) bool {
	if chosen := h.level.chosen.Load(); chosen != nil {
		return level >= *chosen
	}
	return h.Handler.Enabled(ctx, level)
}

func (h levelled) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelled{h.Handler.WithAttrs(attrs), h.level}
}

func (h levelled) WithGroup(name string) slog.Handler {
	return levelled{h.Handler.WithGroup(name), h.level}
}
